"""Group commit with no timer: whoever arrives during one commit joins the next."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from onceward.errors import Overloaded, StoreUnavailable
from onceward.store.contract import Mode

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

MAX_WAITING = 20_000
#: Past this, a caller is better served by a refusal than by a late start.
MAX_WAIT_SECONDS = 10.0
_IDLE_THREAD_SECONDS = 5.0
#: No smaller group starts before its loop's turn has ended.
_EARLY_GROUP = 32


class Request(Struct, eq=False):
    """One caller's item, and in the end its result or exception."""

    step: Any
    item: object
    weight: int
    #: An async caller waits for the future, and a blocking one at the gate, which is a lock.
    future: Future[None] | None = None
    gate: Any = None
    queued_at: float = 0.0
    #: It was sent in a group that failed, perhaps after its commit.
    sent: bool = False
    result: Any = None


class Lane:
    """A queue of requests, served in groups by up to `width` runners at a time.

    `commit` sets the result of every request in its group. Or it gives False for a group of
    several, whose requests are then served one by one.
    """

    def __init__(
        self, commit: Callable[[list[Request]], bool], *, width: int, max_weight: int
    ) -> None:
        self._commit = commit
        self._max_weight = max_weight
        self._lock = threading.Lock()
        self._waiting: deque[Request] = deque()
        self._free_slots = width
        self._idle_threads = 0
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._flushing: AbstractEventLoop | None = None
        #: What a large group takes. The least of late, since most also wait for the GIL.
        self._commit_seconds = MAX_WAIT_SECONDS

    def run(self, request: Request) -> None:
        """Block until the request has its result."""
        with self._lock:
            leads = self._free_slots > 0
            if leads:
                self._free_slots -= 1
            else:
                request.gate = threading.Lock()
                request.gate.acquire()
                self._enqueue(request)
        if not leads:
            request.gate.acquire()
            return
        # A lone caller commits on its own thread, which saves two thread switches.
        try:
            self._commit([request])
        finally:
            with self._lock:
                self._free_slots += 1
                if self._waiting:
                    self._start_runners()

    def submit(self, request: Request, loop: AbstractEventLoop) -> Future[None]:
        """Give a future that ends when the request has its result."""
        future = request.future = loop.create_future()
        with self._lock:
            self._enqueue(request)
            # Waking a runner only after this turn of the loop lets the whole turn share a commit.
            if self._free_slots and self._flushing is not loop:
                self._flushing = loop
                loop.call_soon(self._flush)
            starts_early = len(self._waiting) >= _EARLY_GROUP and self._is_worth_starting(request)
            if starts_early:
                self._start_runners()
        if starts_early:
            time.sleep(0)  # Hands the GIL to the runner, which would else wait out the turn.
        return future

    def _is_worth_starting(self, newest: Request) -> bool:
        """In a long turn, the store can serve the first callers while the loop runs the rest.

        That costs a commit more, which does not pay on a disk that is slow beside the turn. Nor
        does it for a transaction, which would wait for the GIL again after each statement.
        """
        if not self._free_slots or newest.step.mode is not Mode.STATEMENTS:
            return False
        lasted = newest.queued_at - self._waiting[0].queued_at
        return lasted >= self._commit_seconds / 2

    def _enqueue(self, request: Request) -> None:
        if len(self._waiting) >= MAX_WAITING:
            raise Overloaded("Too many operations are waiting for the store. Retry shortly.")
        request.queued_at = time.monotonic()
        self._waiting.append(request)

    def _flush(self) -> None:
        with self._lock:
            self._flushing = None
            self._start_runners()

    def _start_runners(self) -> None:
        for _ in range(min(self._free_slots, len(self._waiting))):
            if self._idle_threads:
                self._idle_threads -= 1
                self._wakeups.put(None)
            else:
                threading.Thread(target=self._serve, name="onceward-store", daemon=True).start()
            self._free_slots -= 1

    def _serve(self) -> None:
        while True:
            if group := self._take_group():
                self._settle(group)
            elif not self._await_wakeup():
                return

    def _take_group(self) -> list[Request]:
        """The next group. With none, this runner has given up its slot and counts as idle."""
        group: list[Request] = []
        weight = 0
        with self._lock:
            while self._waiting and weight < self._max_weight:
                request = self._waiting.popleft()
                group.append(request)
                weight += request.weight
            if not group:
                self._free_slots += 1
                self._idle_threads += 1
        return group

    def _await_wakeup(self) -> bool:
        while True:
            with suppress(Empty):
                self._wakeups.get(timeout=_IDLE_THREAD_SECONDS)
                return True
            with self._lock:
                if self._idle_threads:  # Otherwise a wake-up is on its way to us.
                    self._idle_threads -= 1
                    return False

    def _split(self, group: list[Request]) -> None:
        for request in group:
            request.weight = self._max_weight  # It fills a group by itself.
            request.sent = True
        with self._lock:
            self._waiting.extendleft(reversed(group))
            self._start_runners()

    def _settle(self, group: list[Request]) -> None:
        began = time.monotonic()
        oldest_allowed = began - MAX_WAIT_SECONDS
        timely, late = [], []
        for request in group:
            if request.queued_at >= oldest_allowed:
                timely.append(request)
            else:
                # `Overloaded` promises that nothing was written, so nothing would be undone.
                refusal = StoreUnavailable if request.sent else Overloaded
                request.result = refusal("The store is not keeping up. Retry shortly.")
                late.append(request)
        if timely and not self._commit(timely):
            self._split(timely)
            group = late
        elif len(timely) >= _EARLY_GROUP:
            self._commit_seconds = min(time.monotonic() - began, self._commit_seconds * 1.05)

        by_loop: dict[AbstractEventLoop, list[Future[None]]] = {}
        for request in group:
            if request.future is None:
                request.gate.release()
            else:
                by_loop.setdefault(request.future.get_loop(), []).append(request.future)
        for loop, futures in by_loop.items():
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(_wake, futures)


def _wake(futures: list[Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
