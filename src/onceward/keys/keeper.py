"""A thread that renews this process's leases, and resends the writes that the store missed.

It is a thread so that a slow handler or a blocked event loop keeps its key.
"""

import atexit
import logging
import threading
import time
from collections import deque
from typing import Any

from msgspec import Struct

from onceward.errors import StoreUnavailable
from onceward.forking import around_fork, notice_fork
from onceward.keys.steps import RENEW
from onceward.store.store import Step, Store
from onceward.store.tables.keys import Claim, Lease
from onceward.waiting import run_blocking

log = logging.getLogger(__name__)

#: A lease is renewed when a third of it has passed, so two renewals in a row may fail.
_RENEWALS_PER_LEASE = 3
_RETRY_SECONDS = 0.2
_IDLE_SECONDS = 5.0
_EXIT_WAIT_SECONDS = 10.0
_RESENDS_PER_PASS = 100
#: Claims that got no answer pile up while the store is down. Forgetting one is safe: if it did
#: land, its key turns unknown.
_MAX_OPTIONAL_WRITES = 10_000

_Write = tuple[Step[Any, Any], object]


class _Held(Struct, gc=False):
    claim: Claim
    renew_at: float
    stop_at: float


class LeaseKeeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._reset()
        around_fork(in_child=self._reset)

    def _reset(self) -> None:
        self._held: dict[int, _Held] = {}
        self._owed: deque[_Write] = deque()
        self._optional: deque[_Write] = deque()
        self._lock = threading.Lock()
        self._alarm = threading.Event()
        self._running = False
        self._wakes_at = float("inf")

    def hold(self, claim: Claim, deadline_ms: int) -> None:
        now = time.monotonic()
        renew_at = now + _renewal_seconds(claim)
        self._held[claim.owner] = _Held(claim, renew_at, now + deadline_ms / 1000)
        if renew_at < self._wakes_at:
            self._wake()

    def drop(self, owner: int) -> None:
        self._held.pop(owner, None)

    def owe(self, step: Step[Any, Any], item: object, *, optional: bool = False) -> None:
        """Keep sending a write until the store takes it."""
        if not optional:
            self._owed.append((step, item))
            atexit.unregister(self.flush)
            atexit.register(self.flush)
        elif len(self._optional) < _MAX_OPTIONAL_WRITES:
            self._optional.append((step, item))
        self._wake()

    def flush(self) -> None:
        """Wait a bounded time for the outcomes that are owed."""
        notice_fork()
        deadline = time.monotonic() + _EXIT_WAIT_SECONDS
        while self._owed and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._owed:
            log.error("The store is still down. Keys whose outcomes it missed will turn unknown.")
        atexit.unregister(self.flush)

    def _wake(self) -> None:
        with self._lock:
            self._alarm.set()
            if not self._running:
                threading.Thread(target=self._work, name="onceward-leases", daemon=True).start()
                self._running = True

    def _work(self) -> None:
        while True:
            self._alarm.clear()
            # While we plan, every new lease rings the alarm, so that none is overlooked.
            self._wakes_at = float("inf")
            wakes_at = self._wakes_at = self._tend()
            if not self._alarm.wait(max(0.0, wakes_at - time.monotonic())):
                with self._lock:
                    self._wakes_at = float("inf")
                    if not (self._held or self._owed or self._optional or self._alarm.is_set()):
                        self._running = False
                        return

    def _tend(self) -> float:
        """One pass. Gives the time of the next."""
        try:
            self._renew()
            self._resend()
        except Exception as error:
            if not isinstance(error, StoreUnavailable):
                log.exception("Leases could not be renewed")
            time.sleep(_RETRY_SECONDS)
        now = time.monotonic()
        renewals = [held.renew_at for held in list(self._held.values())]
        return now if self._owed or self._optional else min([now + _IDLE_SECONDS, *renewals])

    def _renew(self) -> None:
        now = time.monotonic()
        due = []
        for held in list(self._held.values()):
            if held.stop_at <= now:
                log.warning("An attempt has passed its deadline, and its key will turn unknown")
                self.drop(held.claim.owner)
            # Leases that are nearly due come along, so that they share a statement.
            elif held.renew_at <= now + _renewal_seconds(held.claim) / 4:
                due.append(held)
        if due:
            leases = [Lease(held.claim.id, held.claim.owner, held.claim.lease_ms) for held in due]
            run_blocking(self._store.submit(RENEW, leases))
            for held in due:
                held.renew_at = now + _renewal_seconds(held.claim)

    def _resend(self) -> None:
        for _ in range(_RESENDS_PER_PASS):
            if not (writes := self._owed or self._optional):
                return
            try:
                run_blocking(self._store.submit(*writes[0]))
            except StoreUnavailable:
                writes.rotate(-1)  # The others may be for a node of the store that is up.
                raise
            except Exception:
                log.exception("A write to a key was refused, and the key will turn unknown")
            writes.popleft()


def _renewal_seconds(claim: Claim) -> float:
    return claim.lease_ms / 1000 / _RENEWALS_PER_LEASE
