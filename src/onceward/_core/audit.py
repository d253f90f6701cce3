"""The record of manual changes: who did what, when and why."""

import getpass
from datetime import datetime
from functools import partial

import msgspec
from msgspec import Struct

from onceward._base.errors import InvalidInput
from onceward._base.fingerprint import digest
from onceward._base.times import from_ms
from onceward._core.keys.outcome import decode_outcome
from onceward._core.mechanism import (
    Mechanism,
    Page,
    check_limit,
    check_text,
    page_of,
    position_of,
    reads,
)
from onceward._store.contract import Transaction

MAX_WHO_LENGTH = 256
MAX_WHY_LENGTH = 2000


class Change(Struct):
    """One thing that an operator did."""

    at: datetime
    #: Such as "key.release" or "job.cancel".
    action: str
    #: What a person would search for: a key's text, a job's id, a token's id.
    subject: str
    who: str
    why: str
    #: Whatever else explains it, such as the key's scope and its state before.
    details: dict[str, str]


_decode = msgspec.json.Decoder(Change).decode


def record(
    tx: Transaction,
    org: str,
    action: str,
    subject: str,
    who: str | None,
    why: str,
    **details: str,
) -> Change:
    """Note a change in the transaction that makes it. `who` defaults to this process's user."""
    change = Change(from_ms(tx.now), action, subject, *signature(who, why), details)
    tx.activity.record(org, digest(subject), msgspec.json.encode(change))
    return change


def entered_org(org: str) -> str:
    """Holds the results that operators entered. As keys, they are encrypted and can be erased."""
    return f"{org}/entered"


def _with_result(tx: Transaction, document: bytes) -> Change:
    change = _decode(document)
    if (id := change.details.pop("entered", None)) and (kept := tx.keys.get(bytes.fromhex(id))):
        body = decode_outcome(kept.outcome).body if kept.outcome else None
        change.details["result"] = "(erased)" if body is None else body.decode(errors="replace")
    return change


def signature(who: str | None, why: str) -> tuple[str, str]:
    """Who and why as they would be recorded, or `InvalidInput`."""
    if isinstance(why, str) and not why.strip():
        raise InvalidInput("Say why you make this change. The reason is kept with it.")
    who = _system_user() if who is None else who
    return check_text("who", who, MAX_WHO_LENGTH), check_text("why", why, MAX_WHY_LENGTH)


def _system_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        return "unnamed user"


class Changes(Mechanism):
    """The record of what operators have done."""

    @reads
    def list(
        self,
        tx: Transaction,
        subject: str | None = None,
        limit: int = 100,
        *,
        after: str | None = None,
    ) -> Page[Change]:
        """The org's manual changes, or those to one subject, newest first."""
        about = None if subject is None else digest(check_text("subject", subject, 1024))
        rows = tx.activity.changes(self.org, about, position_of(after), check_limit(limit) + 1)
        return page_of(rows, limit, partial(_with_result, tx))
