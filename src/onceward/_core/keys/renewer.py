"""A thread that renews this process's leases, and resends the writes that the store missed.

It is a thread so that a slow handler or a blocked event loop keeps its key.
"""

import atexit
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from msgspec import Struct

from onceward._base.errors import StoreUnavailable
from onceward._base.forking import around_fork, notice_fork
from onceward._base.waiting import run_blocking
from onceward._core.keys.commands import CLAIM, RENEW, Withdrawal
from onceward._store.store import Command, Store
from onceward._store.tables.keys import Claim, Lease

log = logging.getLogger(__name__)

#: A lease is renewed when a third of it has passed, so two renewals in a row may fail.
RENEWALS_PER_LEASE = 3
_RETRY_SECONDS = 0.2
_IDLE_SECONDS = 5.0
_EXIT_WAIT_SECONDS = 10.0
_RESENDS_PER_PASS = 500
#: Claims that got no answer pile up while the store is down. Forgetting one is safe: if it did
#: land, its key turns unknown.
_MAX_WITHDRAWALS = 10_000
#: A claim on a connection that we gave up may still land, so its withdrawal is sent again.
_WITHDRAWAL_PAUSES = (0.0, 0.05, 0.5, 5.0, 15.0)


class _Held(Struct, gc=False):
    claim: Claim
    renew_at: float
    stop_at: float


class LeaseRenewer:
    def __init__(self, store: Store, on_idle: Callable[[], None]) -> None:
        self._store = store
        self._on_idle = on_idle
        self._reset()
        around_fork(in_child=self._reset)

    def _reset(self) -> None:
        self._held: dict[int, _Held] = {}
        self._owed: deque[tuple[Command[Any, Any], object]] = deque()
        #: For each pause, the claims that wait it out, with when it ends.
        self._withdrawals: list[deque[tuple[float, Withdrawal]]] = [
            deque() for _ in _WITHDRAWAL_PAUSES
        ]
        self._lock = threading.Lock()
        # Unlike an Event, it cannot be left locked by a signal's exception.
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        #: Stands for the one thread that may work.
        self._turn: object = None
        self._wakes_at = float("inf")
        self._failures = 0

    @property
    def has_backlog(self) -> bool:
        return bool(self._owed) or any(self._withdrawals)

    def hold(self, claim: Claim, deadline_ms: int) -> None:
        now = time.monotonic()
        renew_at = now + _renewal_seconds(claim)
        self._held[claim.owner] = _Held(claim, renew_at, now + deadline_ms / 1000)
        if renew_at < self._wakes_at:
            self._wake()

    def drop(self, owner: int) -> None:
        self._held.pop(owner, None)

    def owe(self, command: Command[Any, Any], item: object) -> None:
        """Keep sending a write until the store takes it."""
        self._owed.append((command, item))
        self._send_before_exit()

    def withdraw(self, withdrawal: Withdrawal) -> None:
        """Undo a claim that may have landed. Nothing ran, so it should not turn unknown."""
        if len(self._withdrawals[0]) < _MAX_WITHDRAWALS:
            self._withdrawals[0].append((0.0, withdrawal))
            self._send_before_exit()

    def flush(self) -> None:
        """Wait a bounded time for what is owed. Withdrawals do not wait out an outage."""
        notice_fork()
        deadline, failures = time.monotonic() + _EXIT_WAIT_SECONDS, self._failures
        while time.monotonic() < deadline and (
            self._owed or (any(self._withdrawals[:2]) and self._failures == failures)
        ):
            time.sleep(0.01)
        if self._owed:
            log.error("The store is still down. Keys whose outcomes it missed will turn unknown.")
        atexit.unregister(self.flush)

    def _send_before_exit(self) -> None:
        self._wake()
        atexit.unregister(self.flush)
        atexit.register(self.flush)

    def _wake(self) -> None:
        with self._lock:
            if self._alarm.empty():
                self._alarm.put(None)
            if self._turn is None:
                turn = object()
                threading.Thread(
                    target=self._work, args=[turn], name="onceward-leases", daemon=True
                ).start()
                self._turn = turn

    def _work(self, turn: object) -> None:
        while self._goes_on(turn):
            # While we plan, every new lease rings the alarm, so that none is overlooked.
            self._wakes_at = float("inf")
            wakes_at = self._wakes_at = self._tend()
            try:
                self._alarm.get(timeout=max(0.0, wakes_at - time.monotonic()))
            except queue.Empty:
                self._retire_if_idle()
        self._on_idle()

    def _goes_on(self, turn: object) -> bool:
        with self._lock:
            return self._turn is turn

    def _retire_if_idle(self) -> None:
        with self._lock:
            self._wakes_at = float("inf")
            if self._alarm.empty() and not (self._held or self.has_backlog):
                self._turn = None

    def _tend(self) -> float:
        """One pass. Gives the time of the next."""
        failures = self._failures
        for chore in (self._renew, self._resend, self._send_withdrawals):
            try:
                chore()
            except Exception as error:
                if not isinstance(error, StoreUnavailable):
                    log.exception("Leases could not be renewed")
                self._failures += 1
        if self._failures != failures:
            time.sleep(_RETRY_SECONDS)
        now = time.monotonic()
        renewals = [held.renew_at for held in list(self._held.values())]
        withdrawals = [waiting[0][0] for waiting in self._withdrawals if waiting]
        return now if self._owed else min([now + _IDLE_SECONDS, *renewals, *withdrawals])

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
        by_command: dict[Command[Any, Any], list[object]] = {}
        for command, item in islice(self._owed.copy(), _RESENDS_PER_PASS):
            by_command.setdefault(command, []).append(item)
        missed = [
            (command, item)
            for command, items in by_command.items()
            for item, answer in zip(items, self._send(command, items), strict=True)
            if isinstance(answer, StoreUnavailable)
        ]
        self._owed += missed  # Before the others go, or `flush` could see nothing owed.
        for _ in range(sum(map(len, by_command.values()))):
            self._owed.popleft()

    def _send_withdrawals(self) -> None:
        for tries, waiting in enumerate(self._withdrawals, 1):
            now = time.monotonic()
            due = [each for at, each in islice(waiting.copy(), _RESENDS_PER_PASS) if at <= now]
            for withdrawal, answer in zip(due, self._send(CLAIM, due), strict=True):
                if isinstance(answer, StoreUnavailable):
                    waiting.append((now, withdrawal))
                elif answer is False and tries < len(_WITHDRAWAL_PAUSES):
                    again_at = time.monotonic() + _WITHDRAWAL_PAUSES[tries]
                    self._withdrawals[tries].append((again_at, withdrawal))
                waiting.popleft()

    def _send(self, command: Command[Any, Any], items: list[Any]) -> list[Any]:
        answers = self._store.submit_all(command, items) if items else []
        errors = [answer for answer in answers if isinstance(answer, Exception)]
        if any(isinstance(error, StoreUnavailable) for error in errors):
            self._failures += 1
        elif errors:
            log.error("A write to a key was refused, so it will turn unknown", exc_info=errors[0])
        return answers


def _renewal_seconds(claim: Claim) -> float:
    return claim.lease_ms / 1000 / RENEWALS_PER_LEASE
