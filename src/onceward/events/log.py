"""An org's events: put them in, find them, and read them back in order."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Raw

from onceward import audit, jsontext
from onceward.customers import Customers
from onceward.errors import Conflict, EventsGone, InvalidInput, NotFound, TooLarge
from onceward.events.batch import MAX_BATCH, Batch
from onceward.events.dead_letters import DeadLetter, letter_of
from onceward.events.feed import Feed
from onceward.events.model import (
    MAX_ID_LENGTH,
    MAX_NAME_LENGTH,
    Consumer,
    Event,
    FeedEvent,
    FeedPage,
    IngestResult,
)
from onceward.events.scan import Bound, Row, Scan, Selection
from onceward.events.sifting import SIFT, Sifted
from onceward.events.totals import (
    DIMENSIONS,
    Tally,
    Unmatched,
    UnmatchedName,
    Usage,
    decode_counted,
)
from onceward.events.window import INGEST
from onceward.mechanism import (
    Mechanism,
    check_limit,
    check_text,
    check_texts,
    position_of,
    reads,
    writes,
)
from onceward.store.contract import Mode, Transaction
from onceward.store.store import Step
from onceward.store.tables.events import Chunk
from onceward.times import MINUTE_MS, Duration, duration_ms, from_ms
from onceward.waiting import operation, sleep

_Result = TypeVar("_Result", IngestResult, Sifted)

MAX_CONSUMER_LENGTH = 255
#: How many of the newest events `unmatched` looks at, unless it is told otherwise.
NEWEST = 20_000
#: The properties that one search may find.
MAX_FOUND_BYTES = 16 * 1024 * 1024

#: Another process may be the writer, and a pooler rules out LISTEN, so a waiting reader asks.
_POLL_SECONDS = 0.05
_PAST_EVERY_NUMBER = 2**63 - 1
#: A writer judges an event's age when it begins. Its id must not be swept before that writer ends.
_SWEEP_GRACE_MS = 5 * MINUTE_MS


class _UnparsedEvent(FeedEvent, gc=False):
    properties: Raw = None  # type: ignore[assignment]


_decode = jsontext.Reader(list[FeedEvent]).trusted
_decode_unparsed = jsontext.Reader(list[_UnparsedEvent]).trusted


def _heads(tx: Transaction, orgs: list[str]) -> list[int]:
    heads = {org: tx.events.head(org) for org in set(orgs)}
    return [heads[org] for org in orgs]


#: Readers who wait on one feed share a statement.
_HEAD = Step(_heads, Mode.READ)


class EventLog(Mechanism):
    @operation
    async def ingest(self, events: Iterable[Event | Mapping[str, Any]] | Batch) -> IngestResult:
        """Store the events whose ids are new. One bad event raises, and nothing is stored."""
        batch = events if isinstance(events, Batch) else Batch.from_values(events)
        return self.note(await self._store.submit(INGEST, (self.org, batch), len(batch.events)))

    @operation
    async def sift(self, batch: Batch) -> Sifted:
        """Like `ingest`, but events outside the window are left out and the others go in."""
        return self.note(await self._store.submit(SIFT, (self.org, batch), len(batch.events)))

    def note(self, result: _Result) -> _Result:
        """Count a batch that has committed."""
        self._meter.count(self.org, "events", "new", result.accepted)
        self._meter.count(self.org, "events", "duplicate", result.duplicates)
        if isinstance(result, Sifted):
            self._meter.count(self.org, "events", "refused", len(result.refused))
        return result

    @reads
    def search(
        self, tx: Transaction, transaction_ids: Sequence[str], *, raw: bool = False
    ) -> list[FeedEvent]:
        """The events with these ids, while the ids are remembered, in feed order.

        They may come to 16 MiB. With `raw`, properties stay JSON text, as in `read`.
        """
        ids = check_texts("transaction_ids", transaction_ids, MAX_ID_LENGTH, MAX_BATCH)
        found: list[Any] = []
        size = 0
        for chunk, ids_in_chunk in tx.events.chunks_of(self.org, ids):
            for event in _events_of(chunk, raw=True):
                if event.transaction_id not in ids_in_chunk:
                    continue
                found.append(event)
                if isinstance(text := found[-1].properties, Raw):
                    found[-1].properties = text.copy()  # A view would keep its whole chunk.
                    size += len(text)
            if size > MAX_FOUND_BYTES and len(found) > 1:
                raise TooLarge(
                    f"The events found come to over {MAX_FOUND_BYTES:,} bytes. Search for fewer."
                )
        if not raw:
            found = _decode(jsontext.encode(found))
        return self._matched(tx, found)

    @reads
    def read(
        self, tx: Transaction, after: str | None = None, limit: int = 1000, *, raw: bool = False
    ) -> FeedPage:
        """The next events of the feed, fewer if they are large. A cursor skips or repeats none.

        With `raw`, properties stay JSON text, as `msgspec.Raw`: far cheaper to pass on.
        """
        position = position_of(after) if after else self._start(tx)
        chunks = tx.events.read(self.org, position, check_limit(limit))
        if not chunks and (head := self._check_reached(tx, position)) > position:
            chunks = tx.events.read(self.org, position, limit)  # They may have come just now.
            if not chunks:
                raise _gone(position, head)
        events: list[FeedEvent] = []
        for chunk in chunks:
            held = _events_of(chunk, raw)
            if (start := chunk.last_position - len(held)) > position + len(events):
                if not events:
                    raise _gone(position, start)
                break
            events += held[position - chunk.last_position :]
        del events[limit:]
        return FeedPage(self._matched(tx, events), events[-1].cursor if events else str(position))

    @operation
    async def poll(
        self, after: str | None = None, limit: int = 1000, *, wait: Duration = 0, raw: bool = False
    ) -> FeedPage:
        """Like `read`, but if there is no event yet, wait that long for one."""
        deadline = time.monotonic() + duration_ms("wait", wait, at_least_ms=0) / 1000
        page = await self.read.aio(after, limit, raw=raw)
        while not page.events and (left := deadline - time.monotonic()) > 0:
            await sleep(min(left, _POLL_SECONDS))
            if await self._store.submit(_HEAD, self.org) > int(page.next):
                page = await self.read.aio(page.next, limit, raw=raw)
        return page

    def feed(
        self,
        after: str | None = None,
        *,
        consumer: str | None = None,
        follow: bool = False,
        page_size: int = 1000,
    ) -> Feed:
        """Iterate over the events past a cursor, or a consumer's. With `follow`, wait for more."""
        return Feed(self, after, consumer, follow, page_size)

    @operation
    async def cursor_of(self, consumer: str) -> str:
        """Where a consumer is. A new one starts at the oldest event, and holds retention."""
        name = _check_consumer(consumer)

        def enrol(tx: Transaction) -> int:
            tx.events.head(self.org, lock=True)
            position = tx.consumers.lock(self.org, name) or self._start(tx)
            tx.consumers.move(self.org, name, position, tx.now)
            return position

        position = await self._store.read(lambda tx: tx.consumers.position(self.org, name))
        return str(await self._store.write(enrol) if position is None else position)

    @writes
    def save_cursor(
        self, tx: Transaction, consumer: str, cursor: str, *, previous: str | None = None
    ) -> None:
        """Move a consumer. With `previous`, raise `Conflict` unless that is where it still is."""
        position = position_of(cursor)
        self._check_reached(tx, position)
        current = tx.consumers.lock(self.org, _check_consumer(consumer))
        if previous is not None and position_of(previous) != current:
            raise Conflict(
                f"The consumer {consumer!r} is at {current}, not at {previous}: something else has "
                "moved it. Run one reader for each name, and start this one again."
            )
        tx.consumers.move(self.org, consumer, position, tx.now)

    @reads
    def consumers(self, tx: Transaction) -> list[Consumer]:
        rows = tx.consumers.all(self.org)
        head = tx.events.head(self.org)
        return [Consumer(name, str(at), head - at, from_ms(moved)) for name, at, moved in rows]

    @writes
    def delete_consumer(
        self, tx: Transaction, consumer: str, *, why: str, who: str | None = None
    ) -> None:
        """Forget a consumer, so that a reader with its name starts from the beginning."""
        if not tx.consumers.delete(self.org, _check_consumer(consumer)):
            raise NotFound(f"No consumer is called {consumer!r}. List consumers to find it.")
        audit.record(tx, self.org, "consumer.delete", consumer, who, why)

    @operation
    async def usage(
        self,
        *,
        sum: str | None = None,
        by: Collection[str] = DIMENSIONS,
        since: Bound | None = None,
        until: Bound | None = None,
        customer: str | None = None,
        event_type: str | None = None,
    ) -> Usage:
        """Count events, and add up the property `sum` exactly, with aliases resolved."""
        tally = Tally(by, sum)
        await self._visit(Selection(since, until, customer, event_type), tally.decode, tally.add)
        return await self._store.read(
            lambda tx: tally.usage(tx.customers.owners(self.org, tally.names()))
        )

    @operation
    async def unmatched(self, *, newest: int | None = NEWEST, limit: int = 100) -> Unmatched:
        """The values of `customer_id` that match no customer. `newest=None` looks at all events."""
        check_limit(limit)
        if newest is not None and (not isinstance(newest, int) or newest < 1):
            raise InvalidInput(f"newest must be a number of events or None, not {newest!r}.")
        counts: Counter[str] = Counter()
        scan = await self._visit(
            Selection(),
            decode_counted,
            lambda rows: counts.update([row.customer_id for row in rows]),
            newest,
        )
        scanned = counts.total()
        for name in await self._customers.match.aio(counts.keys()):
            del counts[name]
        names = [UnmatchedName(*entry) for entry in counts.most_common(limit)]
        return Unmatched(names, scanned, counts.total(), complete=scan.start == 0)

    @reads
    def scan(
        self,
        tx: Transaction,
        selection: Selection,
        decode: Callable[[bytes], list[Any]],
        newest: int | None = None,
    ) -> Scan[Any]:
        """Begin a pass over many events, each decoded only as far as `decode` goes."""
        return Scan(tx, self._customers, selection, decode, newest)

    @reads
    def dead_letters(
        self, tx: Transaction, id: str | None = None, limit: int = 100, *, before: int | None = None
    ) -> list[DeadLetter]:
        """Newest first, fewer if large. `id` is a transaction id, `before` a letter's number."""
        wanted = None if id is None else check_text("id", id, MAX_NAME_LENGTH).encode()
        before = _PAST_EVERY_NUMBER if before is None else _check_number(before)
        rows = tx.dead_letters.newest(self.org, wanted, before, check_limit(limit))
        return [letter_of(*row) for row in rows]

    @writes
    def delete_dead_letters(
        self, tx: Transaction, numbers: Collection[int], *, why: str, who: str | None = None
    ) -> int:
        """Delete the letters with these numbers, and say how many there were."""
        if deleted := tx.dead_letters.delete(self.org, set(map(_check_number, numbers))):
            span = f"{min(numbers)} to {max(numbers)}"
            audit.record(tx, self.org, "dead_letters.delete", span, who, why, count=str(deleted))
        return deleted

    @writes
    def sweep_ids(self, tx: Transaction, max_chunks: int) -> int:
        """Forget expired ids of every org. Says how many chunks of events that covered."""
        return tx.events.sweep_ids(tx.now - _SWEEP_GRACE_MS, max_chunks)

    @writes
    def sweep_events(self, tx: Transaction, retention_ms: int, max_chunks: int) -> int:
        """Delete old events of every org, once their ids are forgotten."""
        return tx.events.sweep_events(tx.now - retention_ms, max_chunks)

    @property
    def _customers(self) -> Customers:
        return Customers(self.org, self._store, self._meter)

    async def _visit(
        self,
        selection: Selection,
        decode: Callable[[bytes], list[Row]],
        visit: Callable[[list[Row]], None],
        newest: int | None = None,
    ) -> Scan[Row]:
        scan: Scan[Row] = await self.scan.aio(selection, decode, newest)
        visited = scan.start

        # This runs on a store thread, which spares an async caller's loop. If the store has it run
        # again, it goes on from where it was, so no page counts twice.
        def visit_page(tx: Transaction) -> None:
            nonlocal visited
            rows, visited = scan.page(tx, visited)
            visit(rows)

        while visited < scan.end:
            await self._store.read(visit_page)
        return scan

    def _start(self, tx: Transaction) -> int:
        """The position before the oldest event that is kept."""
        head = tx.events.head(self.org)
        for oldest in tx.events.read(self.org, 0, 1):
            return oldest.last_position - len(_decode_unparsed(oldest.events))
        return head

    def _check_reached(self, tx: Transaction, position: int) -> int:
        if position > (head := tx.events.head(self.org)):
            raise InvalidInput(
                f"The cursor {position} is past the end of the feed, so it comes from another org "
                "or store, and would skip events. Use one that this feed gave."
            )
        return head

    def _matched(self, tx: Transaction, events: list[FeedEvent]) -> list[FeedEvent]:
        if events and (owners := tx.customers.owners(self.org, {e.customer_id for e in events})):
            for event in events:
                event.matched_customer_id = owners.get(event.customer_id)
        return events


def _events_of(chunk: Chunk, raw: bool) -> list[FeedEvent]:
    events: list[Any] = (_decode_unparsed if raw else _decode)(chunk.events)
    accepted_at = from_ms(chunk.accepted_at)
    for position, event in enumerate(events, chunk.last_position - len(events) + 1):
        event.accepted_at = accepted_at
        event.cursor = str(position)
    return events


def _gone(position: int, start: int) -> EventsGone:
    count = start - position
    return EventsGone(
        f"Retention has deleted the {count:,} {'event' if count == 1 else 'events'} after the "
        f"cursor {position}. To go on without them, read after {start}. Retention waits for a "
        "named consumer, so use one to prevent this.",
        count,
        str(start),
    )


def _check_consumer(name: str) -> str:
    return check_text("consumer", name, MAX_CONSUMER_LENGTH)


def _check_number(number: int) -> int:
    if not isinstance(number, int) or not 0 <= number <= _PAST_EVERY_NUMBER:
        raise InvalidInput(f"{number!r:.60} is not the number of a dead letter.")
    return number
