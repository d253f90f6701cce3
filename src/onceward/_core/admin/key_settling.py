"""An operator's verdict on a key or on one of its steps, made in one transaction."""

import os

from msgspec import Struct

from onceward._base import jsontext
from onceward._base.errors import Conflict, InvalidInput, NotFound, TooLarge
from onceward._core import audit
from onceward._core.admin.key_records import Key, KeyStep, key_of, state_of, step_of, step_rows
from onceward._core.keys.details import Details, decode_details, encode_details
from onceward._core.keys.engine import new_owner
from onceward._core.keys.journal import steps_org, steps_prefix
from onceward._core.keys.outcome import MAX_RESULT_BYTES, RELEASED, Outcome, encode_outcome
from onceward._core.keys.outlines import check_fits
from onceward._core.keys.steps import FOR_GOOD_MS
from onceward._store.contract import Transaction
from onceward._store.tables.keys import Claim, Completion, KeyRow, Lease

#: A store without transactions holds the key this long between the takeover and the change.
_SETTLING_LEASE_MS = 30_000
_MOST_ENTERED_BYTES = 10_000
_NO_CONTENT = (204, 205, 304)
_RISKS = {
    "running": "is still running, and may yet take effect. Wait for it to end",
    "done": "is done, and its retries get the recorded result. Leave it",
}


class Verdict(Struct, kw_only=True):
    who: str
    why: str
    force: bool
    #: What retries get. With None, the work may run again.
    outcome: Outcome | None = None
    retention_ms: int = 0
    forgets_steps: bool = False


def entered_outcome(result: object, status: int) -> Outcome:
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


def check_verdict(row: KeyRow, verdict: Verdict) -> None:
    key = key_of(row)
    _check_force(key, f"The key {key.key!r}", verdict)
    if not key.over_http:
        _check_result(row, key.operation or "", verdict)


def settle_key(tx: Transaction, org: str, row: KeyRow, verdict: Verdict) -> audit.Change:
    check_verdict(row, verdict)
    steps = step_rows(tx, org, row.id)
    claim = _take_over(tx, org, row)
    # Recorded first, so that a store without transactions has no change off the record.
    change = _record(tx, org, row, verdict)
    if verdict.outcome:
        _finish(tx, claim, verdict.outcome, verdict.retention_ms, has_steps=bool(steps))
    elif not steps:
        _release(tx, claim)
    elif verdict.forgets_steps:
        _finish(tx, claim, RELEASED, 0, has_steps=True)
    else:
        # The failure that ended the work, and the steps around that one, are tried again.
        while steps and state_of(last := steps.pop()) != "done":
            if last.failed:
                _release(tx, _take_over(tx, steps_org(org), last))
        _await_retry(tx, claim)
    return change


def settle_step(
    tx: Transaction, org: str, row: KeyRow, name: str, verdict: Verdict
) -> audit.Change:
    """If the work may resume and nothing else is in its way, the next retry goes on."""
    key = key_of(row)
    _check_force(key, f"The key {key.key!r}", verdict)
    steps = step_rows(tx, org, row.id)
    step = _named_step(steps, name, verdict)
    details = decode_details(row.details)
    others = [each for each in steps if each is not step and each.finished_at is None]
    resumes = details.heals and all(decode_details(each.details).heals for each in others)
    claim = _take_over(tx, org, row) if resumes else None
    change = _record(tx, org, row, verdict, step=name, resumes="yes" if resumes else "no")
    held = _take_over(tx, steps_org(org), step)
    if verdict.outcome:
        kept_for_ms = max(row.expires_at - tx.now, 0) if row.expires_at else FOR_GOOD_MS
        _finish(tx, held, verdict.outcome, kept_for_ms)
    else:
        _release(tx, held)
    if claim:
        _await_retry(tx, claim)
    return change


def _named_step(steps: list[KeyRow], name: str, verdict: Verdict) -> KeyRow:
    """The step, if the verdict suits it."""
    named = {step_of(each).name: each for each in steps}
    if name not in named:
        known = ", ".join(map(repr, list(named)[:20])) or "none"
        raise NotFound(f"There is no step {name!r:.300}. The steps so far: {known}.")
    _check_force(step_of(named[name]), f"The step {name!r}", verdict)
    _check_result(named[name], name, verdict)
    return named[name]


def changed() -> Conflict:
    return Conflict("The key has changed since you looked at it, so it was left alone. Look again.")


def _check_force(subject: Key | KeyStep, name: str, verdict: Verdict) -> None:
    if subject.needs_force and not verdict.force:
        raise Conflict(f"{name} {_RISKS[subject.state]}, or force the change (--force).")


def _check_result(row: KeyRow, function: str, verdict: Verdict) -> None:
    if not (outcome := verdict.outcome):
        return
    if outcome.status != 200:
        raise InvalidInput("This key belongs to a function, whose result has no status but 200.")
    if (outline := decode_details(row.details).returns) and not verdict.force:
        check_fits(outcome.body or b"", outline, function)


def _record(tx: Transaction, org: str, row: KeyRow, verdict: Verdict, **more: str) -> audit.Change:
    key = key_of(row)
    was = {"was": key.state, "version": key.version, "started": key.started_at.isoformat()}
    details = {"scope": key.scope, **was, **more}
    if not (outcome := verdict.outcome):
        return audit.record(tx, org, "key.release", key.key, verdict.who, verdict.why, **details)
    shown = (outcome.body or b"")[:_MOST_ENTERED_BYTES]
    whose = encode_details(Details(caller=key.caller))
    copy = Claim(
        os.urandom(16), audit.entered_org(org), row.label, b"", b"", new_owner(), 0, details=whose
    )
    tx.keys.claim([copy])
    _finish(tx, copy, Outcome(200, [], shown), FOR_GOOD_MS)
    details |= {"status": str(outcome.status), "entered": copy.id.hex()}
    change = audit.record(tx, org, "key.resolve", key.key, verdict.who, verdict.why, **details)
    del change.details["entered"]
    change.details["result"] = shown.decode(errors="replace")
    return change


def _take_over(tx: Transaction, org: str, row: KeyRow) -> Claim:
    """Become the owner, if the key is still as it was read. A paused owner is fenced off."""
    if state_of(row) == "running":
        tx.keys.renew([Lease(row.id, row.owner, 0)])
    finished = row.finished_at is not None
    details = decode_details(row.details)
    details.first_started_at = details.first_started_at or row.started_at
    details.awaits_retry = False
    claim = Claim(
        row.id,
        org,
        row.label,
        row.fingerprint,
        row.credentials,
        owner=new_owner(),
        lease_ms=_SETTLING_LEASE_MS,
        replaces_lapsed=None if finished else row.owner,
        replaces_done=row.owner if finished else None,
        details=encode_details(details),
    )
    if tx.keys.claim([claim])[0] is not True:
        raise changed()
    return claim


def _await_retry(tx: Transaction, claim: Claim) -> None:
    """The key stays as a mark that there are steps. Those that are unfinished are forgotten."""
    details = decode_details(claim.details)
    details.awaits_retry = True
    _finish(tx, claim, RELEASED, FOR_GOOD_MS, has_steps=True, details=details)


def _finish(
    tx: Transaction,
    claim: Claim,
    outcome: Outcome,
    retention_ms: int,
    *,
    has_steps: bool = False,
    details: Details | None = None,
) -> None:
    details = details or decode_details(claim.details)
    details.had_steps, details.reply = has_steps, None
    done = Completion(
        claim.id,
        claim.owner,
        encode_outcome(outcome),
        outcome.failed,
        retention_ms,
        encode_details(details),
        steps_prefix(claim.id) if has_steps else None,
    )
    if not tx.keys.finish([done])[0]:
        raise changed()


def _release(tx: Transaction, claim: Claim) -> None:
    if not tx.keys.release(claim.id, claim.owner):
        raise changed()
