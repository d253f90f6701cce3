"""Bounds on what one worker takes on at a time, so that overload cannot exhaust its memory."""

import asyncio
from collections import deque

from onceward.errors import Overloaded

MAX_REQUESTS = 4096
#: Bodies in memory at once. Parsed JSON takes several times the room of its text.
MAX_HELD_BYTES = 16 * 1024 * 1024
#: Small bodies have room of their own, so that large uploads cannot shut them out.
SMALL_BYTES = 64 * 1024
MAX_HELD_SMALL_BYTES = 8 * 1024 * 1024
#: A burst of large bodies waits this long for room, unread, before it is refused.
WAIT_SECONDS = 2.0


class Admission:
    """Used from the event loop alone, so it needs no lock."""

    def __init__(self) -> None:
        self.requests = 0
        self._small_bytes = 0
        self._large_bytes = 0
        self._waiting: deque[tuple[int, asyncio.Event]] = deque()

    def check(self) -> None:
        if self.requests > MAX_REQUESTS:
            raise _overloaded()

    async def hold(self, size: int) -> None:
        """Take room for a body, which `release` gives back."""
        if size <= SMALL_BYTES:
            if self._small_bytes + size > MAX_HELD_SMALL_BYTES:
                raise _overloaded()
            self._small_bytes += size
            return
        turn = size, asyncio.Event()
        self._waiting.append(turn)
        self._admit_waiting()
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await turn[1].wait()
        except BaseException as error:
            if turn[1].is_set():
                self.release(size)
            else:
                self._waiting.remove(turn)
                self._admit_waiting()
            raise _overloaded() if isinstance(error, TimeoutError) else error from None

    def release(self, size: int) -> None:
        if size <= SMALL_BYTES:
            self._small_bytes -= size
        else:
            self._large_bytes -= size
            self._admit_waiting()

    def _admit_waiting(self) -> None:
        while self._waiting and self._large_bytes + self._waiting[0][0] <= MAX_HELD_BYTES:
            size, admitted = self._waiting.popleft()
            self._large_bytes += size
            admitted.set()


def _overloaded() -> Overloaded:
    return Overloaded("The server is at its limit, and did not begin this request. Retry shortly.")
