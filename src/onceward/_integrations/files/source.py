"""A file's content: unzipped, and if it is text, a block at a time."""

import gzip
import io
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Literal

from onceward._base.errors import InvalidInput

BinaryFormat = Literal["parquet", "xlsx"]

#: About 5,000 ordinary events.
BLOCK_CHARS = 1024 * 1024
#: Above the largest event that the server takes, so that every export can be read.
MAX_ROW_CHARS = 20 * 1024 * 1024

_GZIP = b"\x1f\x8b"
_SIGNATURES: dict[bytes, BinaryFormat] = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or has a password. Save it as plain .xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or pipe it in",
    b"\xfd7zX": "compressed with xz. Unpack it, or pipe it in",
    b"BZh9": "compressed with bzip2. Unpack it, or pipe it in",
    b"Obj\x01": "in Avro. Convert it to Parquet or JSON Lines",
    b"ARRO": "in Arrow's own format. Convert it to Parquet",
}


def unzipped(file: IO[bytes]) -> tuple[IO[bytes], BinaryFormat | None]:
    """The file's content, and its format unless that is text."""
    content: Any = io.BufferedReader(file)
    if content.peek(2).startswith(_GZIP):
        content = gzip.GzipFile(fileobj=content)
    with _to_its_end():
        start = content.peek(4)[:4]
    if start in _UNREADABLE:
        raise InvalidInput(f"The file is {_UNREADABLE[start]}.")
    return content, _SIGNATURES.get(start)


@contextmanager
def seekable(content: IO[bytes]) -> Iterator[IO[bytes]]:
    """Parquet files and workbooks keep their table of contents at the end."""
    if content.seekable() and not isinstance(content, gzip.GzipFile):
        yield content
        return
    with tempfile.TemporaryFile() as copy:
        with _to_its_end():
            shutil.copyfileobj(content, copy)
        yield copy


@contextmanager
def _to_its_end() -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"The file cannot be read to its end: {error}.") from None


class Source:
    def __init__(self, content: IO[bytes], encoding: str) -> None:
        """The file is closed when this is let go of."""
        self._encoding = encoding
        try:
            self._text = io.TextIOWrapper(content, encoding, newline="")
        except LookupError:
            raise InvalidInput(f"--encoding {encoding} is not a known text encoding.") from None
        #: How many blocks have been handed out.
        self.blocks_read = 0
        #: The first block, in which to look for the format and the header.
        self.head = self._read(BLOCK_CHARS).lstrip("\ufeff")
        if self.head[:8].count("\0") > 2:  # UTF-16 with no mark is valid UTF-8.
            raise self._wrong_encoding()

    def blocks(self, *, whole_lines: bool) -> Iterator[str]:
        block = self.head
        while block:
            if whole_lines:
                rest = self._read(MAX_ROW_CHARS, one_line=True)
                if len(rest) == MAX_ROW_CHARS:
                    raise InvalidInput(
                        f"The file has a line of over {MAX_ROW_CHARS:,} characters. "
                        "Put one event on each line, or name the file's --format."
                    )
                block += rest
            self.blocks_read += 1
            yield block
            block = self._read(BLOCK_CHARS)

    def _read(self, size: int, *, one_line: bool = False) -> str:
        try:
            with _to_its_end():
                return self._text.readline(size) if one_line else self._text.read(size)
        except UnicodeError:
            raise self._wrong_encoding() from None

    def _wrong_encoding(self) -> InvalidInput:
        return InvalidInput(
            f"The file is not {self._encoding} text. Name its encoding, as in --encoding cp1252 "
            "(CSV from Excel) or --encoding utf-16 (Unicode text from Excel or PowerShell)."
        )
