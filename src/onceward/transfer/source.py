"""A file's text, a block at a time."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from onceward.errors import InvalidInput

#: About 5,000 ordinary events.
BLOCK_CHARS = 1024 * 1024
#: Above the largest event that the server takes, so that every export can be read.
MAX_ROW_CHARS = 20 * 1024 * 1024

_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"


class Source:
    def __init__(self, file: BinaryIO, encoding: str = "utf-8") -> None:
        """The file is closed when this is let go of."""
        content: io.BufferedIOBase = io.BufferedReader(file)  # type: ignore[type-var]
        start = content.peek(len(_ZIP))  # type: ignore[attr-defined]
        if start.startswith(_ZIP):
            raise InvalidInput("The file is a workbook or a zip archive. Save it as CSV first.")
        if start.startswith(_GZIP):
            content = gzip.GzipFile(fileobj=content)
        self._encoding = encoding
        try:
            self._text = io.TextIOWrapper(content, encoding, newline="")  # type: ignore[type-var]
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
            return self._text.readline(size) if one_line else self._text.read(size)
        except UnicodeError:
            raise self._wrong_encoding() from None
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidInput(f"The file cannot be read to its end: {error}.") from None

    def _wrong_encoding(self) -> InvalidInput:
        return InvalidInput(
            f"The file is not {self._encoding} text. Name its encoding, as in --encoding cp1252 "
            "(CSV from Excel) or --encoding utf-16 (Unicode text from Excel or PowerShell)."
        )
