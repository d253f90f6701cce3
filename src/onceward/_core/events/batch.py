"""A batch of events, checked as far as it can be without the store."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Self

import msgspec

from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._base.times import to_ms
from onceward._core.events.model import Event

MAX_BATCH = 10_000

Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]


class _Sent(Event, forbid_unknown_fields=True, gc=False):
    """Another field may be a quantity. Dropping it would use up the id on an event without it."""


class _ReadBack(_Sent, gc=False):
    """With the fields that the feed, a search or an export add to an event."""

    id: Any = None
    cursor: Any = None
    accepted_at: Any = None
    voided_at: Any = None
    processed_at: Any = None
    is_duplicate: Any = None
    matched_customer: Any = None
    matched_customer_id: Any = None


_sent = jsontext.Reader(list[_Sent])
_read_back = jsontext.Reader(list[_ReadBack])
_Timestamps = list[Timestamp]


class Batch:
    __slots__ = ("earliest", "events", "firsts", "latest", "times")

    def __init__(self, events: list[Event]) -> None:
        """The events' fields must have been checked, as a `jsontext.Reader` does."""
        if len(events) > MAX_BATCH:
            raise InvalidInput(
                f"A batch may hold {MAX_BATCH:,} events, not {len(events):,}. Split it."
            )
        self.events = events
        self.times = _times_of(events)
        self.earliest = to_ms(min(self.times)) if events else 0
        self.latest = to_ms(max(self.times)) if events else 0
        #: The first event with each id, in order.
        self.firsts = {event.transaction_id: event for event in events}
        if len(self.firsts) < len(events):
            self.firsts.update({event.transaction_id: event for event in reversed(events)})

    def without(self, indexes: Collection[int]) -> "Batch":
        if not indexes:
            return self
        return Batch([event for index, event in enumerate(self.events) if index not in indexes])

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        return cls(_events_in(text))

    @classmethod
    def from_values(cls, events: Iterable[Event | Mapping[str, Any]]) -> Self:
        if isinstance(events, Mapping | Event | str | bytes):
            raise InvalidInput("Pass a list of events, even if there is only one.")
        return cls.from_json(jsontext.dump(list(events)))


def _events_in(text: bytes) -> list[Any]:
    with suppress(InvalidInput):
        return _sent.parse(text)
    try:
        events = _read_back.parse(text)
    except InvalidInput as fault:
        if "unknown field" in str(fault):
            raise InvalidInput(
                f"{fault} Nothing was stored: put the event's own values in `properties`."
            ) from None
        raise
    return [
        Event(one.transaction_id, one.customer_id, one.event_type, one.timestamp, one.properties)
        for one in events
    ]


def _times_of(events: list[Event]) -> list[datetime]:
    try:
        return msgspec.convert([event.timestamp for event in events], _Timestamps)
    except msgspec.ValidationError as error:
        place = str(error).rpartition(" - at ")[2].removesuffix("`")
        raise InvalidInput(
            "Expected an RFC 3339 time with a zone, such as 2027-01-31T09:30:00Z "
            f"- at {place}.timestamp`."
        ) from None
