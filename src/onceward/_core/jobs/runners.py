"""The threads or tasks that run one job type in one worker.

A job is marked as running before its handler starts, so a killed worker fails whatever it had
taken. That is why a pool takes no job ahead of its free runners.
"""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from onceward._core.jobs.handler import Handler, raised, returned
from onceward._core.jobs.lifecycle import Ending
from onceward._store.tables.jobs import JobRecord

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

_OVERDUE = (
    "JobDeadlineExceededReason",
    "Its handler had not returned, so the work may or may not take effect.",
)


class Run:
    """A job in a worker's hands. Its times are on the monotonic clock."""

    __slots__ = ("job", "start_by", "started_at", "task")

    def __init__(self, job: JobRecord, start_by: float) -> None:
        self.job = job
        #: Past this its lease may have lapsed, and the requester been told that it failed.
        self.start_by = start_by
        self.started_at: float | None = None
        self.task: Task[None] | None = None

    def cancel(self) -> None:
        if self.task:
            self.task.cancel()

    def given_back(self) -> Ending:
        return Ending(self.job.id, self.job.owner, "enqueued")


class RunnerPool:
    """Runners touch only `_waiting`, `_done` and what the lock guards. The rest is the worker's."""

    def __init__(
        self,
        handler: Handler,
        concurrency: int,
        alarm: threading.Event,
        loop: Callable[[], AbstractEventLoop],
    ) -> None:
        self.held: set[Run] = set()
        self._abandoned: set[Run] = set()
        self._handler = handler
        self._concurrency = concurrency
        self._alarm = alarm
        self._loop = loop
        self._waiting: deque[Run] = deque()
        self._done: deque[tuple[Run, Ending]] = deque()
        self._lock = threading.Lock()
        self._runners = 0
        self._idle_threads = 0
        self._wakeups: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._tasks: set[Task[None]] = set()

    @property
    def room(self) -> int:
        return self._concurrency - len(self.held) - len(self._abandoned)

    def deliver(self, jobs: list[JobRecord], start_by: float) -> None:
        runs = [Run(job, start_by) for job in jobs]
        self.held.update(runs)
        self._waiting.extend(runs)
        self._add_runners()

    def collect(self, *, stopping: bool) -> list[Ending]:
        """What has ended, and what should go back to the queue."""
        done = [self._done.popleft() for _ in range(len(self._done))]
        endings = [ending for _, ending in done]
        for runs in (self.held, self._abandoned):
            runs.difference_update([run for run, _ in done])
        if stopping:
            with suppress(IndexError):  # Whoever pops a run has it, so none both runs and returns.
                while True:
                    run = self._waiting.pop()
                    self.held.remove(run)
                    endings.append(run.given_back())
        if self._waiting and self._runners < self._concurrency:
            self._add_runners()
        return endings

    def abandon_overdue(self) -> list[Ending]:
        """A task is cancelled. A thread cannot be, and keeps its place until it returns."""
        started_by = time.monotonic() - self._handler.deadline_seconds
        endings = []
        for run in [run for run in self.held if run.started_at and run.started_at < started_by]:
            self.held.remove(run)
            self._abandoned.add(run)
            if self._handler.is_async:
                self._loop().call_soon_threadsafe(run.cancel)
            endings.append(Ending(run.job.id, run.job.owner, "failed", _OVERDUE))
        return endings

    def close(self) -> None:
        for _ in range(self._concurrency):
            self._wakeups.put(False)

    def _add_runners(self) -> None:
        with self._lock:
            count = min(len(self._waiting), self._concurrency - self._runners)
            self._runners += count
            woken = min(count, self._idle_threads)
            self._idle_threads -= woken
        if self._handler.is_async:
            self._loop().call_soon_threadsafe(self._start_tasks, count)
            return
        for _ in range(woken):
            self._wakeups.put(True)
        for _ in range(count - woken):
            threading.Thread(target=self._serve, name="onceward-job", daemon=True).start()

    def _next(self) -> Run | None:
        """With nothing waiting, this runner has signed off."""
        while True:
            try:
                run = self._waiting.popleft()
            except IndexError:
                with self._lock:
                    if self._waiting:
                        continue
                    self._runners -= 1
                    self._idle_threads += not self._handler.is_async
                    return None
            run.started_at = time.monotonic()
            if run.started_at < run.start_by:
                return run
            self._report(run, run.given_back())

    def _report(self, run: Run, ending: Ending) -> None:
        self._done.append((run, ending))
        if not self._alarm.is_set():
            self._alarm.set()

    def _serve(self) -> None:
        while True:
            while run := self._next():
                try:
                    value = self._handler.call(run.job)
                    if isinstance(value, Awaitable):  # From an async function in a plain wrapper.
                        value = self._await_on_loop(value)
                    ending = returned(run.job, value)
                except BaseException as error:
                    ending = raised(run.job, error)
                self._report(run, ending)
            if not self._wakeups.get():
                return

    def _await_on_loop(self, value: Awaitable[object]) -> object:
        import asyncio

        async def result() -> object:
            return await value

        return asyncio.run_coroutine_threadsafe(result(), self._loop()).result()

    def _start_tasks(self, count: int) -> None:
        for _ in range(count):
            task = self._loop().create_task(self._serve_async())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve_async(self) -> None:
        import asyncio

        task = asyncio.current_task()
        assert task
        while run := self._next():
            run.task = task
            try:
                ending = returned(run.job, await self._handler.call(run.job))
            except (Exception, asyncio.CancelledError, SystemExit) as error:
                ending = raised(run.job, error)
            run.task = None
            self._report(run, ending)
            if task.cancelling():  # By the deadline, or because the loop is closing.
                with self._lock:
                    self._runners -= 1
                return
