"""Ingest of events older than the window, which may be stored with their ids forgotten."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from onceward._base.times import DAY_MS, from_ms
from onceward._base.waiting import operation
from onceward._core.events.batch import Batch
from onceward._core.events.conflicts import Comparison
from onceward._core.events.partial import PartialResult, count_partial, ingest_partly
from onceward._core.events.stored import (
    Span,
    day_of,
    decode_stored,
    joined,
    start_of,
    times_of,
    visit_chunks,
)
from onceward._core.events.totalling import catch_up
from onceward._core.events.window import WINDOW_MS
from onceward._core.mechanism import Mechanism
from onceward._core.meter import Meter
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.events import Chunk
from onceward._store.tables.totals import WHOLE_ORG

#: An older timestamp is a mistake, such as a zero or seconds read as milliseconds.
_MAX_AGE_MS = 30 * 365 * DAY_MS
_HALF = 32
_LOW_HALF = (1 << _HALF) - 1
_GONE = (
    "Retention has deleted this customer's events of that day, and they still count in its "
    "totals. This event may be one of them."
)


class Backfill(Mechanism):
    """An old event is a duplicate if the store holds one with its id, on its UTC day or the next
    on either side: a retry may have been stamped anew, or read in another time zone.

    Use one object for a whole import, and one batch at a time. It notes where the stored events of
    each day are, in 8 bytes for each. Those that come after it began are in the index of ids.
    """

    def __init__(self, org: str, store: Store, meter: Meter) -> None:
        super().__init__(org, store, meter)
        #: The feed's end when this began.
        self._end: int | None = None
        self._days_noted: set[int] = set()
        self._spans_noted: list[Span] = []
        self._chunk_ends: list[int] = []
        #: By day, in order: half of each id's hash, and then a place in `_chunk_ends`.
        self._entries: defaultdict[int, array[int]] = defaultdict(partial(array, "Q"))

    @operation
    async def ingest(self, batch: Batch) -> PartialResult:
        """Store the events that are new, of any age."""
        days = await self._old_days(batch)
        near = {other for day in set(days.values()) for other in _near(day)}
        await self._note(near - self._days_noted)
        comparisons, held, gone = await self._store.read(partial(self._look_up, batch, days))
        rest = batch.without(held | gone)

        def write(tx: Transaction) -> PartialResult:
            [result] = ingest_partly(tx, [(self.org, rest)], _MAX_AGE_MS)
            for comparison in comparisons:
                comparison.keep(tx, self.org)
            return result

        result = await self._store.write(write)
        places = [at for at in range(len(batch.events)) if at not in held and at not in gone]
        refused = {places[at]: cause for at, cause in result.refused.items()}
        result = replace(
            result,
            duplicates=result.duplicates + len(held),
            conflicts=result.conflicts + sum(len(each.conflicts) for each in comparisons),
            refused=refused | dict.fromkeys(gone, _GONE),
        )
        count_partial(self._meter, self.org, result)
        return result

    async def _old_days(self, batch: Batch) -> dict[int, int]:
        """The day of each event that the index of ids cannot vouch for, by its index."""
        now, head = await self._store.read(lambda tx: (tx.now, tx.events.head(self.org)))
        if self._end is None:
            await catch_up(self._store, self.org)
            self._end = head
        # A day's margin, since the clock moves on before the write.
        start, end = from_ms(now - _MAX_AGE_MS), from_ms(now - WINDOW_MS + DAY_MS)
        return {index: day_of(at) for index, at in enumerate(batch.times) if start <= at < end}

    async def _note(self, days: set[int]) -> None:
        def spans(tx: Transaction) -> list[Span]:
            rows = tx.events.totals.rows(self.org, [WHOLE_ORG], min(days), max(days))
            return [(row.after, row.through) for row in rows if row.key.day in days]

        def note(chunk: Chunk, voided: object) -> None:
            for id, day in _ids_and_days(chunk):
                self._entries[day].append(_half_hash(id) | len(self._chunk_ends))
            self._chunk_ends.append(chunk.last_position)

        if not days:
            return
        wanted = [(after, min(end, self._end or 0)) for after, end in await self._store.read(spans)]
        new = list(_outside(joined(wanted), self._spans_noted))
        await visit_chunks(self._store, self.org, new, note)
        self._spans_noted = joined(self._spans_noted + new)
        # All of a day's events are now noted, so no later pass adds to it.
        for day in days:
            self._entries[day] = array("Q", sorted(self._entries[day]))
        self._days_noted |= days

    def _look_up(
        self, batch: Batch, days: dict[int, int], tx: Transaction
    ) -> tuple[list[Comparison], set[int], set[int]]:
        """The indexes of the events that the store holds, and of those that it may have held."""
        suspects: defaultdict[int, set[tuple[str, int]]] = defaultdict(set)
        places: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for index, day in days.items():
            id = batch.events[index].transaction_id
            half = _half_hash(id)
            for near in _near(day):
                places[id, near].append(index)
                entries = self._entries[near]
                start = bisect_left(entries, half)
                for entry in entries[start : bisect_left(entries, half + _LOW_HALF, start)]:
                    suspects[self._chunk_ends[entry & _LOW_HALF]].add((id, near))
        comparisons, held = [], set[int]()
        for end, keys in sorted(suspects.items()):
            for chunk in tx.events.read(self.org, end - 1, 1)[:1]:
                found = keys.intersection(_ids_and_days(chunk))
                if indexes := sorted({index for key in found for index in places[key]} - held):
                    copies = [batch.events[index] for index in indexes]
                    comparisons.append(Comparison(copies))
                    comparisons[-1].compare(chunk, {copy.transaction_id for copy in copies})
                    held.update(indexes)
        return comparisons, held, self._perhaps_gone(tx, batch, days) - held

    def _perhaps_gone(self, tx: Transaction, batch: Batch, days: dict[int, int]) -> set[int]:
        if not days or not (start := start_of(tx, self.org)):
            return set()
        gone: set[tuple[str, int]] = set()
        names_by_day: defaultdict[int, set[str]] = defaultdict(set)
        for index, day in days.items():
            names_by_day[day].add(batch.events[index].customer_id)
        for day, names in names_by_day.items():
            if tx.events.totals.span(self.org, [WHOLE_ORG], day, day)[0] < start:
                rows = tx.events.totals.rows(self.org, names, day, day)
                gone.update((row.key.name, day) for row in rows if row.after < start)
        return {
            index for index, day in days.items() if (batch.events[index].customer_id, day) in gone
        }


def _ids_and_days(chunk: Chunk) -> list[tuple[str, int]]:
    events = decode_stored(chunk.events)
    moments = times_of([event.timestamp for event in events])
    return [(event.transaction_id, day_of(at)) for event, at in zip(events, moments, strict=True)]


def _near(day: int) -> range:
    return range(day - 1, day + 2)


def _half_hash(id: str) -> int:
    return (hash(id) & _LOW_HALF) << _HALF


def _outside(spans: list[Span], others: list[Span]) -> Iterator[Span]:
    """What the spans cover and the others do not. Both lists are in order."""
    for after, through in spans:
        for start, end in others:
            if start < through and end > after:
                yield after, max(after, start)
                after = min(end, through)
        yield after, through
