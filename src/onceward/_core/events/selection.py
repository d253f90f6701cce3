"""Which events a total or an export covers."""

from collections.abc import Collection
from datetime import UTC, date, datetime, time
from typing import Protocol, TypeVar

import msgspec

from onceward._base.errors import InvalidInput
from onceward._core.events.batch import Timestamp
from onceward._core.events.model import MAX_NAME_LENGTH
from onceward._core.events.stored import day_of, times_of
from onceward._core.mechanism import check_text

#: A time with a zone, or a date, which stands for its start in UTC. Either may be ISO text.
Bound = datetime | date | str


class _Row(Protocol):
    @property
    def customer_id(self) -> str: ...
    @property
    def event_type(self) -> str: ...
    @property
    def timestamp(self) -> str: ...


Row = TypeVar("Row", bound=_Row)


class Selection:
    """`since <= timestamp < until`, of one customer and of one type."""

    def __init__(
        self,
        since: Bound | None = None,
        until: Bound | None = None,
        customer: str | None = None,
        event_type: str | None = None,
    ) -> None:
        self.since = None if since is None else moment_of("since", since)
        self.until = None if until is None else moment_of("until", until)
        if self.since and self.until and self.since >= self.until:
            raise InvalidInput("since must be before until, which is itself left out of the range.")
        for name, text in (("customer", customer), ("event_type", event_type)):
            if text is not None:
                check_text(name, text, MAX_NAME_LENGTH)
        self.customer = customer
        self.event_type = event_type
        self.first_day = day_of(self.since) if self.since else 0
        self.last_day = (self.until or datetime.max).toordinal()
        if self.until and self.until.time() == time():
            self.last_day -= 1
        #: The days of which only a part is in the range.
        self.cut_days = {
            day_of(at) for at in (self.since, self.until) if at and at.time() != time()
        }

    def among(self, rows: list[Row], names: Collection[str] | None) -> list[Row]:
        """`names` are those of the customer, if there is one. Erased events are left out."""
        if names is None:
            rows = [row for row in rows if row.customer_id]
        else:
            rows = [row for row in rows if row.customer_id in names]
        if event_type := self.event_type:
            rows = [row for row in rows if row.event_type == event_type]
        if self.since or self.until:
            since, until = self.since or _EARLIEST, self.until or _LATEST
            moments = times_of([row.timestamp for row in rows])
            rows = [row for row, at in zip(rows, moments, strict=True) if since <= at < until]
        return rows


_EARLIEST, _LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


def moment_of(name: str, bound: Bound) -> datetime:
    """In UTC."""
    try:
        if isinstance(bound, str) and len(bound) == len("2027-01-31"):
            bound = msgspec.convert(bound, date)
        if type(bound) is date:
            return datetime.combine(bound, time(), UTC)
        moment: datetime = msgspec.convert(bound, Timestamp)
        return moment.astimezone(UTC)
    except (msgspec.ValidationError, OverflowError):
        raise InvalidInput(
            f"{name} must be a date, such as 2027-01-31, or a time with a zone, such as "
            f"2027-01-31T09:30:00Z, not {str(bound)!r:.60}."
        ) from None
