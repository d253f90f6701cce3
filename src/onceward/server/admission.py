"""Bounds on what one worker takes on at a time, so that overload cannot exhaust its memory."""

from onceward.errors import Overloaded

MAX_REQUESTS = 4096
#: Parsed JSON takes several times the room of its text.
MAX_HELD_BYTES = 24 * 1024 * 1024


class Admission:
    """Used from the event loop alone, so it needs no lock."""

    def __init__(self) -> None:
        self.requests = 0
        self._bytes = 0

    def check(self) -> None:
        if self.requests > MAX_REQUESTS:
            raise _overloaded()

    def hold(self, size: int) -> None:
        if self._bytes + size > MAX_HELD_BYTES:
            raise _overloaded()
        self._bytes += size

    def release(self, size: int) -> None:
        self._bytes -= size


def _overloaded() -> Overloaded:
    return Overloaded("The server is at its limit, and did not begin this request. Retry shortly.")
