"""A request whose key, rows and reply commit together, on the application's own connection."""

import copy
import logging
import os
import time
from collections.abc import MutableMapping
from contextlib import suppress
from functools import partial
from typing import cast

from onceward._base.errors import ConfigurationError, Conflict, InProgress, StoreUnavailable
from onceward._base.fingerprint import digest
from onceward._core.instance import Onceward, internals
from onceward._core.keys.attempt import Guarded, completion
from onceward._core.keys.outcome import Headers, Outcome
from onceward._core.keys.request import KeyRequest, judge
from onceward._http.policy import HttpPolicy
from onceward._http.recording import for_replay, marked_final
from onceward._http.replies import replay
from onceward._http.scopes import NAMED, find_clash
from onceward._store.connections.base import UserConnection, is_outage
from onceward._store.connections.kinds import adapt
from onceward._store.contract import JoiningBackend, Transaction
from onceward._store.tables.keys import Claim, KeyRecord

log = logging.getLogger(__name__)


class Busy(Exception):
    """Another attempt holds the key. Give the connection back, `wait`, and begin again."""


class _Free(Exception):
    """That attempt has ended."""


def cannot_stream() -> ConfigurationError:
    return ConfigurationError(
        "A streamed reply cannot commit with its rows, so they are undone. Return the whole body "
        "at once, or guard this route without transaction=."
    )


class RequestTransaction:
    """`begin`, then the handler, then `finish` with its reply. After anything else, `undo`."""

    #: From `begin` until the commit or rollback.
    is_open = False
    committed = False
    _was_answered = False
    _won = False
    _connection: UserConnection

    def __init__(
        self,
        once: Onceward,
        policy: HttpPolicy,
        request: KeyRequest | None,
        open_here: MutableMapping[bytes, "RequestTransaction"],
    ) -> None:
        self._engine = internals(once).engine
        self._store = internals(once).store
        self._backend = cast(JoiningBackend, internals(once).store.backend)
        self._policy = policy
        self._request = request
        #: By key, so that duplicates in this process need no connection to learn of each other.
        self._open_here = open_here
        if request is None:
            self.work = Guarded(None, os.urandom(16))
        else:
            self._claim = claim = self._engine.new_claim(request, policy.keys)
            self.work = Guarded(request.label[2], claim.id + claim.fingerprint)
            self.work.origin = request

    def use(self, connection: object) -> UserConnection:
        self._connection = adapt(connection)
        self._keys = self._backend.join(self._connection)
        return self._connection

    def has(self, connection: object) -> bool:
        return adapt(connection).connection is self._connection.connection

    async def begin(self) -> Outcome | None:
        """Give the replay or refusal to send, or None if the handler must run."""
        self.is_open = True
        try:
            if self._request is None:
                await self._take_over()
                return None
            self._take_turn(self._request)
            answer = await self._contend(self._request)
        except (Conflict, StoreUnavailable) as error:
            answer = self._policy.refusal(error)
        except BaseException as error:
            await self.undo()
            return self._outage_or_raise(error)
        if answer:
            await self.undo()
        return answer

    async def begin_patiently(self, connection: object) -> Outcome | None:
        """The same for a framework that cannot start a request again, and so waits in place."""
        since, spoiled = time.monotonic(), False
        while True:
            theirs = self.use(connection)
            if theirs.is_async:
                raise ConfigurationError("Here transaction= needs a blocking connection.")
            had_other_work = theirs.holds_other_work
            try:
                answer = await self.begin()
            except Busy:
                spoiled |= had_other_work
                if not await theirs.return_to_pool():
                    return self._try_again()
                if refusal := await self.wait(since):
                    return refusal
                continue
            if answer or not spoiled:
                return answer
            await self.undo()  # What the application did before the guard is rolled back by now.
            return self._try_again()

    async def wait(self, since: float) -> Outcome | None:
        """Wait for the key's holder, on the store's own connections. Gives a refusal if in vain."""
        assert self._request
        patience = copy.copy(self._policy.keys)
        patience.wait_ms -= int((time.monotonic() - since) * 1000)
        looks = 0

        async def look(claim: Claim) -> bool:
            nonlocal looks
            looks += 1
            if looks == 1 or claim.id in self._open_here or await self._store.read(self._is_held):
                return False
            raise _Free

        try:
            with suppress(_Free):
                await self._engine.contend(self._request, patience, self._claim, look)
        except (InProgress, StoreUnavailable) as error:
            return self._policy.refusal(error)
        return None

    async def finish(self, status: int, headers: Headers, body: bytes) -> Outcome:
        """Commit, unless the reply says that nothing happened. Gives what the client must get."""
        self._was_answered = True
        frees_key = self._policy.replies.frees_key(status, for_replay(headers))
        try:
            if status >= 500 or self.work.released or frees_key:
                return Outcome(status, headers, body)
            if not await self._connection.flush():
                return Outcome(status, headers, body)
            return await self._commit(status, headers, body)
        finally:
            await self.undo()

    def check_reply(self, status: int) -> None:
        """An error handler's reply must not report as done what its exception has undone."""
        # A redirect may lead to a sign-in page, which claims nothing.
        is_success = status < (400 if self._connection.user_has_committed else 300)
        if is_success and not self._was_answered:
            raise ConfigurationError(
                f"An exception has undone this request's rows, so it cannot be answered with "
                f"{status}. To keep the rows, return the response instead of raising."
            )

    async def undo(self) -> None:
        """Roll back the rows and the key, unless the transaction has ended."""
        if not self.is_open:
            return
        self.is_open = self._won = False
        try:
            if not self.committed:
                await self._connection.end(commit=False)
        except Exception as error:  # The connection is broken, and the first error says why.
            log.warning("A request's transaction could not be rolled back: %s", error)
        finally:
            if self._request and self._open_here.get(self._claim.id) is self:
                del self._open_here[self._claim.id]

    def _take_turn(self, request: KeyRequest) -> None:
        holder = self._open_here.setdefault(self._claim.id, self)
        if holder is self:
            return
        if holder._won:
            first = holder._claim
            running = KeyRecord(first.fingerprint, first.credentials, first.owner, None, False)
            running.details = first.details
            judge(request, running)  # A conflict need not wait.
        raise Busy

    async def _take_over(self) -> None:
        notes = await self._connection.notes()
        if self._backend not in notes:
            await self._keys.check()
            notes[self._backend] = True
        await self._connection.take_over()

    async def _contend(self, request: KeyRequest) -> Outcome | None:
        try:
            await self._take_over()
        except Exception as error:
            if self._keys.is_busy(error):
                raise Busy from None
            raise
        try_claim = partial(self._try_claim, request)
        if done := await self._engine.contend(request, self._policy.keys, self._claim, try_claim):
            return replay(done, self._policy.replies.error_format)
        return None

    async def _try_claim(self, request: KeyRequest, claim: Claim) -> KeyRecord | bool:
        record = await self._keys.claim(claim)
        if record is True:
            await self._check_other_scopes(request)
            self._won = True
        elif record is False:
            raise Busy
        elif record.outcome is None and not record.lapsed:
            judge(request, record)
            raise Busy
        return record

    async def _check_other_scopes(self, request: KeyRequest) -> None:
        """Uncommitted claims cannot see each other, so a lock keeps the two scopes apart."""
        if not self._policy.names_callers:
            return
        org = self._engine.org
        kind, _, key = request.label
        if not await self._keys.try_lock(
            digest(org, key, request.fingerprint), shared=kind == NAMED
        ):
            raise _in_progress()
        if clash := await self._keys.run(partial(find_clash, org=org, request=request)):
            raise clash

    async def _commit(self, status: int, headers: Headers, body: bytes) -> Outcome:
        try:
            if self._request:
                headers = marked_final(status, headers)
                kept = body if len(body) <= self._policy.replies.max_bytes else None
                if not await self._record(Outcome(status, for_replay(headers), kept)):
                    return self._try_again()
            await self._connection.end(commit=True)
        except Exception as error:
            return self._outage_or_raise(error)
        self.committed = True
        return Outcome(status, headers, body)

    def _outage_or_raise(self, error: BaseException) -> Outcome:
        """Whether or not a commit has gone through, a retry is safe, provided that it has a key."""
        if not (self._request and is_outage(error)):
            raise error
        return self._policy.refusal(StoreUnavailable(f"A request's transaction failed: {error}"))

    async def _record(self, outcome: Outcome) -> bool:
        assert self._request
        done = completion(self._claim, self._policy.keys, outcome, self.work)
        if await self._keys.finish(done):
            return True
        try:  # The handler's own rollback has taken the claim with it.
            won = await self._try_claim(self._request, self._claim) is True
        except (Busy, Conflict):
            return False
        return won and await self._keys.finish(done)

    def _is_held(self, tx: Transaction) -> bool:
        if self._backend.has_uncommitted_claim(tx, self._claim.id):
            return True
        record = tx.keys.get(self._claim.id)
        return record is not None and record.outcome is None and not record.lapsed

    def _try_again(self) -> Outcome:
        return self._policy.refusal(_in_progress())


def _in_progress() -> InProgress:
    return InProgress(
        "Another attempt with this idempotency key was running, so this one did nothing. "
        "Retry shortly with the same key."
    )
