"""Tells whether the owner of a lease has had a chance to renew it.

An outage of the store lets every lease lapse, those of live owners too. So a process acts on a
lapsed lease only once it has itself seen the store commit for a while since the owner fell silent.
"""

import time
from collections import deque

#: Longer than a call that was lost in an outage takes to time out and be sent again.
_LONGEST_GRACE_MS = 15_000
#: A longer silence between two commits may have been an outage, and counts for nothing.
_LONGEST_GAP_SECONDS = 2.0
_SHORTEST_GAP_SECONDS = 0.1


def grace_ms(lease_ms: int) -> int:
    """How much of a lease's end the store must be seen to work for. Renewal is due before it."""
    return min(lease_ms // 2, _LONGEST_GRACE_MS)


class Uptime:
    """The recent stretches of real time in which this process saw the store take writes."""

    def __init__(self) -> None:
        #: The store's time at the start of each stretch, and its length in seconds.
        self._stretches: deque[tuple[int, float]] = deque(maxlen=500)
        self._last = (0, float("-inf"))

    def saw_commit(self, store_now: int) -> None:
        began_at, began = self._last
        now = time.monotonic()
        if now - began >= _SHORTEST_GAP_SECONDS:
            self._last = (store_now, now)
            if now - began <= _LONGEST_GAP_SECONDS:
                self._stretches.append((began_at, now - began))

    def seconds_since(self, store_time: int) -> float:
        return sum(seconds for began_at, seconds in list(self._stretches) if began_at >= store_time)
