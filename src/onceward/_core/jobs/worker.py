"""Runs a repository's jobs. One thread does all the talking to the store, leases included."""

from __future__ import annotations

import logging
import secrets
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._base.forking import around_fork, notice_fork
from onceward._base.times import Duration, duration_ms
from onceward._base.waiting import run_blocking
from onceward._core.jobs.lifecycle import CheckIn, Ending
from onceward._core.jobs.runners import RunnerPool
from onceward._core.jobs.stored import StoredRepository
from onceward._store.contract import Sealed

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

log = logging.getLogger(__name__)

MAX_CONCURRENCY = 10_000
#: How soon an idle worker sees a job that another process submitted.
_POLL_SECONDS = 0.05
_OVERDUE_SECONDS = 0.5
_RETRY_SECONDS = 0.2
#: So two renewals in a row may fail.
_RENEWALS_PER_LEASE = 3
_MAX_UNANSWERED = 1000


def check_concurrency(concurrency: int) -> int:
    if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise ConfigurationError(
            f"concurrency must be from 1 to {MAX_CONCURRENCY:,}, not {concurrency!r}."
        )
    return concurrency


class Worker:
    """Use it in `with`, or in `async with` to run async handlers on your own loop."""

    def __init__(self, repository: StoredRepository, concurrency: int, lease: Duration) -> None:
        if not repository.handlers:
            raise ConfigurationError(
                f"{repository.id} has no handlers. Add one with @repository.job(type)."
            )
        check_concurrency(concurrency)
        self._repository = repository
        self._lease_ms = duration_ms("lease", lease, at_least_ms=100)
        self._renewal_seconds = self._lease_ms / 1000 / _RENEWALS_PER_LEASE
        self._alarm = threading.Event()
        self._pools = {}
        for name, handler in repository.handlers.items():
            handler.read  # noqa: B018 - A payload type that we cannot read is refused now.
            self._pools[name] = RunnerPool(
                handler, handler.concurrency or concurrency, self._alarm, self._get_loop
            )
        self._thread = threading.Thread(target=self._work, name="onceward-worker", daemon=True)
        self._loop: AbstractEventLoop | None = None
        self._owns_loop = False
        self._loop_lock = threading.Lock()
        self._is_working = False
        self._stop_by: float | None = None
        self._endings: list[Ending] = []
        self._unanswered: list[int] = []
        self._expects_jobs = True
        self._renew_at = self._overdue_at = 0.0
        around_fork(in_child=self._forget_jobs)

    def start(self) -> Self:
        """Declare the repository's job types, and begin to run jobs in the background."""
        run_blocking(self._repository.declare())
        self._repository.on_new_jobs.append(self._wake)
        self._thread.start()
        self._is_working = True
        return self

    def stop(self, timeout: Duration = 30) -> bool:
        """Take no more jobs, and wait for those that have started. Says whether all ended."""
        return stop_all([self], timeout)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        import asyncio

        self._loop = asyncio.get_running_loop()
        return await asyncio.to_thread(self.start)

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        await asyncio.to_thread(self.stop)

    def _forget_jobs(self) -> None:
        """A forked child has none of a started worker's threads, and must not wait for them."""
        if self._is_working:
            self._is_working, self._pools, self._endings, self._unanswered = False, {}, [], []

    def _wake(self) -> None:
        self._expects_jobs = True
        if not self._alarm.is_set():
            self._alarm.set()

    def _work(self) -> None:
        failing = False
        while True:
            self._alarm.clear()
            try:
                self._turn()
                failing = False
            except Exception as error:
                if not failing:
                    trace = not isinstance(error, StoreUnavailable)
                    log.warning("The worker waits for the store: %s", error, exc_info=trace)
                failing = True
                time.sleep(_RETRY_SECONDS)
            if self._stop_by and (self._is_idle() or time.monotonic() > self._stop_by):
                break
            self._alarm.wait(min(_POLL_SECONDS, self._renewal_seconds))
        self._repository.on_new_jobs.remove(self._wake)
        for pool in self._pools.values():
            pool.close()
        if not self._is_idle():
            log.warning("The worker stopped in mid-job. Such jobs fail when their leases lapse.")
        if self._loop and self._owns_loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _turn(self) -> None:
        now, stopping = time.monotonic(), self._stop_by is not None
        pools = self._pools.values()
        renewing = now >= self._renew_at
        for pool in pools:
            self._endings += pool.collect(stopping=stopping)
            if renewing:
                self._endings += pool.abandon_overdue()
        renewals = [(r.job.id, r.job.owner) for p in pools for r in p.held] if renewing else []
        wanted = {n: pool.room for n, pool in self._pools.items() if pool.room > 0 and not stopping}
        if self._endings or renewals or self._unanswered or (wanted and self._sees_jobs(wanted)):
            self._check_in(wanted, renewals)
        if renewing:
            self._renew_at = now + self._renewal_seconds
        if now >= self._overdue_at and not run_blocking(self._repository.move_overdue()).moved:
            self._overdue_at = now + _OVERDUE_SECONDS

    def _sees_jobs(self, wanted: dict[str, int]) -> bool:
        """An idle worker only reads, so that it takes no lock."""
        if self._expects_jobs:
            return True
        return any(map(run_blocking(self._repository.record()).ready.get, wanted))

    def _check_in(self, wanted: dict[str, int], renewals: list[tuple[str, int | None]]) -> None:
        self._expects_jobs = False
        owner = secrets.randbits(62)
        check_in = CheckIn(
            owner, self._lease_ms, wanted, self._endings, renewals, frozenset(self._unanswered)
        )
        self._unanswered = [*self._unanswered[:_MAX_UNANSWERED], owner]
        start_by = time.monotonic() + self._lease_ms / 1000
        rows = len(self._endings) + sum(wanted.values())
        try:
            taken = run_blocking(self._repository.change(check_in.apply, check_in.ids(), rows))
        except Sealed:  # Nothing was taken, so stopping need not wait to give anything back.
            self._unanswered.pop()
            raise
        self._endings, self._unanswered = [], []
        for name, jobs in taken.items():
            if jobs:
                self._pools[name].deliver(jobs, start_by)

    def _is_idle(self) -> bool:
        holding = any(pool.held for pool in self._pools.values())
        return not (holding or self._endings or self._unanswered)

    def _get_loop(self) -> AbstractEventLoop:
        with self._loop_lock:
            if self._loop is None:
                import asyncio

                self._loop, self._owns_loop = asyncio.new_event_loop(), True
                threading.Thread(
                    target=_run_loop, args=[self._loop], name="onceward-job-loop", daemon=True
                ).start()
            return self._loop


def begin_to_stop(workers: Sequence[Worker], timeout: Duration) -> list[Worker]:
    """Take no more jobs from now on, without waiting. Gives the workers that were at work."""
    stop_by = time.monotonic() + duration_ms("timeout", timeout, at_least_ms=0) / 1000
    notice_fork()
    workers = [worker for worker in workers if worker._is_working]
    for worker in workers:
        worker._stop_by = stop_by
        worker._alarm.set()
    return workers


def stop_all(workers: Sequence[Worker], timeout: Duration) -> bool:
    """Stop workers side by side, within one timeout. Says whether all of their jobs ended."""
    workers = begin_to_stop(workers, timeout)
    for worker in workers:
        worker._thread.join()
    return all(worker._is_idle() for worker in workers)


def _run_loop(loop: AbstractEventLoop) -> None:
    try:
        loop.run_forever()
    finally:
        loop.close()
