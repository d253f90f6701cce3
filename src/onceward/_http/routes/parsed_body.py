"""A body made again from what the framework has parsed.

Authentication and CSRF checks come before a route's guard, and may consume the upload.
"""

from collections.abc import Iterable
from typing import IO
from urllib.parse import quote, urlencode

from python_multipart.multipart import parse_options_header

from onceward._http.body import Body, chunks_of
from onceward._http.head import Head

#: The field's name, the file's name, its content type and its content.
Upload = tuple[str, str, str, IO[bytes]]


def rebuild_form(
    body: Body, head: Head, fields: Iterable[tuple[str, str]], uploads: Iterable[Upload]
) -> None:
    kind, parameters = parse_options_header(head.last.get(b"content-type", b""))
    if kind == b"application/x-www-form-urlencoded":
        return body.add(urlencode(list(fields)).encode())
    boundary = b"--" + parameters.get(b"boundary", b"")
    for name, value in fields:
        body.add(b"%s\r\n%s\r\n\r\n%s\r\n" % (boundary, _disposition(name), value.encode()))
    for name, filename, content_type, file in uploads:
        named = f'; filename="{quote(filename)}"\r\nContent-Type: {content_type}'.encode()
        body.add(b"%s\r\n%s%s\r\n\r\n" % (boundary, _disposition(name), named))
        position = file.tell()
        file.seek(0)
        for chunk in chunks_of(file):
            body.add(chunk)
        file.seek(position)
        body.add(b"\r\n")
    return body.add(boundary + b"--\r\n")


def _disposition(name: str) -> bytes:
    return f'Content-Disposition: form-data; name="{quote(name)}"'.encode()
