"""Keys as an operator sees them: find one by its text, then record its result or release it."""

import logging
import secrets
from datetime import datetime
from typing import get_args

from msgspec import Struct

from onceward import audit, jsontext
from onceward.errors import Conflict, InvalidInput, NotFound, TooLarge
from onceward.keys.outcome import MAX_RESULT_BYTES, Outcome, decode_outcome, encode_outcome
from onceward.keys.request import MAX_KEY_LENGTH, decode_label, id_prefix
from onceward.mechanism import MAX_PAGE, Mechanism, check_limit, check_text, reads
from onceward.store.contract import Transaction
from onceward.store.tables.keys import Claim, Completion, KeyFilter, KeyRow, Lease
from onceward.times import DAY_MS, Duration, duration_ms, from_ms
from onceward.waiting import operation

log = logging.getLogger(__name__)

STATES: tuple[KeyFilter, ...] = get_args(KeyFilter)
#: The store does not know how long an unfinished key was meant to be kept. Too short a guess
#: would let a late retry run again, and keys settled by hand are few.
RESOLVED_RETENTION_SECONDS = 365 * DAY_MS // 1000
#: A store without transactions holds the key this long between the takeover and the change.
_SETTLING_LEASE_MS = 30_000
_NO_CONTENT = (204, 205, 304)
_RISKS = {
    "running": "is still running, and may yet take effect. Wait for it to end",
    "done": "is done, and its retries get the recorded result. Leave it",
}


class Key(Struct):
    key: str
    #: Whose key it is: "function:NAME", "caller:ID", "credentials" or "server".
    scope: str
    #: "failed" is done, with an error as its outcome.
    state: KeyFilter
    started_at: datetime
    finished_at: datetime | None
    expires_at: datetime | None
    #: Changes with the state. Pass it as `if_version` to settle only what you have looked at.
    version: str
    #: What a retry gets. Lists leave it out.
    outcome: Outcome | None = None

    @property
    def needs_force(self) -> bool:
        return self.state in _RISKS

    @property
    def over_http(self) -> bool:
        return self.scope.partition(":")[0] != "function"


class Keys(Mechanism):
    @reads
    def find(self, tx: Transaction, key: str, limit: int = 100) -> list[Key]:
        """The keys with this text, one for each scope that has used it. Unknown ones come first."""
        rows = self._rows(tx, key)[: check_limit(limit)]
        return [_with_outcome(tx, row) for row in rows]

    @reads
    def get(self, tx: Transaction, key: str, *, scope: str | None = None) -> Key:
        """The one key with this text. If several scopes have it, `scope` must choose."""
        return _with_outcome(tx, self._row(tx, key, scope))

    @reads
    def count(self, tx: Transaction, state: KeyFilter) -> int:
        return tx.keys.count(self.org, _check_state(state))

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
        if_version: str | None = None,
        force: bool = False,
        retention: Duration = RESOLVED_RETENTION_SECONDS,
    ) -> audit.Change:
        """The work took effect: give `result`, as JSON, to every retry from now on."""
        recorded = _outcome(result, status), duration_ms("retention", retention)
        return await self._settle(key, scope, if_version, force, who, why, recorded)

    @operation
    async def release(
        self,
        key: str,
        *,
        why: str,
        who: str | None = None,
        scope: str | None = None,
        if_version: str | None = None,
        force: bool = False,
    ) -> audit.Change:
        """The work had no effect: forget the key, so that the next retry runs."""
        return await self._settle(key, scope, if_version, force, who, why, None)

    async def _settle(
        self,
        text: str,
        scope: str | None,
        if_version: str | None,
        force: bool,
        who: str | None,
        why: str,
        recorded: tuple[Outcome, int] | None,
    ) -> audit.Change:
        who, why = audit.signature(who, why)
        action = "key.resolve" if recorded else "key.release"

        def settle(tx: Transaction) -> audit.Change:
            row = self._row(tx, text, scope)
            key = _key(row)
            _check_settleable(key, if_version, force, recorded[0] if recorded else None)
            owner = self._take_over(tx, row, key.state)
            # Recorded first, so that a store without transactions has no change off the record.
            # The takeover has reset the key's start, so that is kept here.
            details = {"scope": key.scope, "was": key.state, "started": key.started_at.isoformat()}
            change = audit.record(tx, self.org, action, text, who, why, **details)
            if recorded:
                outcome, retention_ms = recorded
                stored = encode_outcome(outcome)
                [held] = tx.keys.finish(
                    [Completion(row.id, owner, stored, outcome.failed, retention_ms)]
                )
            else:
                held = tx.keys.release(row.id, owner)
            if not held:
                raise _changed()
            return change

        change = await self._store.write(settle)
        log.info("%s by %r in the org %s", action, who, self.org)
        return change

    def _take_over(self, tx: Transaction, row: KeyRow, state: KeyFilter) -> int:
        """Become the owner, if the key is still as it was read. A paused owner is fenced off."""
        if state == "running":
            tx.keys.renew([Lease(row.id, row.owner, 0)])
        finished = row.finished_at is not None
        claim = Claim(
            row.id,
            self.org,
            row.label,
            row.fingerprint,
            row.credentials,
            owner=secrets.randbits(62) + 1,
            lease_ms=_SETTLING_LEASE_MS,
            replaces_lapsed=None if finished else row.owner,
            replaces_done=row.owner if finished else None,
            details=row.details,
        )
        if tx.keys.claim([claim])[0] is not True:
            raise _changed()
        return claim.owner

    def _rows(self, tx: Transaction, key: str) -> list[KeyRow]:
        prefix = id_prefix(self.org, check_text("key", key, MAX_KEY_LENGTH))
        rows = tx.keys.find(self.org, prefix, MAX_PAGE)
        ours = (row for row in rows if decode_label(row.label)[2] == key)
        return sorted(ours, key=lambda row: (not row.lapsed, -row.started_at, row.label))

    def _row(self, tx: Transaction, key: str, scope: str | None) -> KeyRow:
        rows = {_key(row).scope: row for row in self._rows(tx, key)}
        if scope is None and len(rows) == 1:
            return rows.popitem()[1]
        if scope in rows:
            return rows[scope]
        if not rows:
            raise NotFound(
                f"The org {self.org} has no key {key!r}. Keys are case-sensitive, and one that "
                "was released or has expired is gone."
            )
        scopes = ", ".join(map(repr, list(rows)[:10])) + (" and more" if len(rows) > 10 else "")
        if scope is None:
            raise InvalidInput(f"The key {key!r} is in several scopes. Name a scope: {scopes}.")
        raise NotFound(f"The key {key!r} is not in the scope {scope!r:.300}. It is in {scopes}.")

    @reads
    def list(self, tx: Transaction, state: KeyFilter | None = None, limit: int = 100) -> list[Key]:
        """The newest keys in a state. With none given: unknown, then running, then done."""
        check_limit(limit)
        states: tuple[KeyFilter, ...] = ("unknown", "running", "done")
        rows: dict[bytes, KeyRow] = {}  # A key may move on between two reads.
        for each in states if state is None else (_check_state(state),):
            if len(rows) < limit:
                rows |= {row.id: row for row in tx.keys.browse(self.org, each, limit - len(rows))}
        return [_key(row) for row in rows.values()]


def _key(row: KeyRow) -> Key:
    kind, name, text = decode_label(row.label)
    state: KeyFilter
    if row.finished_at is None:
        state = "unknown" if row.lapsed else "running"
    else:
        state = "failed" if row.failed else "done"
    return Key(
        text,
        f"{kind}:{name}" if name else kind,
        state,
        from_ms(row.started_at),
        None if row.finished_at is None else from_ms(row.finished_at),
        None if row.expires_at is None else from_ms(row.expires_at),
        version=f"{state}-{row.owner:x}",
    )


def _with_outcome(tx: Transaction, row: KeyRow) -> Key:
    key = _key(row)
    record = tx.keys.get(row.id) if key.finished_at else None
    if record and record.outcome and record.owner == row.owner:
        key.outcome = decode_outcome(record.outcome)
    return key


def _outcome(result: object, status: int) -> Outcome:
    if not isinstance(status, int) or not 200 <= status <= 599:
        raise InvalidInput(f"status must be from 200 to 599, not {status!r}.")
    if status in _NO_CONTENT:
        if result is not None:
            raise InvalidInput(f"A {status} reply has no body. Give null as the result.")
        return Outcome(status, [], b"")
    body = jsontext.dump(result)
    if len(body) > MAX_RESULT_BYTES:
        raise TooLarge(f"A result may have {MAX_RESULT_BYTES:,} bytes, not {len(body):,}.")
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status >= 500 or status in (408, 409, 429):  # Clients retry these, and would gain nothing.
        headers.append((b"x-should-retry", b"false"))
    return Outcome(status, headers, body)


def _check_settleable(
    key: Key, if_version: str | None, force: bool, outcome: Outcome | None
) -> None:
    if if_version is not None and if_version != key.version:
        raise _changed()
    if key.needs_force and not force:
        raise Conflict(f"The key {key.key!r} {_RISKS[key.state]}, or force the change (--force).")
    if outcome and outcome.status != 200 and not key.over_http:
        raise InvalidInput("This key belongs to a function, whose result has no status but 200.")


def _check_state(state: KeyFilter) -> KeyFilter:
    if state not in STATES:
        raise InvalidInput(f"state is one of {', '.join(STATES)}, not {state!r:.40}.")
    return state


def _changed() -> Conflict:
    return Conflict("The key has changed since you looked at it, so it was left alone. Look again.")
