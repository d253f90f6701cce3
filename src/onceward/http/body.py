"""A request's body, which must be read whole before its key is claimed."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import IO, Any, TypeVar

from onceward.errors import InvalidInput, StoreUnavailable, TooLarge, UploadStalled
from onceward.waiting import is_blocking

R = TypeVar("R")

#: Work on a larger body is done off the event loop.
INLINE_BYTES = 128 * 1024
#: A larger body spools to disk.
IN_MEMORY_BYTES = 128 * 1024
CHUNK_BYTES = 256 * 1024
#: How long an upload may go without sending anything.
STALL_SECONDS = 15.0


def too_large(max_bytes: int) -> TooLarge:
    return TooLarge(f"The body is over the limit of {max_bytes:,} bytes. Send less at a time.")


def stalled() -> UploadStalled:
    return UploadStalled(f"The upload sent nothing for {STALL_SECONDS:.0f} s. Send it again.")


def cut_short() -> InvalidInput:
    return InvalidInput("The upload ended before its body did, so nothing ran. Send it again.")


class Body:
    __slots__ = ("_file", "max_bytes", "size")

    def __init__(self, max_bytes: int) -> None:
        self.size = 0
        self.max_bytes = max_bytes
        self._file: IO[bytes] = BytesIO()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size > self.max_bytes:
            raise too_large(self.max_bytes)
        try:
            if self.size > IN_MEMORY_BYTES and isinstance(memory := self._file, BytesIO):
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

    def close(self) -> None:
        if self.size > IN_MEMORY_BYTES:
            with suppress(OSError):
                self._file.close()


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


async def off_loop(work: Callable[..., R], *arguments: Any) -> R:
    if is_blocking():
        return work(*arguments)
    import asyncio  # Slow to load, and blocking programs never need it.

    return await asyncio.to_thread(work, *arguments)
