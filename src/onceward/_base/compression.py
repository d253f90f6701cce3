"""Unzip untrusted bodies without letting them outgrow a limit."""

import gzip
import io
import zlib

from onceward._base.errors import InvalidInput, TooLarge


def gunzip(body: bytes, max_bytes: int) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"The body is marked as gzip but does not unzip: {error}.") from None
    if len(content) > max_bytes:
        raise TooLarge(f"The body is over {max_bytes:,} bytes once unzipped. Send less at a time.")
    return content
