"""Keys and their steps, as an operator sees them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from onceward._base.times import from_ms
from onceward._core.keys.details import decode_details, notes_of
from onceward._core.keys.journal import place_of, read_steps
from onceward._core.keys.outcome import RELEASED, Outcome, decode_outcome
from onceward._core.keys.request import decode_label
from onceward._core.keys.warnings import operation_of
from onceward._store.contract import Transaction
from onceward._store.tables.keys import KeyFilter, KeyRow

KeyState = Literal["running", "unknown", "done", "failed", "released"]
#: Of a long run of steps, only the last show their outcomes.
_MOST_OUTCOMES = 100


class KeyStep(Struct):
    """One step of a key's work."""

    #: Its name, and from its second call on the number of the call: "mail", "mail#2".
    name: str
    state: KeyState
    started_at: datetime
    finished_at: datetime | None
    #: Why it stopped, where that is known.
    cause: str | None
    #: What it gives when the work resumes.
    outcome: Outcome | None = None

    @property
    def needs_force(self) -> bool:
        """Whether settling it could undo or repeat work that has not failed."""
        return self.state in ("running", "done")


class Key(Struct):
    """An idempotency key, and what is known of its work."""

    key: str
    #: Whose key it is: "function:NAME", "caller:ID", "job:REPOSITORY", "credentials" or "server".
    scope: str
    #: "failed" is finished, with an error as its outcome. "released" keeps steps for a retry.
    state: KeyState
    #: When the first attempt began.
    started_at: datetime
    finished_at: datetime | None
    expires_at: datetime | None
    #: Changes with the state. Pass it as `if_version` to settle only what you have looked at.
    version: str
    #: The function's name, or the request's method and path.
    operation: str | None = None
    #: The named caller of the request, or of the request that a function ran in.
    caller: str | None = None
    #: The host and process id of the latest attempt.
    process: str | None = None
    #: The request id that came in its headers, or the trace id.
    request_id: str | None = None
    #: Why it stopped, where that is known.
    cause: str | None = None
    #: What the application gave `current().note()`.
    notes: dict[str, str] = {}
    #: The reply that the first client got before the work stopped.
    reply: Outcome | None = None
    #: What a retry gets. Lists leave it out.
    outcome: Outcome | None = None
    #: In the order of their calls. Lists leave them out.
    steps: list[KeyStep] = []

    @property
    def needs_force(self) -> bool:
        """Whether settling it could undo or repeat work that has not failed."""
        return self.state in ("running", "done")

    @property
    def over_http(self) -> bool:
        """Whether its outcome is a reply, with a status of its own."""
        return self.scope.partition(":")[0] not in ("function", "job")


def state_of(row: KeyRow) -> KeyFilter:
    if row.finished_at is None:
        return "unknown" if row.lapsed else "running"
    return "failed" if row.failed else "done"


def key_of(row: KeyRow) -> Key:
    kind, name, text = decode_label(row.label)
    details = decode_details(row.details)
    state: KeyState = state_of(row)
    if state == "done" and details.awaits_retry:
        state = "released"
    return Key(
        text,
        f"{kind}:{name}" if name else kind,
        state,
        from_ms(details.first_started_at or row.started_at),
        None if row.finished_at is None else from_ms(row.finished_at),
        None if row.expires_at is None or state == "released" else from_ms(row.expires_at),
        version=f"{state}-{row.owner:x}",
        operation=operation_of(row.label, details),
        caller=name if kind == "caller" else details.caller,
        process=details.process,
        request_id=details.request_id,
        cause=None if state == "running" else details.cause,
        notes=notes_of(details),
        reply=details.reply if row.finished_at is None else None,
    )


def whole_key(tx: Transaction, org: str, row: KeyRow) -> Key:
    key = key_of(row)
    key.outcome = _outcome(tx, row)
    steps = step_rows(tx, org, row.id)
    key.steps = [step_of(each) for each in steps]
    for step, each in zip(key.steps[-_MOST_OUTCOMES:], steps[-_MOST_OUTCOMES:], strict=True):
        step.outcome = _outcome(tx, each)
    for each in steps:  # A step in a transaction has committed its notes with itself.
        key.notes |= notes_of(decode_details(each.details))
    return key


def step_rows(tx: Transaction, org: str, work_id: bytes) -> list[KeyRow]:
    rows = read_steps(tx, org, work_id)
    return sorted(rows, key=lambda row: (decode_details(row.details).order, row.started_at))


def step_of(row: KeyRow) -> KeyStep:
    details = decode_details(row.details)
    return KeyStep(
        str(place_of(row)),
        state_of(row),
        from_ms(details.first_started_at or row.started_at),
        None if row.finished_at is None else from_ms(row.finished_at),
        details.cause,
    )


def _outcome(tx: Transaction, row: KeyRow) -> Outcome | None:
    record = None if row.finished_at is None else tx.keys.get(row.id)
    if not (record and record.outcome and record.owner == row.owner):
        return None
    outcome = decode_outcome(record.outcome)
    return None if outcome == RELEASED else outcome
