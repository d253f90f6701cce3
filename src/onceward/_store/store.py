"""Runs the mechanisms' work on a backend, for blocking and async callers alike."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._base.forking import around_fork, notice_fork
from onceward._base.waiting import running_loop
from onceward._store.commit_queue import CommitQueue, Request
from onceward._store.contract import Backend, FullBackend, Mode, Sealed, Transaction, Transient
from onceward._store.key_register import check_keys, register_key

Item = TypeVar("Item")
R = TypeVar("R")

#: A request's weight is the rows that it writes. Larger groups would hold locks too long.
_MAX_GROUP_WEIGHT = 10_000
#: What a request weighs by itself, so that a group has at most 500.
_REQUEST_WEIGHT = 20
_OVERLAPPING_GROUP_WEIGHT = 1500
#: Where one failure sends a whole group back to run apart, groups are small.
_SHARED_GROUP_WEIGHT = 16 * _REQUEST_WEIGHT
#: How many connections serve work that may be slow.
_WIDE = 4
_RETRIES = range(4)
_CLOCK_JUMP_SECONDS = 1.0
#: Even an idle process sweeps more often than this, so a longer silence may hide an outage.
MAX_SILENCE_SECONDS = 15.0


@dataclass(frozen=True, eq=False)
class Command(Generic[Item, R]):
    """Work that serves many callers' items at once.

    `apply` gives one result per item, in order; an exception in that list is raised to its caller
    alone. It may be run again after a rollback, so it must change nothing outside the transaction.
    """

    apply: Callable[[Transaction, list[Item]], Sequence[R | Exception]]
    mode: Mode
    #: Whether two of its groups may be in flight at once, and so commit in either order.
    overlaps: bool = False


def _run_each(tx: Transaction, works: list[Callable[[Transaction], Any]]) -> list[Any]:
    return [work(tx) for work in works]


def _run_each_in_savepoint(tx: Transaction, works: list[Callable[[Transaction], Any]]) -> list[Any]:
    results: list[Any] = []
    for work in works:
        try:
            with tx.savepoint():
                results.append(work(tx))
        except StoreUnavailable:
            raise
        except Exception as error:
            results.append(error)
    return results


_READ = Command(_run_each, Mode.READ)
_WRITE = Command(_run_each, Mode.ALONE)
_WRITE_TOGETHER = Command(_run_each_in_savepoint, Mode.ALONE)


def _clock_skew() -> float:
    return time.time() - time.monotonic()


#: What is to follow the transaction that this thread or greenlet is in.
_actions: ContextVar[list[Callable[[], object]]] = ContextVar("onceward_actions")


class Store:
    """A backend behind group commit."""

    def __init__(
        self, backend: Backend, on_commit: Callable[[float], None] = lambda seconds: None
    ) -> None:
        self.backend = backend
        self.cipher = backend.cipher
        self._has_the_keys = self._has_registered = False
        self._single_writer = isinstance(backend, FullBackend) and backend.single_writer
        #: The command behind `write`. Over a network, savepoints would cost more than rare reruns.
        self.write_command = _WRITE_TOGETHER if self._single_writer else _WRITE
        self._on_commit = on_commit
        self._reset()
        around_fork(in_child=self._reset)

    def _reset(self) -> None:
        self._clock_skew = _clock_skew()
        #: On the monotonic clock, since when the store has answered with no failure or silence.
        self.steady_since = self._answered_at = float("-inf")
        self._queues: dict[Command[Any, Any], CommitQueue] = {}
        self._writer_queue = CommitQueue(self._commit, width=1, max_weight=_MAX_GROUP_WEIGHT)

    async def submit(self, command: Command[Item, R], item: Item, rows: int = 0) -> R:
        """Have the item served with whatever else is waiting. Returns once that is durable."""
        notice_fork()
        request = Request(command, item, _REQUEST_WEIGHT + rows)
        queue = self._queues.get(command) or self._queues.setdefault(
            command, self._queue_for(command)
        )
        if loop := running_loop():
            await queue.submit(request, loop)
        else:
            queue.run(request)
        result: R | Exception = request.result
        if isinstance(result, Exception):
            raise result
        return result

    def submit_all(self, command: Command[Item, R], items: list[Item]) -> list[R | Exception]:
        """For a thread of ours with a backlog: block until all are served, in few groups."""
        requests = [Request(command, item, _REQUEST_WEIGHT) for item in items]
        queue = self._queues.get(command) or self._queues.setdefault(
            command, self._queue_for(command)
        )
        queue.enter(requests)
        for request in requests:
            request.waiter.block()
        return [request.result for request in requests]

    async def read(self, work: Callable[[Transaction], R]) -> R:
        result: R = await self.submit(_READ, work)
        return result

    async def write(self, work: Callable[[Transaction], R]) -> R:
        """Commit all of the work or none. Like a command, it may be run again after a rollback."""
        result: R = await self.submit(self.write_command, work)
        return result

    def once_settled(self, action: Callable[[], object]) -> None:
        """From inside a command: do this once, when the command will not be run again."""
        _actions.get().append(action)

    def _queue_for(self, command: Command[Any, Any]) -> CommitQueue:
        if self._single_writer and command.mode is not Mode.READ:
            return self._writer_queue
        # A store that holds only keys cannot roll back, so a failed group could not be run apart.
        if command is _READ or (
            command.mode is Mode.ALONE and not isinstance(self.backend, FullBackend)
        ):
            return CommitQueue(self._commit, width=_WIDE, max_weight=1)
        if command.mode is Mode.ALONE:
            return CommitQueue(self._commit, width=_WIDE, max_weight=_SHARED_GROUP_WEIGHT)
        if command.overlaps:  # One group is prepared in Python while the server works on the other.
            return CommitQueue(self._commit, width=2, max_weight=_OVERLAPPING_GROUP_WEIGHT)
        return CommitQueue(self._commit, width=1, max_weight=_MAX_GROUP_WEIGHT)

    def _commit(self, group: list[Request]) -> bool:
        started = time.monotonic()
        actions: list[Callable[[], object]] = []
        _actions.set(actions)
        try:
            self._notice_restore()
            self._check_keys()
            if len(group) == 1:
                self._run_alone(group[0])
            else:
                self._run_together(group)
        except Exception as error:
            of_the_store = isinstance(error, StoreUnavailable | ConfigurationError)
            if of_the_store:
                self.steady_since = time.monotonic()
            if len(group) > 1 and (isinstance(error, Transient | Sealed) or not of_the_store):
                return False  # One bad or blocked item must not fail the rest.
            group[0].result = error
            if of_the_store:
                for request in group[1:]:  # An exception each, since raising changes its traceback.
                    request.result = type(error)(*error.args)
                return True
        # Not sooner, or a command that only looks would lock every other process out of the store.
        if self.cipher.has_encrypted and group[0].command.mode is not Mode.READ:
            self._register_key()
        for action in actions:
            action()
        now = time.monotonic()
        if now - self._answered_at > MAX_SILENCE_SECONDS:
            self.steady_since = now
        self._answered_at = now
        self._on_commit(now - started)
        return True

    def _notice_restore(self) -> None:
        """Every copy of a memory snapshot has its connections. Only the clocks show a restore."""
        skew = _clock_skew()
        if abs(skew - self._clock_skew) > _CLOCK_JUMP_SECONDS:
            self._clock_skew = skew
            self.backend.close()

    def _check_keys(self) -> None:
        if not self._has_the_keys:
            self._run(Mode.READ, check_keys)
            self._has_the_keys = True

    def _register_key(self) -> None:
        if not self._has_registered:
            with suppress(Exception):  # The work has committed. The next write tries again.
                self._run(Mode.ALONE, register_key)
                self._has_registered = True

    def _run_alone(self, request: Request) -> None:
        def apply(tx: Transaction) -> None:
            _actions.get().clear()
            [request.result] = request.command.apply(tx, [request.item])

        self._run(request.command.mode, apply)

    def _run_together(self, group: list[Request]) -> None:
        by_command: dict[Command[Any, Any], list[Request]] = defaultdict(list)
        for request in group:
            by_command[request.command].append(request)

        def apply(tx: Transaction) -> None:
            _actions.get().clear()
            for command, requests in by_command.items():
                results = command.apply(tx, [request.item for request in requests])
                for request, result in zip(requests, results, strict=True):
                    request.result = result

        mode = group[0].command.mode
        if len(by_command) > 1 or mode is Mode.ALONE:
            self.backend.run(Mode.SHARED, apply)
        else:
            self._run(mode, apply)

    def _run(self, mode: Mode, apply: Callable[[Transaction], None]) -> None:
        for _ in _RETRIES:
            try:
                return self.backend.run(mode, apply)
            except Transient:
                continue
        return self.backend.run(mode, apply)
