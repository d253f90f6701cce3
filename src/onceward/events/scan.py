"""Passes over many events, a page at a time, decoding only what is asked for."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time
from typing import Generic, Protocol, TypeVar

import msgspec

from onceward.customers import Customers
from onceward.errors import InvalidInput
from onceward.events.batch import Timestamp
from onceward.events.model import MAX_NAME_LENGTH
from onceward.events.window import MAX_AHEAD_MS, WINDOW_MS
from onceward.mechanism import check_text
from onceward.store.contract import Transaction
from onceward.store.tables.events import Chunk
from onceward.times import to_ms

#: A time with a zone, or a date, which stands for its start in UTC. Either may be ISO text.
Bound = datetime | date | str

#: Small enough that other readers hardly wait behind a page, and that memory stays flat.
_PAGE_BYTES = 1024 * 1024
_FIRST_PAGE_EVENTS = 256


class _Row(Protocol):
    @property
    def customer_id(self) -> str: ...
    @property
    def event_type(self) -> str: ...
    @property
    def timestamp(self) -> str | datetime: ...


Row = TypeVar("Row", bound=_Row)


class Selection:
    """Which events count: `since <= timestamp < until`, of one customer and of one type."""

    def __init__(
        self,
        since: Bound | None = None,
        until: Bound | None = None,
        customer: str | None = None,
        event_type: str | None = None,
    ) -> None:
        self.since = None if since is None else _moment("since", since)
        self.until = None if until is None else _moment("until", until)
        if self.since and self.until and self.since >= self.until:
            raise InvalidInput("since must be before until, which is itself left out of the range.")
        for name, text in (("customer", customer), ("event_type", event_type)):
            if text is not None:
                check_text(name, text, MAX_NAME_LENGTH)
        self.customer = customer
        self.event_type = event_type

    def may_be_in(self, chunk: Chunk) -> bool:
        """An event's timestamp was inside the window when its chunk was accepted."""
        too_early = self.since and chunk.accepted_at + MAX_AHEAD_MS < to_ms(self.since)
        too_late = self.until and chunk.accepted_at - WINDOW_MS > to_ms(self.until)
        return not (too_early or too_late)


class Scan(Generic[Row]):
    """The selected events among those that were in the feed when the scan began."""

    def __init__(
        self,
        tx: Transaction,
        customers: Customers,
        selection: Selection,
        decode: Callable[[bytes], list[Row]],
        newest: int | None = None,
    ) -> None:
        self._org = customers.org
        self._selection = selection
        self._decode = decode
        self._names = _names_of(tx, customers, selection.customer) if selection.customer else None
        self._page_events = _FIRST_PAGE_EVENTS
        self.end = tx.events.head(self._org)
        self.start = 0 if newest is None else max(0, self.end - newest)

    def page(self, tx: Transaction, after: int) -> tuple[list[Row], int]:
        """The rows of the page past a position, and the position at which it ends."""
        chunks = tx.events.read(self._org, after, self._page_events)
        chunks = [chunk for chunk in chunks if chunk.last_position <= self.end]
        if not chunks:
            return [], self.end
        end = chunks[-1].last_position
        fitting = _PAGE_BYTES * (end - after) // sum(len(chunk.events) for chunk in chunks)
        self._page_events = max(1, min(fitting, 2 * self._page_events))
        rows: list[Row] = []
        for chunk in filter(self._selection.may_be_in, chunks):
            rows += self._decode(chunk.events)[after - chunk.last_position :]
        return self._selected(rows), end

    def _selected(self, rows: list[Row]) -> list[Row]:
        if names := self._names:
            rows = [row for row in rows if row.customer_id in names]
        if event_type := self._selection.event_type:
            rows = [row for row in rows if row.event_type == event_type]
        if since := self._selection.since:
            rows = [row for row, at in zip(rows, _times(rows), strict=True) if at >= since]
        if until := self._selection.until:
            rows = [row for row, at in zip(rows, _times(rows), strict=True) if at < until]
        return rows


def _times(rows: Sequence[_Row]) -> list[datetime]:
    return msgspec.convert([row.timestamp for row in rows], list[datetime])


def _names_of(tx: Transaction, customers: Customers, name: str) -> set[str]:
    """Every value of `customer_id` that stands for the same customer as this one."""
    if owner := customers.match.within(tx, [name]).get(name):
        return {owner, *customers.get.within(tx, owner).ingest_aliases}
    return {name}


def _moment(name: str, bound: Bound) -> datetime:
    try:
        if isinstance(bound, str) and len(bound) == len("2027-01-31"):
            bound = msgspec.convert(bound, date)
        if type(bound) is date:
            return datetime.combine(bound, time(), UTC)
        moment: datetime = msgspec.convert(bound, Timestamp)
    except msgspec.ValidationError:
        raise InvalidInput(
            f"{name} must be a date, such as 2027-01-31, or a time with a zone, such as "
            f"2027-01-31T09:30:00Z, not {str(bound)!r:.60}."
        ) from None
    return moment
