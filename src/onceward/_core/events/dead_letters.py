"""Dead letters: what could not become an event, or be passed on, and has no sender to tell.

A Segment call's letter is settled once an event has its id. Ingest does not pay to look for that,
so readers leave such letters out, and a sweep deletes them.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from itertools import groupby

import msgspec

from onceward._base.errors import InvalidInput
from onceward._base.fingerprint import digest
from onceward._base.times import from_ms
from onceward._core import audit
from onceward._core.mechanism import Page
from onceward._store.contract import Transaction
from onceward._store.tables.dead_letters import LetterHead, LetterRow

SEGMENT = "segment"
PAST_EVERY_NUMBER = 2**63 - 1

_HEADS_A_PAGE = 200
#: So that an entry in the record of changes stays small.
_NUMBERS_RECORDED = 50


class DeadLetter(msgspec.Struct, omit_defaults=True):
    """A Segment call that could not become an event, or an event that a receiver refused."""

    #: The transaction id, or "" if there was no usable one.
    id: str
    #: "segment", or the consumer whose destination refused the event.
    source: str
    #: Why it was last refused.
    reason: str
    #: The call or the event, as JSON text.
    body: str
    #: Names the letter. It rises with time, and never changes.
    number: int = 0
    #: When it was first refused.
    kept_at: datetime | None = None
    #: The customer that a Segment call named, if it named one.
    customer_id: str | None = None
    #: Whether it has been replayed, and waits for its forwarder to send it.
    resending: bool = False


_decode = msgspec.json.Decoder(DeadLetter).decode


def identity_of(source: str, id: str, body: str = "") -> bytes:
    return digest(source, id, "" if id else body)


def keep_letters(tx: Transaction, letters: Iterable[tuple[str, DeadLetter]]) -> None:
    """Store each letter for its org. One that is refused anew keeps its number."""
    rows: dict[tuple[str, bytes], LetterRow] = {}
    for org, letter in letters:
        identity = identity_of(letter.source, letter.id, letter.body)
        kept = msgspec.structs.replace(letter, number=0, kept_at=None, resending=False)
        row = LetterRow(org, identity, letter.id.encode(), msgspec.json.encode(kept))
        rows.setdefault((org, identity), row)
    tx.dead_letters.add(list(rows.values()), tx.now)


def letter_of(number: int, kept_at: int, document: bytes) -> DeadLetter:
    return msgspec.structs.replace(_decode(document), number=number, kept_at=from_ms(kept_at))


def letter_numbered(tx: Transaction, org: str, number: int) -> DeadLetter | None:
    before = min(check_number(number) + 1, PAST_EVERY_NUMBER)
    rows = tx.dead_letters.newest(org, None, before, 1)
    if not rows or rows[0][0] != number:
        return None
    letter = letter_of(*rows[0])
    letter.resending = bool(tx.dead_letters.resending(org, number, number))
    return letter


def page_of_letters(
    tx: Transaction, org: str, id: str | None, source: str | None, before: int, limit: int
) -> Page[DeadLetter]:
    table, wanted = tx.dead_letters, None if id is None else id.encode()
    letters: list[DeadLetter] = []
    while not letters and (rows := table.newest(org, wanted, before, limit)):
        before = rows[-1][0]
        found = [letter_of(*row) for row in rows]
        settled = _stored(tx, org, {letter.id for letter in found if letter.source == SEGMENT})
        resending = table.resending(org, before, rows[0][0])
        for letter in found:
            letter.resending = letter.number in resending
            is_settled = letter.source == SEGMENT and letter.id in settled
            if source in (None, letter.source) and not is_settled:
                letters.append(letter)
    return Page(letters, str(before) if table.newest(org, wanted, before, 1) else None)


def count_letters(tx: Transaction, org: str, at_most: int) -> int:
    count, after = 0, (org, 0)
    while count < at_most and (
        heads := [head for head in tx.dead_letters.heads(after, _HEADS_A_PAGE) if head.org == org]
    ):
        count += len(heads) - len(_settled(tx, org, heads))
        after = org, heads[-1].number
    return min(count, at_most)


def find_settled(
    tx: Transaction, after: tuple[str, int]
) -> tuple[dict[str, list[int]], tuple[str, int]]:
    """The settled ones among some letters, by org, and where to look next time."""
    heads = tx.dead_letters.heads(after, _HEADS_A_PAGE)
    settled = {org: _settled(tx, org, own) for org, own in groupby(heads, lambda head: head.org)}
    following = heads[-1][:2] if len(heads) == _HEADS_A_PAGE else ("", 0)
    return {org: numbers for org, numbers in settled.items() if numbers}, following


def record_change(
    tx: Transaction, org: str, action: str, numbers: Collection[int], who: str | None, why: str
) -> None:
    ordered = sorted(numbers)
    subject = f"dead letter {ordered[0]}" if len(ordered) == 1 else f"{len(ordered):,} dead letters"
    listed = ", ".join(map(str, ordered[:_NUMBERS_RECORDED]))
    if len(ordered) > _NUMBERS_RECORDED:
        listed += f" and more, up to {ordered[-1]}"
    audit.record(tx, org, action, subject, who, why, count=str(len(ordered)), numbers=listed)


def check_number(number: int) -> int:
    if not isinstance(number, int) or not 0 <= number <= PAST_EVERY_NUMBER:
        raise InvalidInput(f"{number!r:.60} is not the number of a dead letter.")
    return number


def _settled(tx: Transaction, org: str, heads: Iterable[LetterHead]) -> list[int]:
    numbers = {
        id: head.number
        for head in heads
        if (id := head.transaction_id.decode()) and head.identity == identity_of(SEGMENT, id)
    }
    return [numbers[id] for id in _stored(tx, org, numbers)]


def _stored(tx: Transaction, org: str, ids: Collection[str]) -> set[str]:
    return set().union(*tx.events.locate(org, ids).values()) if ids else set()
