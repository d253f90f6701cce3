"""`once.atomic`: a key that commits with the user's own rows, so a crash leaves both or neither."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from onceward._base.errors import ConfigurationError, InvalidInput
from onceward._base.fingerprint import canonical_value, digest
from onceward._base.times import Duration
from onceward._base.waiting import run_blocking
from onceward._core.keys.arguments import Key, key_text
from onceward._core.keys.attempt import Guarded, completion, guarded
from onceward._core.keys.engine import KeyEngine
from onceward._core.keys.nesting import nested
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import MAX_KEY_LENGTH, KeyRequest
from onceward._core.keys.results import NOT_STORED, Results
from onceward._core.mechanism import check_text
from onceward._store.connections.base import UserConnection, ended_early
from onceward._store.connections.kinds import adapt
from onceward._store.contract import Backend, JoinedKeys, JoiningBackend
from onceward._store.tables.keys import Claim, KeyRecord

log = logging.getLogger(__name__)

_results_of = lru_cache(maxsize=1024)(Results)


class Atomic:
    def __init__(self, engine: KeyEngine, backend: Backend, on_use: Callable[[], None]) -> None:
        self._engine = engine
        self._backend = backend
        self._on_use = on_use

    def __call__(
        self,
        connection: object,
        name: str,
        *,
        key: Key,
        params: object = None,
        returns: Any = Any,
        retention: Duration = 24 * 3600,
        wait: Duration = 10,
        store_result: bool = True,
    ) -> "AtomicBlock":
        """A `with` or `async with` block whose writes, on this connection, happen once per key.

        A retry must bring equal `params`, and gets the result as the type `returns`. If the block
        raises, its writes and its key are both undone.
        """
        if not isinstance(self._backend, JoiningBackend):
            raise ConfigurationError(
                f"{self._backend.location} cannot share a transaction with your rows. Give "
                "Onceward the URL of your SQLite or PostgreSQL database, or use @once.idempotent."
            )
        label = "function", check_text("The operation's name", name, MAX_KEY_LENGTH), key_text(key)
        try:
            request = KeyRequest(label, digest(canonical_value(params)))
        except InvalidInput as error:
            raise InvalidInput(f"params cannot be compared with a retry's. {error}") from None
        policy = KeyPolicy(retention=retention, wait=wait, store_result=store_result)
        if outer := guarded.get():
            request, policy = nested(outer, request, policy)
        theirs = adapt(connection)
        self._on_use()
        keys = self._backend.join(theirs)
        return AtomicBlock(self._engine, theirs, keys, request, policy, _results_of(name, returns))


class AtomicAttempt(Guarded):
    """What the block gets. It does its work, and sets `result`, unless `replayed`."""

    __slots__ = ("_asked", "_replay", "_result", "_results")

    def __init__(self, key: str, claim: Claim, results: Results, replay: Outcome | None) -> None:
        super().__init__(key, claim.id + claim.fingerprint)
        self._results = results
        self._replay = replay
        self._result: Any = None
        self._asked = False
        if replay is not None and (replay.body is not None or replay.failed):
            self._result = results.replay(replay)

    @property
    def replayed(self) -> bool:
        self._asked = True
        return self._replay is not None

    @property
    def must_undo(self) -> bool:
        """A repeat that never looked at `replayed` has done the work a second time."""
        return self.released or (self._replay is not None and not self._asked)

    @property
    def result(self) -> Any:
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
        if kind is not None or self._attempt.must_undo:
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
        request, policy = self._request, self._policy
        self._claim = claim = self._engine.new_claim(request, policy)
        replay = await self._engine.contend(request, policy, claim, self._try_claim)
        self._attempt = AtomicAttempt(request.label[2], claim, self._results, replay)
        if replay is not None:
            await self._connection.enter()
        if outer := guarded.get():
            self._attempt.origin, self._attempt.reruns_for_ms = outer.origin, outer.reruns_for_ms
        self._token = guarded.set(self._attempt)
        return self._attempt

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
        done = completion(self._claim, self._policy, outcome)
        if not (self._connection.intact and await self._keys.finish(done)):
            raise ended_early()

    async def _undo(self) -> None:
        try:
            await self._connection.leave(keep=False)
        except Exception as error:  # The connection is broken, and the first error says why.
            log.warning("A block of once.atomic() could not be rolled back: %s", error)
