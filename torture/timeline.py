"""When each process was struck, so that the checker can tell whether a fault explains a loss."""

import time
from collections import defaultdict
from contextlib import contextmanager

#: A process that has had this long undisturbed has had time to tell the store all that it owes.
_GRACE_SECONDS = 3


class Timeline:
    """Its clock stands still during outages and pauses. Processes are known by their ports."""

    def __init__(self):
        self._stops = 0
        #: The clock's reading when it last started or stopped, and the real time if it runs.
        self._mark = 0.0, time.monotonic()
        self._deaths = defaultdict(list)
        self._pauses = defaultdict(list)

    def now(self):
        reading, running_since = self._mark
        return reading if running_since is None else reading + time.monotonic() - running_since

    @contextmanager
    def stopped(self):
        self._mark = self.now(), None
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                self._mark = self.now(), time.monotonic()

    def note_death(self, port):
        self._deaths[port].append(self.now())

    def note_pause(self, port):
        self._pauses[port].append(self.now())

    def died_soon_after(self, port, moment):
        return any(0 <= death - moment < _GRACE_SECONDS for death in self._deaths[port])

    def struck_near(self, port, moment):
        strikes = self._deaths[port] + self._pauses[port]
        return any(abs(strike - moment) < _GRACE_SECONDS for strike in strikes)
