"""A consumer that cannot go on says why, so that an operator sees it and can move it along."""

import re
from datetime import datetime

import msgspec

from onceward._base import jsontext
from onceward._core.events.dead_letters import DeadLetter
from onceward._core.events.model import Event, FeedEvent, Stall
from onceward._store.cipher import place_of
from onceward._store.contract import Transaction

_STRICT_TIME = re.compile(r".{10}T[0-9:.]+(Z|[+-][0-9]{2}:[0-9]{2})")
_ERASED = "An erasure has removed the receiver's answer."
_decode = msgspec.json.Decoder(Stall).decode


def stalls_of(tx: Transaction, org: str) -> dict[str, Stall]:
    return {
        name: _decode(tx.cipher.decrypt(stall, place_of("consumers", org, name)))
        for name, stall in tx.consumers.stalls(org)
    }


def note_stall(tx: Transaction, org: str, consumer: str, cursor: str, stall: Stall) -> None:
    """Unless the consumer has left that cursor. A stall that goes on keeps its first time."""
    if str(tx.consumers.lock(org, consumer)) == cursor:
        if earlier := stalls_of(tx, org).get(consumer):
            stall = msgspec.structs.replace(stall, since=earlier.since)
        # The receiver's answer may quote the event.
        hidden = tx.cipher.encrypt(msgspec.json.encode(stall), place_of("consumers", org, consumer))
        tx.consumers.stall(org, consumer, hidden)


def erase_answers(tx: Transaction, org: str) -> None:
    """Any answer may quote an erased event. A forwarder that is still stuck notes its next one."""
    for consumer in stalls_of(tx, org):
        cursor = str(tx.consumers.lock(org, consumer))
        if stall := stalls_of(tx, org).get(consumer):  # It may have moved before we had the lock.
            note_stall(tx, org, consumer, cursor, msgspec.structs.replace(stall, reason=_ERASED))


def as_sent(event: FeedEvent) -> Event:
    """We also take a space for the T and an offset with no colon. A receiver may not."""
    timestamp = event.timestamp
    if not _STRICT_TIME.fullmatch(timestamp):
        timestamp = msgspec.convert(timestamp, datetime).isoformat()
    return Event(
        event.transaction_id, event.customer_id, event.event_type, timestamp, event.properties
    )


def letter_for(event: FeedEvent, consumer: str, reason: str) -> DeadLetter:
    body = jsontext.encode(as_sent(event)).decode()
    return DeadLetter(event.transaction_id, consumer, reason, body)
