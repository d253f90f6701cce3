"""Dead letters: what could not become an event, or be passed on, and has no sender to tell."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from onceward._base.fingerprint import digest
from onceward._base.times import from_ms
from onceward._store.contract import Transaction
from onceward._store.tables.dead_letters import LetterRow


class DeadLetter(msgspec.Struct, omit_defaults=True):
    #: The transaction id, or "" if there was no usable one.
    id: str
    #: "segment", or the consumer whose destination refused the event.
    source: str
    reason: str
    #: The call or the event, as JSON text.
    body: str
    #: Rises with time, and names the letter for paging and deleting.
    number: int = 0
    kept_at: datetime | None = None
    #: The customer that a Segment call named, if it named one.
    customer_id: str | None = None


_decode = msgspec.json.Decoder(DeadLetter).decode


def keep_letters(tx: Transaction, letters: Iterable[tuple[str, DeadLetter]]) -> None:
    """Store each letter for its org, unless that org has it from an earlier try."""
    rows = [
        LetterRow(
            org,
            digest(letter.source, letter.id, "" if letter.id else letter.body),
            letter.id.encode(),
            msgspec.json.encode(letter),
        )
        for org, letter in letters
    ]
    tx.dead_letters.add(rows, tx.now)


def letter_of(number: int, kept_at: int, document: bytes) -> DeadLetter:
    return msgspec.structs.replace(_decode(document), number=number, kept_at=from_ms(kept_at))
