"""A batch of events, checked as far as it can be without the store."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Self

import msgspec

from onceward import jsontext
from onceward.errors import InvalidInput
from onceward.events.model import Event
from onceward.times import to_ms

MAX_BATCH = 10_000

Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]

_events = jsontext.Reader(list[Event])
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

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        return cls(_events.parse(text))

    @classmethod
    def from_values(cls, events: Iterable[Event | Mapping[str, Any]]) -> Self:
        if isinstance(events, Mapping | Event | str | bytes):
            raise InvalidInput("Pass a list of events, even if there is only one.")
        return cls(_events.convert(list(events)))


def _times_of(events: list[Event]) -> list[datetime]:
    try:
        return msgspec.convert([event.timestamp for event in events], _Timestamps)
    except msgspec.ValidationError as error:
        place = str(error).rpartition(" - at ")[2].removesuffix("`")
        raise InvalidInput(
            "Expected an RFC 3339 time with a zone, such as 2027-01-31T09:30:00Z "
            f"- at {place}.timestamp`."
        ) from None
