"""`once.atomic`: a key that commits with the user's own rows, so a crash leaves both or neither."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import EllipsisType
from typing import Any

from onceward._base.errors import ConfigurationError, InvalidInput, OncewardError
from onceward._base.fingerprint import canonical_value, digest
from onceward._base.times import Duration
from onceward._base.waiting import run_blocking
from onceward._core.keys.arguments import KeyLike, key_text
from onceward._core.keys.attempt import completion
from onceward._core.keys.details import Details
from onceward._core.keys.engine import KeyEngine
from onceward._core.keys.journal import Journal, Place
from onceward._core.keys.nesting import nested
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import MAX_KEY_LENGTH, KeyRequest
from onceward._core.keys.results import NOT_STORED, Results
from onceward._core.keys.steps import (
    check_step_name,
    enclosing_work,
    report_refusal,
    seed_of,
    step_policy,
    step_request,
    take_place,
)
from onceward._core.keys.work import CurrentWork, Guarded, Trouble, guarded
from onceward._core.mechanism import check_text
from onceward._store.connections.base import UserConnection, ended_early
from onceward._store.connections.kinds import adapt
from onceward._store.contract import Backend, JoinedKeys, JoiningBackend
from onceward._store.tables.keys import Claim, KeyRecord

log = logging.getLogger(__name__)

_results_of = lru_cache(maxsize=1024)(Results)


class Atomic:
    """`once.atomic`: commits a key in your own database transaction."""

    def __init__(self, engine: KeyEngine, backend: Backend, on_use: Callable[[], None]) -> None:
        self._engine = engine
        self._backend = backend
        self._on_use = on_use

    def __call__(
        self,
        connection: object,
        name: str,
        *,
        key: KeyLike | EllipsisType = ...,
        params: object = None,
        returns: Any = Any,
        retention: Duration = 24 * 3600,
        wait: Duration = 10,
        store_result: bool = True,
    ) -> "AtomicBlock":
        """A `with` or `async with` block whose writes, on this connection, happen once per key.

        A retry must bring equal `params`, and gets the result as the type `returns`. If the block
        raises, its writes and its key are both undone. With no `key`, it is a step of the guarded
        work around it.
        """
        if not isinstance(self._backend, JoiningBackend):
            raise ConfigurationError(
                f"{self._backend.location} cannot share a transaction with your rows. Give "
                "Onceward the URL of your SQLite or PostgreSQL database, or use @once.idempotent."
            )
        check_text("The operation's name", name, MAX_KEY_LENGTH)
        try:
            fingerprint = digest(canonical_value(params))
        except InvalidInput as error:
            raise InvalidInput(f"params cannot be compared with a retry's. {error}") from None
        policy = KeyPolicy(retention=retention, wait=wait, store_result=store_result)
        results = _results_of(name, returns)
        label = (
            ("step", check_step_name(name), "") if key is ... else ("function", name, key_text(key))
        )
        request = KeyRequest(label, fingerprint, details=Details(returns=results.outline))
        theirs = adapt(connection)
        self._on_use()
        keys = self._backend.join(theirs)
        return AtomicBlock(self._engine, theirs, keys, request, policy, results)


class AtomicAttempt(CurrentWork):
    """What a block of `once.atomic` gets. It does the work and sets `result`, unless `replayed`."""

    __slots__ = ("_asked", "_replay", "_result", "_results")

    def __init__(self, work: Guarded, results: Results, replay: Outcome | None) -> None:
        super().__init__(work)
        self._results = results
        self._replay = replay
        self._result: Any = None
        self._asked = False
        if replay is not None and (replay.body is not None or replay.failed):
            self._result = results.replay(replay)

    @property
    def replayed(self) -> bool:
        """Whether the work is done already, so that the block must skip it."""
        self._asked = True
        return self._replay is not None

    @property
    def _must_undo(self) -> bool:
        """A repeat that never looked at `replayed` has done the work a second time."""
        return self._work.released or (self._replay is not None and not self._asked)

    @property
    def result(self) -> Any:
        """What the first attempt gave, or what this one sets for later ones."""
        # A result that was not kept is an error only for a caller who wants it.
        if self._replay is not None and self._replay.body is None:
            return self._results.replay(self._replay)
        return self._result

    @result.setter
    def result(self, result: Any) -> None:
        if self._replay is not None:
            raise ConfigurationError(
                "This key's work is already done. Put the work under `if not attempt.replayed:`."
            )
        self._result = result


class AtomicBlock:
    """What `once.atomic` gives, for `with` or `async with`."""

    def __init__(
        self,
        engine: KeyEngine,
        connection: UserConnection,
        keys: JoinedKeys,
        request: KeyRequest,
        policy: KeyPolicy,
        results: Results,
    ) -> None:
        self._engine = engine
        self._connection = connection
        self._keys = keys
        self._request = request
        self._policy = policy
        self._results = results
        #: For a step, its place in the work around it.
        self._step: tuple[Guarded, Journal, Place] | None = None

    def __enter__(self) -> AtomicAttempt:
        if self._connection.is_async:
            raise ConfigurationError("An async connection needs `async with once.atomic(...)`.")
        return run_blocking(self._enter())

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        run_blocking(self.__aexit__(kind, error, traceback))

    async def __aenter__(self) -> AtomicAttempt:
        if not self._connection.is_async:
            raise ConfigurationError("A blocking connection needs a plain `with once.atomic(...)`.")
        return await self._enter()

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        with suppress(ValueError):  # A framework may enter and leave in different contexts.
            guarded.reset(self._token)
        if kind is not None or self._attempt._must_undo:
            return await self._undo()
        try:
            if not self._attempt.replayed:
                await self._finish()
        except BaseException:
            await self._undo()
            raise
        return await self._connection.leave(keep=True)

    async def _enter(self) -> AtomicAttempt:
        await self._keys.check()
        if self._request.label[0] == "step":
            work, replay = await self._enter_as_step()
        else:
            work, replay = await self._enter_with_key()
        self._attempt = AtomicAttempt(work, self._results, replay)
        if replay is not None:
            await self._connection.enter()
        if outer := guarded.get():
            work.origin, work.reruns_for_ms = outer.origin, outer.reruns_for_ms
        self._work = work
        self._token = guarded.set(work)
        return self._attempt

    async def _enter_with_key(self) -> tuple[Guarded, Outcome | None]:
        if outer := guarded.get():
            self._request, self._policy = nested(outer, self._request, self._policy)
        request, policy = self._request, self._policy
        self._claim = claim = self._engine.new_claim(request, policy)
        replay = await self._engine.contend(request, policy, claim, self._try_claim)
        return Guarded(request.label[2], claim.id + claim.fingerprint), replay

    async def _enter_as_step(self) -> tuple[Guarded, Outcome | None]:
        name, fingerprint = self._request.label[1], self._request.fingerprint
        outer = await enclosing_work(name)
        if (journal := outer.open_journal()) is None:  # The request came without a key.
            self._request.label = "function", name, os.urandom(16).hex()
            return await self._enter_with_key()
        place = await take_place(outer, journal, name, fingerprint)
        self._step = outer, journal, place
        request = step_request(journal, place, fingerprint, self._results.outline)
        policy = self._policy = step_policy(self._policy, journal.policy)
        self._claim = claim = self._engine.new_step_claim(request, policy, journal, place)
        try:
            replay = await self._engine.contend(request, policy, claim, self._try_claim)
        except OncewardError as error:
            report_refusal(outer, place, error)
            raise
        return Guarded(outer.key, seed_of(outer, place, fingerprint)), replay

    async def _try_claim(self, claim: Claim) -> KeyRecord | bool:
        """A try that loses is undone, so that it keeps no lock from the attempt it waits for."""
        await self._connection.enter()
        try:
            answer = await self._keys.claim(claim)
        except BaseException:
            await self._undo()
            raise
        if answer is not True:
            await self._connection.leave(keep=False)
        return answer

    async def _finish(self) -> None:
        keep = self._policy.store_result
        outcome = self._results.record(self._attempt.result) if keep else NOT_STORED
        done = completion(self._claim, self._policy, outcome, self._work)
        if not (self._connection.intact and await self._keys.finish(done)):
            raise ended_early()

    async def _undo(self) -> None:
        if self._step:
            (outer, journal, place), self._step = self._step, None
            journal.give_back(place, self._request.fingerprint)
            outer.halt(place, Trouble.PASSING, f"The step {str(place)!r} was rolled back.")
        try:
            await self._connection.leave(keep=False)
        except Exception as error:  # The connection is broken, and the first error says why.
            log.warning("A block of once.atomic() could not be rolled back: %s", error)
