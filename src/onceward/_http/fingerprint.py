"""A request's fingerprint: what it asks for, however it is spelled.

Whatever does not parse as its type says counts by its bytes. That can refuse a retry that was
respelled, but never mistakes one request for another.
"""

import threading
from contextlib import closing
from functools import lru_cache
from hashlib import blake2b
from operator import itemgetter
from urllib.parse import parse_qsl

from python_multipart.multipart import MultipartParser, parse_options_header

from onceward._base.fingerprint import canonical_json, digest
from onceward._base.forking import around_fork, notice_fork
from onceward._http.body import GZIP_NAMES, Body, NotGzip, chunks_of
from onceward._http.head import Head

#: Larger JSON and forms count by their bytes, so that memory stays bounded.
MAX_PARSED_BYTES = 16 * 1024 * 1024
_MAX_FIELDS = 10_000
#: Real content seldom shrinks a tenth as much.
_MAX_ZIP_RATIO = 200
#: No body this large is parsed on an event loop, which must not wait for a lock.
_LARGE_BYTES = 256 * 1024


class _Turn:
    """Parsed text can take forty times its size, so a process parses one large body at a time."""

    def __init__(self) -> None:
        self.reset()
        around_fork(in_child=self.reset)

    def reset(self) -> None:
        self.lock = threading.Lock()


_turn = _Turn()


def fingerprint(head: Head, body: Body) -> bytes:
    content_type = head.last.get(b"content-type", b"")
    if head.last.get(b"content-encoding", b"").lower() in GZIP_NAMES:
        content = _zipped_content(content_type, body)
    else:
        content = _content(content_type, body)
    return fingerprint_of(head, content)


def fingerprint_of(head: Head, content: object) -> bytes:
    path = head.path.encode(errors="surrogatepass")
    return digest(head.method, path, head.query and _fields(head.query), content)


def _zipped_content(content_type: bytes, body: Body) -> object:
    max_bytes = max(MAX_PARSED_BYTES, min(body.size * _MAX_ZIP_RATIO, body.max_bytes))
    try:
        with closing(body.unzipped(min(max_bytes, body.max_bytes))) as unzipped:
            return _content(content_type, unzipped)
    except NotGzip:
        return "zipped", _hash(body)


def _content(content_type: bytes, body: Body) -> object:
    kind = _kind_of(content_type)
    try:
        if kind == "parts":
            return kind, _parts(content_type, body)
        if kind and body.size <= MAX_PARSED_BYTES:
            parse = canonical_json if kind == "json" else _fields
            if body.size <= _LARGE_BYTES:
                return kind, parse(body.read())
            notice_fork()
            with _turn.lock:
                return kind, parse(body.read())
    except ValueError:
        pass
    return "bytes", _hash(body)


@lru_cache(maxsize=32)
def _kind_of(content_type: bytes) -> str | None:
    media_type = content_type.partition(b";")[0].strip().lower()
    if media_type.startswith(b"multipart/"):
        return "parts"
    if not media_type or media_type.endswith((b"/json", b"+json")):
        return "json"
    return "form" if media_type == b"application/x-www-form-urlencoded" else None


def _hash(body: Body) -> bytes:
    hasher = blake2b()
    for chunk in chunks_of(body.open()):
        hasher.update(chunk)
    return hasher.digest()


def _fields(encoded: bytes) -> object:
    """Fields by name. Repeats of one name keep their order, which may carry meaning."""
    if encoded.count(b"&") > _MAX_FIELDS:
        return encoded
    # Latin-1 maps bytes to characters one to one, so no two values are merged.
    fields = parse_qsl(encoded.decode("latin-1"), keep_blank_values=True, encoding="latin-1")
    # Clients often send JSON under the default form type, where & and + are only text.
    return encoded if encoded[:1] in (b"{", b"[") else sorted(fields, key=itemgetter(0))


def _parts(content_type: bytes, body: Body) -> list[tuple[object, bytes]]:
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise ValueError("no boundary")
    reader = _PartReader()
    parser = MultipartParser(
        boundary,
        {
            "on_header_begin": lambda: reader.headers.append([b"", b""]),
            "on_header_field": lambda data, start, end: reader.add_to_header(0, data[start:end]),
            "on_header_value": lambda data, start, end: reader.add_to_header(1, data[start:end]),
            "on_part_data": lambda data, start, end: reader.content.update(data[start:end]),
            "on_part_end": reader.end_part,
            "on_end": reader.end,
        },
    )
    for chunk in chunks_of(body.open()):
        parser.write(chunk)
    if not reader.ended:
        raise ValueError("cut short")
    return [part[1:] for part in sorted(reader.parts, key=itemgetter(0))]


class _PartReader:
    def __init__(self) -> None:
        self.parts: list[tuple[bytes, object, bytes]] = []
        self.headers: list[list[bytes]] = []
        self.content = blake2b()
        self.ended = False

    def add_to_header(self, side: int, text: bytes) -> None:
        self.headers[-1][side] += text

    def end_part(self) -> None:
        if len(self.parts) >= _MAX_FIELDS:
            raise ValueError("too many parts")
        headers = {name.lower(): value for name, value in self.headers}
        headers.pop(b"content-length", None)
        options = parse_options_header(headers.get(b"content-disposition"))[1]
        self.parts.append(
            (options.get(b"name", b""), sorted(headers.items()), self.content.digest())
        )
        self.headers = []
        self.content = blake2b()

    def end(self) -> None:
        self.ended = True
