"""Group commit with no timer: whoever arrives during one commit joins the next.

A signal's handler may raise between any two calls on the main thread. So a slot is held by being
in a set, and waking a runner is only a hint, which is safe to give twice.
"""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from onceward._base.errors import Overloaded, StoreUnavailable
from onceward._base.waiting import Waiter, wake
from onceward._store.contract import Mode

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

    command: Any
    item: object
    weight: int
    waiter: Any = None
    queued_at: float = 0.0
    #: It was sent in a group that failed, perhaps after its commit.
    sent: bool = False
    result: Any = None


class CommitQueue:
    """A queue of requests, served in order and in groups, by up to `width` runners at a time.

    `commit` sets the result of every request in its group. Or it gives False for a group of
    several, whose requests are then served one by one.
    """

    def __init__(
        self, commit: Callable[[list[Request]], bool], *, width: int, max_weight: int
    ) -> None:
        self._commit = commit
        self._width = width
        self._max_weight = max_weight
        self._lock = threading.Lock()
        self._waiting: deque[Request] = deque()
        self._committing: set[object] = set()
        self._runners: set[object] = set()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._flushing: AbstractEventLoop | None = None
        #: What a large group takes. The least of late, since most also wait for the GIL.
        self._commit_seconds = MAX_WAIT_SECONDS

    def run(self, request: Request) -> None:
        """Block until the request has its result."""
        try:
            with self._lock:
                if self._waiting or len(self._committing) >= self._width:
                    request.waiter = Waiter(None)
                    self._enqueue(request)
                    self._start_runners()
                else:
                    self._committing.add(request)
            if request.waiter:
                request.waiter.block()
            else:  # A lone caller commits on its own thread, which saves two thread switches.
                self._commit([request])
                self._leave(request)
        except BaseException:
            self._leave(request)
            raise

    def enter(self, requests: list[Request]) -> None:
        """Queue these together. Their caller then blocks on each one's waiter."""
        with self._lock:
            for request in requests:
                request.waiter = Waiter(None)
                self._enqueue(request)
            self._start_runners()

    def submit(self, request: Request, loop: AbstractEventLoop) -> Future[None]:
        """Give a future that ends when the request has its result."""
        waiter = request.waiter = Waiter(loop)
        with self._lock:
            self._enqueue(request)
            has_room = len(self._committing) < self._width
            # Waking a runner only after this turn of the loop lets the whole turn share a commit.
            if has_room and self._flushing is not loop:
                loop.call_soon(self._flush)
                self._flushing = loop
            starts_early = has_room and self._is_worth_starting(request)
            if starts_early:
                self._start_runners()
        if starts_early:
            time.sleep(0)  # Hands the GIL to the runner, which would else wait out the turn.
        return waiter.future

    def _is_worth_starting(self, newest: Request) -> bool:
        """In a long turn, the store can serve the first callers while the loop runs the rest.

        That costs a commit more, which does not pay on a disk that is slow beside the turn. Nor
        does it for a transaction, which would wait for the GIL again after each statement.
        """
        if len(self._waiting) < _EARLY_GROUP or newest.command.mode is not Mode.STATEMENTS:
            return False
        lasted = newest.queued_at - self._waiting[0].queued_at
        return lasted >= self._commit_seconds / 2

    def _enqueue(self, request: Request) -> None:
        if len(self._waiting) >= MAX_WAITING:
            raise Overloaded("Too many operations are waiting for the store. Retry shortly.")
        request.queued_at = time.monotonic()
        self._waiting.append(request)

    def _leave(self, request: Request) -> None:
        with self._lock:
            self._committing.discard(request)
            if self._waiting:
                self._start_runners()

    def _flush(self) -> None:
        self._flushing = None
        with self._lock:
            self._start_runners()

    def _start_runners(self) -> None:
        wanted = min(self._width - len(self._committing), len(self._waiting))
        for _ in range(wanted - self._wakeups.qsize()):
            self._wakeups.put(None)
        for _ in range(wanted - len(self._runners - self._committing)):
            runner = object()
            threading.Thread(
                target=self._serve, args=[runner], name="onceward-store", daemon=True
            ).start()
            self._runners.add(runner)

    def _serve(self, runner: object) -> None:
        while True:
            try:
                self._wakeups.get(timeout=_IDLE_THREAD_SECONDS)
            except queue.Empty:
                with self._lock:
                    if not self._waiting:
                        self._runners.discard(runner)
                        return
            while group := self._take_group(runner):
                self._settle(group)

    def _take_group(self, runner: object) -> list[Request]:
        """The next group. With none, this runner has given up its slot."""
        group: list[Request] = []
        weight = 0
        with self._lock:
            self._committing.discard(runner)
            if self._waiting and len(self._committing) < self._width:
                self._committing.add(runner)
                while self._waiting and weight < self._max_weight:
                    request = self._waiting.popleft()
                    group.append(request)
                    weight += request.weight
        return group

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
        wake([request.waiter for request in group])
