"""Answers a question about usage from the totals table, and from events where that cannot tell.

Events are read for three things only: a day of which the range covers a part, the day on which
`as_of` falls, and whatever has come since the table's mark.
"""

from collections.abc import Callable, Iterator
from functools import partial

from onceward._base.errors import EventsGone
from onceward._base.times import DAY_MS
from onceward._core.events.day_totals import ByType, DayTotals, decode_by_type, midnight_from
from onceward._core.events.ownership import names_of
from onceward._core.events.selection import Selection
from onceward._core.events.stored import (
    Span,
    Stored,
    day_of,
    decode_stored,
    may_hold,
    start_of,
    times_of,
    visit_chunks,
)
from onceward._core.events.totalling import catch_up_if_writable
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.events import PAGE_BYTES, Chunk
from onceward._store.tables.totals import WHOLE_ORG

#: Takes a name, a day and some of their events. It may be told of each name and day many times.
Visit = Callable[[str, int, ByType], None]

#: So few events past the mark are quicker to read than to add to the table.
_SLACK_EVENTS = 10_000
_NEVER = 2**62


class UsageQuery:
    def __init__(
        self, store: Store, org: str, selection: Selection, as_of: int | None, *, by_name: bool
    ) -> None:
        """Unless `by_name`, the events of a whole org may come under one name."""
        self._store = store
        self._org = org
        self._selection = selection
        self._as_of = as_of
        self._known_by = _NEVER if as_of is None else as_of
        self._merged = not by_name and selection.customer is None
        self._names: set[str] | None = None
        self._mark = 0
        #: The names and days whose rows went past the mark while we read, and how far.
        self._ahead: dict[tuple[str, int], int] = {}
        self._unsettled: list[Span] = []
        self._from_events = DayTotals()

    async def run(self, visit: Visit) -> None:
        await catch_up_if_writable(self._store, self._org, slack=_SLACK_EVENTS)
        for first, last in await self._store.read(self._plan):
            await self._store.read(partial(self._visit_rows, visit, first, last))
        head = await self._store.read(lambda tx: tx.events.head(self._org))
        spans = [*self._unsettled, (self._mark, head)]
        await visit_chunks(self._store, self._org, spans, self._add_chunk)
        if self._unsettled:
            await self._store.read(self._check_kept)
        for key, total in self._from_events:
            visit(key.name, key.day, total.by_type)

    def _plan(self, tx: Transaction) -> list[tuple[int, int]]:
        """The days to read together. All rows of one day are read at one moment."""
        selection, table = self._selection, tx.events.totals
        if selection.customer:
            self._names = names_of(tx, self._org, selection.customer, self._as_of)
        self._mark = table.mark(self._org).position
        names = self._names or [WHOLE_ORG]
        sizes = table.days(self._org, names, selection.first_day, selection.last_day)
        if self._names or self._merged:
            return list(_pages(sizes))
        return [(day, day) for day in sizes]

    def _visit_rows(self, visit: Visit, first: int, last: int, tx: Transaction) -> None:
        names = [WHOLE_ORG] if self._merged else self._names
        known_by, cut_days = self._known_by, self._selection.cut_days
        for _, key, after, through, document in tx.events.totals.rows(
            self._org, names, first, last
        ):
            name, day, known_at, voids = key
            if through > self._mark and not voids:
                self._ahead[name, day] = max(through, self._ahead.get((name, day), 0))
            if known_at <= known_by and day not in cut_days:
                visit(name, day, self._of_type(decode_by_type(document)))
            elif not voids and known_at - DAY_MS < known_by:
                self._unsettled.append((after, through))

    def _of_type(self, by_type: ByType) -> ByType:
        if (wanted := self._selection.event_type) is None:
            return by_type
        return {wanted: by_type[wanted]} if wanted in by_type else {}

    def _add_chunk(self, chunk: Chunk, voided: dict[int, int]) -> None:
        if chunk.accepted_at > self._known_by or (self._names and not may_hold(chunk, self._names)):
            return
        held, end = decode_stored(chunk.events), chunk.last_position
        events = self._selection.among(held, self._names)
        if not events:
            return
        first = end - len(held) + 1
        left_out = {
            event.transaction_id
            for at, event in enumerate(held if voided else (), first)
            if voided.get(at, _NEVER + 1) <= self._known_by
        }
        rows_counted = midnight_from(chunk.accepted_at) <= self._known_by

        def is_owed(event: Stored, day: int) -> bool:
            if day in self._selection.cut_days:  # No row of it has counted, not even for voids.
                return event.transaction_id not in left_out
            name = WHOLE_ORG if self._merged else event.customer_id
            return not rows_counted or end > self._ahead.get((name, day), self._mark)

        days = map(day_of, times_of([event.timestamp for event in events]))
        owed = [event for event, day in zip(events, days, strict=True) if is_owed(event, day)]
        self._from_events.add_events(owed, (0, 0), 0)

    def _check_kept(self, tx: Transaction) -> None:
        needed, start = min(self._unsettled)[0], start_of(tx, self._org)
        if needed < start:
            raise EventsGone(
                "Retention has deleted events of a day that since, until or as_of cuts in two. "
                "The totals of whole days are kept, so use dates, or midnight in UTC.",
                start - needed,
                str(start),
            )


def _pages(sizes: dict[int, int]) -> Iterator[tuple[int, int]]:
    first, total = None, 0
    for day, size in sizes.items():
        first, total = first or day, total + size
        if total >= PAGE_BYTES:
            yield first, day
            first, total = None, 0
    if first:
        yield first, max(sizes)
