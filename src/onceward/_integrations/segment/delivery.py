"""One request's calls, sorted into events and dead letters that commit together."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._core.events.batch import Batch, Timestamp
from onceward._core.events.dead_letters import SEGMENT, DeadLetter, keep_letters
from onceward._core.events.model import MAX_ID_LENGTH, MAX_NAME_LENGTH, Event
from onceward._core.events.partial import ingest_partly
from onceward._core.mechanism import check_text
from onceward._core.meter import Meter
from onceward._integrations.segment.calls import Unreadable
from onceward._store.contract import Mode, Transaction
from onceward._store.store import Command


class Receipt(msgspec.Struct, frozen=True):
    accepted: int
    duplicates: int
    conflicts: int
    #: Calls other than track.
    skipped: int
    dead_letters: int
    #: What Segment itself answers.
    success: bool = True


class Delivery:
    def __init__(self, org: str, calls: list[Any], customer_field: str, implied_type: str) -> None:
        """A call that states no type has `implied_type`."""
        self.org = org
        self.size = len(calls)
        self.skipped = 0
        self.letters: list[DeadLetter] = []
        #: The call behind each event of the batch.
        self.calls: list[Any] = []
        self._customer_field = customer_field
        received_at = msgspec.to_builtins(datetime.now(UTC))
        events = []
        for call in calls:
            kind = _field(call, "type") or implied_type
            if isinstance(kind, str) and kind.lower() != "track":
                self.skipped += 1
                continue
            try:
                customer = partial(text_at, call, customer_field, MAX_NAME_LENGTH)
                events.append(event_of(call, customer, received_at))
                self.calls.append(call)
            except InvalidInput as fault:
                self.letters.append(self.letter(call, str(fault)))
        self.batch = Batch(events)

    def note(self, meter: Meter, receipt: Receipt) -> None:
        """Count it, once it has committed."""
        meter.count(self.org, "events", "new", receipt.accepted)
        meter.count(self.org, "events", "duplicate", receipt.duplicates)
        meter.count(self.org, "events", "conflict", receipt.conflicts)
        meter.count(self.org, "events", "refused", receipt.dead_letters)
        meter.count(self.org, "events", "skipped", receipt.skipped)

    def letter(self, call: Any, reason: str) -> DeadLetter:
        id = _text_if_any(call, "messageId", MAX_ID_LENGTH) or ""
        body = call.text if isinstance(call, Unreadable) else jsontext.encode(call).decode()
        customer = _text_if_any(call, self._customer_field, MAX_NAME_LENGTH)
        return DeadLetter(id, SEGMENT, reason, body, customer_id=customer)


def event_of(call: Any, customer: Callable[[], str], received_at: str) -> Event:
    if isinstance(call, Unreadable):
        raise InvalidInput(call.reason)
    if not isinstance(call, dict):
        raise InvalidInput("The call is not a JSON object.")
    timestamp = call.get("timestamp") or call.get("originalTimestamp") or received_at
    try:
        msgspec.convert(timestamp, Timestamp)
    except msgspec.ValidationError:
        raise InvalidInput(
            "timestamp must be an RFC 3339 time with a zone, such as 2027-01-31T09:30:00Z."
        ) from None
    properties = call.get("properties") or None  # PHP writes an empty object as [].
    if not isinstance(properties, dict | None):
        raise InvalidInput("properties must be a JSON object.")
    return Event(
        text_at(call, "messageId", MAX_ID_LENGTH),
        customer(),
        text_at(call, "event", MAX_NAME_LENGTH),
        timestamp,
        properties,
    )


def _deliver(tx: Transaction, deliveries: list[Delivery]) -> list[Receipt]:
    results = ingest_partly(tx, [(delivery.org, delivery.batch) for delivery in deliveries])
    receipts = []
    letters = []
    for delivery, result in zip(deliveries, results, strict=True):
        late = [
            delivery.letter(delivery.calls[index], cause) for index, cause in result.refused.items()
        ]
        own = delivery.letters + late
        letters += [(delivery.org, letter) for letter in own]
        receipts.append(
            Receipt(
                result.accepted, result.duplicates, result.conflicts, delivery.skipped, len(own)
            )
        )
    keep_letters(tx, letters)
    return receipts


DELIVER = Command(_deliver, Mode.GROUP)


def _field(call: Any, path: str) -> Any:
    value = call.fields if isinstance(call, Unreadable) else call
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def text_at(call: Any, path: str, max_length: int) -> str:
    if (value := _field(call, path)) is None:
        raise InvalidInput(f"The call has no {path}.")
    # Segment's libraries let an id be a number.
    return check_text(path, str(value) if type(value) is int else value, max_length)


def _text_if_any(call: Any, path: str, max_length: int) -> str | None:
    try:
        return text_at(call, path, max_length)
    except InvalidInput:
        return None
