"""One background thread for periodic chores, such as sweeping."""

import atexit
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._base.forking import around_fork, notice_fork, only_forks

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
#: While a chore has a backlog, the thread rests this many times as long as it worked.
_REST_RATIO = 7


@dataclass
class Chore:
    #: One small pass. Gives something true if more is left to do.
    run: Callable[[], object]
    every_seconds: float
    #: Whether it runs once more at close, or when the process exits.
    runs_last: bool = False
    due_at: float = 0.0


class Housekeeper:
    def __init__(self) -> None:
        self.chores: list[Chore] = []
        self._reset()
        around_fork(in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()

    def start(self) -> None:
        """Cheap once it runs, so it is called whenever the store is used."""
        notice_fork()
        if self._thread is None and not only_forks():
            with self._lock:
                if self._thread is None:
                    thread = threading.Thread(
                        target=self._work, name="onceward-housekeeping", daemon=True
                    )
                    thread.start()
                    self._thread = thread
                    atexit.register(self._wind_down)

    def stop(self) -> None:
        notice_fork()
        with self._lock:
            if self._thread is not None:
                atexit.unregister(self._wind_down)
                self._wind_down()
                self._stopping.clear()
                self._thread = None

    def _wind_down(self) -> None:
        notice_fork()
        # The ended thread stays in place, so that these last calls do not start another.
        if self._thread is not None and self._thread.is_alive():
            self._stopping.set()
            self._thread.join()
            for chore in self.chores:
                if chore.runs_last:
                    self._run(chore)

    def _work(self) -> None:
        rest = _TICK_SECONDS
        while not self._stopping.wait(rest):
            started = time.monotonic()
            backlog = [self._run(chore) for chore in self.chores if chore.due_at <= started]
            worked = time.monotonic() - started
            rest = min(worked * _REST_RATIO, _TICK_SECONDS) if any(backlog) else _TICK_SECONDS

    def _run(self, chore: Chore) -> bool:
        try:
            if chore.run():
                return True
        except (StoreUnavailable, ConfigurationError) as error:
            log.debug("A chore waits for the store: %s", error)
        except Exception:
            log.exception("A background chore failed")
        chore.due_at = time.monotonic() + chore.every_seconds
        return False
