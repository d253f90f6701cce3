"""Bounds on what one worker takes on at a time, so that overload cannot exhaust its memory.

All of it is used from the event loop alone, so it needs no lock.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from onceward._base.errors import Overloaded
from onceward._base.jsontext import MAX_VALUES

R = TypeVar("R")

MAX_REQUESTS = 4096
#: Bodies in memory at once.
MAX_HELD_BYTES = 16 * 1024 * 1024
#: Small bodies have room of their own, so that large uploads cannot shut them out.
SMALL_BYTES = 64 * 1024
MAX_HELD_SMALL_BYTES = 8 * 1024 * 1024
#: Parsed JSON can take forty times the room of its text, so its values are counted too.
MAX_HELD_SMALL_VALUES = 250_000
#: A burst waits this long for room before it is refused.
WAIT_SECONDS = 2.0
#: A body that waits for room may be in memory in part, so few may.
_MAX_WAITING_BODIES = 64


class Room:
    """A quantity that requests take shares of, in order of arrival."""

    def __init__(self, capacity: int, max_waiting: int) -> None:
        self._free = capacity
        self._half = capacity // 2
        self._max_waiting = max_waiting
        self._waiting: deque[tuple[int, asyncio.Event]] = deque()

    def is_ample(self, share: int) -> bool:
        return self._free - share >= self._half

    def take(self, share: int) -> bool:
        """Take a share if that needs no wait."""
        if self._waiting or share > self._free:
            return False
        self._free -= share
        return True

    async def wait_for(self, share: int) -> None:
        """Take a share that `take` could not, or raise `Overloaded`."""
        if len(self._waiting) >= self._max_waiting:
            raise _overloaded()
        turn = share, asyncio.Event()
        self._waiting.append(turn)
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await turn[1].wait()
        except BaseException as error:
            if not turn[1].is_set():
                self._waiting.remove(turn)
            self.give_back(share if turn[1].is_set() else 0)
            if isinstance(error, TimeoutError):
                raise _overloaded() from None
            raise

    def give_back(self, share: int) -> None:
        self._free += share
        while self._waiting and self._waiting[0][0] <= self._free:
            wanted, admitted = self._waiting.popleft()
            self._free -= wanted
            admitted.set()


class Admission:
    def __init__(self) -> None:
        self.requests = 0
        self._small_bytes = Room(MAX_HELD_SMALL_BYTES, max_waiting=0)
        self._large_bytes = Room(MAX_HELD_BYTES, _MAX_WAITING_BODIES)
        self._small_values = Room(MAX_HELD_SMALL_VALUES, MAX_REQUESTS)
        self._large_values = Room(MAX_VALUES, MAX_REQUESTS)
        # More threads would only share the interpreter's lock, each with a heap of its own.
        self._parser = ThreadPoolExecutor(1, "onceward-parser")

    def check(self) -> None:
        if self.requests > MAX_REQUESTS:
            raise _overloaded()

    def bytes_for(self, size: int) -> Room:
        return self._small_bytes if size <= SMALL_BYTES else self._large_bytes

    def values_for(self, size: int) -> Room:
        return self._small_values if size <= SMALL_BYTES else self._large_values

    async def off_loop(self, work: Callable[..., R], *arguments: Any) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._parser, work, *arguments)


def _overloaded() -> Overloaded:
    return Overloaded("The server is at its limit, and did not begin this request. Retry shortly.")
