"""A request's body, read whole and within a limit."""

import gzip
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import IO, cast

from onceward._base.errors import InvalidInput, StoreUnavailable, TooLarge, UploadStalled

#: Work on a larger body is done off the event loop.
INLINE_BYTES = 128 * 1024
#: A larger body spools to disk.
IN_MEMORY_BYTES = 128 * 1024
CHUNK_BYTES = 256 * 1024
#: How long an upload may go without sending anything.
STALL_SECONDS = 15.0
GZIP_NAMES = (b"gzip", b"x-gzip")


class NotGzip(InvalidInput):
    pass


def stalled() -> UploadStalled:
    return UploadStalled(f"The upload sent nothing for {STALL_SECONDS:.0f} s. Send it again.")


def cut_short() -> InvalidInput:
    return InvalidInput("The upload ended before its body did, so nothing ran. Send it again.")


class Body:
    __slots__ = ("_file", "_spools", "max_bytes", "size")

    def __init__(self, max_bytes: int, *, spools: bool = True) -> None:
        self._spools = spools
        self.size = 0
        self.max_bytes = max_bytes
        self._file: IO[bytes] = BytesIO()

    def expect(self, size: int) -> None:
        if size > self.max_bytes:
            raise TooLarge(
                f"The body is over the limit of {self.max_bytes:,} bytes. Send less at a time."
            )

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.expect(self.size)
        if self.size <= IN_MEMORY_BYTES or not self._spools:
            self._file.write(chunk)
            return
        try:
            if isinstance(memory := self._file, BytesIO):
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(memory.getvalue())
            self._file.write(chunk)
            self._file.flush()  # A full disk must show here, and not at some later read.
        except OSError as error:
            raise StoreUnavailable(f"The upload cannot be spooled: {error.strerror}.") from error

    def open(self) -> IO[bytes]:
        """The body from its start. There is one position, so read it through before the next."""
        self._file.seek(0)
        return self._file

    def read(self) -> bytes:
        file = self._file
        return file.getvalue() if isinstance(file, BytesIO) else self.open().read()

    def unzipped(self, max_bytes: int) -> "Body":
        """The content of a gzip body, which is never let grow past the limit."""
        content = Body(max_bytes, spools=self._spools)
        try:
            for chunk in chunks_of(cast(IO[bytes], gzip.GzipFile(fileobj=self.open(), mode="rb"))):
                content.add(chunk)
        except (OSError, EOFError, zlib.error) as error:
            content.close()
            raise NotGzip(f"The body is marked as gzip but does not unzip: {error}.") from None
        except TooLarge:
            content.close()
            raise TooLarge(
                f"The body is over {max_bytes:,} bytes once unzipped. Send less at a time."
            ) from None
        return content

    def close(self) -> None:
        if self.size > IN_MEMORY_BYTES:
            with suppress(OSError):
                self._file.close()


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_BYTES):
        yield chunk
