"""`once.keys`: find a key, see what its work was, and record its result or release it."""

import builtins
import logging
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from uuid import UUID

from msgspec import Struct

from onceward._base.errors import Conflict, InvalidInput, NotFound
from onceward._base.times import DAY_MS, Duration, duration_ms
from onceward._base.waiting import operation
from onceward._core import audit
from onceward._core.admin.key_erasure import ErasedKeys, erase_keys
from onceward._core.admin.key_listing import STATES, KeyQuery, check_state, page_of_keys
from onceward._core.admin.key_records import Key, KeyStep, key_of, whole_key
from onceward._core.admin.key_settling import (
    Verdict,
    changed,
    check_verdict,
    entered_outcome,
    settle_key,
    settle_step,
)
from onceward._core.keys.request import decode_label, id_prefix
from onceward._core.mechanism import MAX_PAGE, Mechanism, Page, check_limit, check_text, reads
from onceward._store.contract import Transaction
from onceward._store.tables.keys import NEWEST, KeyFilter, KeyRow

__all__ = ["RESOLVED_RETENTION_SECONDS", "STATES", "Key", "KeyStep", "Keys", "Settled"]

log = logging.getLogger(__name__)

#: The store does not know how long an unfinished key was meant to be kept. Too short a guess
#: would let a late retry run again, and keys settled by hand are few.
RESOLVED_RETENTION_SECONDS = 365 * DAY_MS // 1000
_KEYS_PER_COMMIT = 20
#: A job's id and a caller's name may be longer than a client's key.
_MAX_TEXT_LENGTH = 1024

#: A key as it was seen: itself, or its text, scope and version.
Seen = Key | tuple[str, str, str]


class Settled(Struct):
    """What came of settling many keys."""

    changes: list[audit.Change]
    #: The text and scope of each key that was left alone, because it had changed or gone.
    skipped: list[tuple[str, str]]


class Keys(Mechanism):
    """The org's idempotency keys."""

    @reads
    def find(self, tx: Transaction, key: str, limit: int = 100) -> builtins.list[Key]:
        """The keys with this text, one for each scope that has used it. Unknown ones come first."""
        return [whole_key(tx, self.org, row) for row in self._rows(tx, key)[: check_limit(limit)]]

    @reads
    def get(self, tx: Transaction, key: str, *, scope: str | None = None) -> Key:
        """The one key with this text. If several scopes have it, `scope` must choose."""
        return whole_key(tx, self.org, self._row(tx, key, scope))

    @reads
    def count(self, tx: Transaction, state: KeyFilter, *, at_most: int | None = None) -> int:
        """How many keys are in a state. Counting stops at `at_most`."""
        return tx.keys.count(self.org, check_state(state), at_most or NEWEST[0])

    @operation
    async def list(
        self,
        state: KeyFilter | None = None,
        limit: int = 100,
        *,
        operation: str | None = None,
        search: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        timeout: Duration | None = None,
    ) -> Page[Key]:
        """Unknown keys, then running, failed and done ones, each newest first.

        A key's time is when it finished, or until then when it first started. `operation` is a
        function's name or a route, such as "POST /orders/*/pay". `search` is the start of a key,
        or the whole of a note, a request id or a caller. With `timeout`, a page ends early when
        that time is up, and its `next` goes on from there.
        """
        query = KeyQuery(state=state, operation=operation, since=since, until=until, text=search)
        seconds = None if timeout is None else duration_ms("timeout", timeout) / 1000
        return await page_of_keys(self._store, self.org, query, after, check_limit(limit), seconds)

    @operation
    async def search(
        self,
        text: str,
        limit: int = 100,
        *,
        after: str | None = None,
        timeout: Duration | None = None,
    ) -> Page[Key]:
        """Keys that start with this text, or have it as a note, a request id or a caller."""
        return await self.list.aio(limit=limit, search=text, after=after, timeout=timeout)

    @operation
    async def resolve(
        self,
        key: str,
        result: object,
        *,
        why: str,
        who: str | None = None,
        status: int = 200,
        scope: str | None = None,
        step: str | None = None,
        if_version: str | None = None,
        force: bool = False,
        retention: Duration = RESOLVED_RETENTION_SECONDS,
    ) -> audit.Change:
        """The work took effect: give `result`, as JSON, to every retry from now on.

        With `step`, it is that step's result, and the next retry goes on with the other steps.
        """
        verdict = _resolution(result, status, retention, who, why, force)
        return await self._settle(key, scope, step, if_version, verdict)

    @operation
    async def release(
        self,
        key: str,
        *,
        why: str,
        who: str | None = None,
        scope: str | None = None,
        step: str | None = None,
        if_version: str | None = None,
        force: bool = False,
        forget_steps: bool = False,
    ) -> audit.Change:
        """The work had no effect: let the next retry run it.

        Steps that succeeded are kept, and do not run again, unless `forget_steps` is set. With
        `step`, only that step runs again.
        """
        who, why = audit.signature(who, why)
        verdict = Verdict(who=who, why=why, force=force, forgets_steps=forget_steps)
        return await self._settle(key, scope, step, if_version, verdict)

    @operation
    async def resolve_many(
        self,
        keys: Iterable[Seen],
        result: object,
        *,
        why: str,
        who: str | None = None,
        status: int = 200,
        force: bool = False,
        retention: Duration = RESOLVED_RETENTION_SECONDS,
    ) -> Settled:
        """Give one result to all of these keys, which `list` gave. See `release_many`."""
        verdict = _resolution(result, status, retention, who, why, force)
        return await self._settle_many(keys, verdict)

    @operation
    async def release_many(
        self, keys: Iterable[Seen], *, why: str, who: str | None = None, force: bool = False
    ) -> Settled:
        """Release these keys, which `list` gave, with one reason.

        If any would be refused, none is changed. One that has changed since it was listed is
        skipped. In place of a key, its text, scope and version will do.
        """
        who, why = audit.signature(who, why)
        return await self._settle_many(keys, Verdict(who=who, why=why, force=force))

    @operation
    async def erase(
        self,
        *,
        caller: str | int | UUID | None = None,
        key: str | None = None,
        why: str,
        who: str | None = None,
    ) -> ErasedKeys:
        """Remove the replies, results and notes of a caller's keys, or of the keys with one text.

        `caller` is what the guard's `caller=` gave. Steps and guarded functions that ran in their
        requests are erased too. The keys stay used: a retry is told that its work is done.
        """
        if (caller is None) == (key is None):
            raise InvalidInput("Name either a caller or a key to erase.")
        name, text = ("caller", str(caller)) if key is None else ("key", key)
        subject = check_text(name, text, _MAX_TEXT_LENGTH)
        who, why = audit.signature(who, why)
        # On record first, since what follows may be cut short. It is safe to repeat.
        await self._store.write(
            lambda tx: audit.record(tx, self.org, "key.erase", subject, who, why)
        )
        return await erase_keys(self._store, self.org, None if key else subject, key)

    async def _settle(
        self, text: str, scope: str | None, step: str | None, version: str | None, verdict: Verdict
    ) -> audit.Change:
        def settle(tx: Transaction) -> audit.Change:
            row = self._row(tx, text, scope)
            if version not in (None, key_of(row).version):
                raise changed()
            if step is None:
                return settle_key(tx, self.org, row, verdict)
            return settle_step(tx, self.org, row, step, verdict)

        change = await self._store.write(settle)
        log.info("%s by %r in the org %s", change.action, verdict.who, self.org)
        return change

    async def _settle_many(self, keys: Iterable[Seen], verdict: Verdict) -> Settled:
        seen = [
            *dict.fromkeys((k.key, k.scope, k.version) if isinstance(k, Key) else k for k in keys)
        ]
        batches = [seen[at : at + _KEYS_PER_COMMIT] for at in range(0, len(seen), _KEYS_PER_COMMIT)]
        for batch in batches:
            for row in await self._store.read(partial(self._unchanged, batch)):
                if row:
                    check_verdict(row, verdict)
        settled = Settled([], [])
        for batch in batches:
            changes = await self._store.write(partial(self._settle_batch, batch, verdict))
            for (text, scope, _), change in zip(batch, changes, strict=True):
                if change:
                    settled.changes.append(change)
                else:
                    settled.skipped.append((text, scope))
        log.info("%d keys settled by %r in the org %s", len(settled.changes), verdict.who, self.org)
        return settled

    def _settle_batch(
        self, batch: builtins.list[tuple[str, str, str]], verdict: Verdict, tx: Transaction
    ) -> builtins.list[audit.Change | None]:
        changes: list[audit.Change | None] = []
        for row in self._unchanged(batch, tx):
            try:
                changes.append(settle_key(tx, self.org, row, verdict) if row else None)
            except Conflict:
                changes.append(None)
        return changes

    def _unchanged(
        self, batch: builtins.list[tuple[str, str, str]], tx: Transaction
    ) -> builtins.list[KeyRow | None]:
        def find(text: str, scope: str, version: str) -> KeyRow | None:
            keys = ((key_of(row), row) for row in self._rows(tx, text))
            return next((row for k, row in keys if (k.scope, k.version) == (scope, version)), None)

        return [find(*each) for each in batch]

    def _rows(self, tx: Transaction, key: str) -> builtins.list[KeyRow]:
        prefix = id_prefix(self.org, check_text("key", key, _MAX_TEXT_LENGTH))
        rows = tx.keys.find(self.org, prefix, MAX_PAGE)
        ours = (row for row in rows if decode_label(row.label)[2] == key)
        return sorted(ours, key=lambda row: (not row.lapsed, -row.started_at, row.label))

    def _row(self, tx: Transaction, key: str, scope: str | None) -> KeyRow:
        rows = {key_of(row).scope: row for row in self._rows(tx, key)}
        if scope is None and len(rows) == 1:
            return rows.popitem()[1]
        if scope in rows:
            return rows[scope]
        if not rows:
            raise NotFound(
                f"The org {self.org} has no key {key!r}. Keys are case-sensitive, and one that "
                "was released or has expired is gone."
            )
        scopes = ", ".join(map(repr, [*rows][:10])) + (" and more" if len(rows) > 10 else "")
        if scope is None:
            raise InvalidInput(f"The key {key!r} is in several scopes. Name a scope: {scopes}.")
        raise NotFound(f"The key {key!r} is not in the scope {scope!r:.300}. It is in {scopes}.")


def _resolution(
    result: object, status: int, retention: Duration, who: str | None, why: str, force: bool
) -> Verdict:
    outcome, retention_ms = entered_outcome(result, status), duration_ms("retention", retention)
    who, why = audit.signature(who, why)
    return Verdict(who=who, why=why, force=force, outcome=outcome, retention_ms=retention_ms)
