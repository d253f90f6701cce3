"""Reads an org's feed, and keeps the cursors of its consumers."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

from msgspec import Raw

from onceward._base import jsontext
from onceward._base.errors import Conflict, EventsGone, InvalidInput, NotFound, TooLarge
from onceward._base.times import Duration, duration_ms, from_ms
from onceward._base.waiting import operation, sleep
from onceward._core import audit
from onceward._core.events.batch import MAX_BATCH
from onceward._core.events.model import MAX_ID_LENGTH, Consumer, FeedEvent
from onceward._core.events.stalls import stalls_of
from onceward._core.events.stored import newest_ids, start_of
from onceward._core.mechanism import (
    Mechanism,
    Page,
    check_limit,
    check_text,
    check_texts,
    position_of,
    reads,
    within,
    writes,
)
from onceward._store.contract import Mode, Transaction
from onceward._store.store import Command
from onceward._store.tables.events import Chunk

MAX_CONSUMER_LENGTH = 255
#: The properties that one search may find.
MAX_FOUND_BYTES = 16 * 1024 * 1024

#: Another process may be the writer, and a pooler rules out LISTEN, so a waiting reader asks.
_POLL_SECONDS = 0.05
#: How many events are read at a time in a stretch that has been voided or erased.
_SKIPPING_EVENTS = 2000


class _UnparsedEvent(FeedEvent, gc=False):
    properties: Raw = None  # type: ignore[assignment]


_decode = jsontext.Reader(list[FeedEvent]).trusted
_decode_unparsed = jsontext.Reader(list[_UnparsedEvent]).trusted


def _heads(tx: Transaction, orgs: list[str]) -> list[int]:
    heads = {org: tx.events.head(org) for org in set(orgs)}
    return [heads[org] for org in orgs]


#: Readers who wait on one feed share a statement.
_HEAD = Command(_heads, Mode.READ)


class FeedReader(Mechanism):
    @reads
    def search(
        self, tx: Transaction, transaction_ids: Sequence[str], *, raw: bool = False
    ) -> list[FeedEvent]:
        """The events with these ids, voided or not, while the ids are remembered, in feed order.

        They may come to 16 MiB. With `raw`, properties stay JSON text, as in `read`.
        """
        ids = check_texts("transaction_ids", transaction_ids, MAX_ID_LENGTH, MAX_BATCH)
        found: list[Any] = []
        size = 0
        for chunk, wanted in tx.events.chunks(tx.events.locate(self.org, ids)):
            events: list[Any] = _events_of(chunk, raw=True)
            end = chunk.last_position
            voided = tx.events.voided(self.org, end - len(events), end)
            for event in events:
                if event.transaction_id in wanted and event.customer_id:
                    found.append(event)
                    if voided_at := voided.get(int(event.cursor)):
                        event.voided_at = from_ms(voided_at)
                    if event.properties:
                        event.properties = event.properties.copy()  # A view would keep its chunk.
                        size += len(event.properties)
            if size > MAX_FOUND_BYTES and len(found) > 1:
                raise TooLarge(
                    f"The events found come to over {MAX_FOUND_BYTES:,} bytes. Search for fewer."
                )
        return self._matched(tx, found if raw else _decode(jsontext.encode(found)))

    @reads
    def search_newest(self, tx: Transaction, start: str, limit: int = 100) -> list[FeedEvent]:
        """Events whose id starts with this text, among about the 20,000 newest, newest first.

        Ids are kept as hashes, so an older event can be found only by its whole id.
        """
        start, limit = check_text("start", start, MAX_ID_LENGTH), min(check_limit(limit), MAX_BATCH)
        ids = list(islice(newest_ids(tx, self.org, start), limit))
        return within(tx, self.search, ids)[::-1]

    @reads
    def read(
        self, tx: Transaction, after: str | None = None, limit: int = 1000, *, raw: bool = False
    ) -> Page[FeedEvent]:
        """The next events of the feed, fewer if they are large. Only an empty page is the end.

        Even an empty page has a `next`, since the feed goes on.
        A cursor skips or repeats none, but events that have been voided or erased are left out.
        With `raw`, properties stay JSON text, as `msgspec.Raw`: far cheaper to pass on.
        """
        position, limit = (
            position_of(after) if after else start_of(tx, self.org),
            check_limit(limit),
        )
        events: list[FeedEvent] = []
        wanted = limit
        while not events and (held := self._after(tx, position, wanted, raw)):
            voided = tx.events.voided(self.org, position, position + len(held))
            events = [
                event
                for at, event in enumerate(held, position + 1)
                if event.customer_id and at not in voided
            ]
            position += len(held)
            wanted = max(limit, _SKIPPING_EVENTS)
        if len(events) > limit:
            del events[limit:]
            position = int(events[-1].cursor)
        return Page(self._matched(tx, events), str(position))

    @operation
    async def poll(
        self, after: str | None = None, limit: int = 1000, *, wait: Duration = 0, raw: bool = False
    ) -> Page[FeedEvent]:
        """Like `read`, but if there is no event yet, wait that long for one."""
        deadline = time.monotonic() + duration_ms("wait", wait, at_least_ms=0) / 1000
        page = await self.read.aio(after, limit, raw=raw)
        while not page and (left := deadline - time.monotonic()) > 0:
            await sleep(min(left, _POLL_SECONDS))
            if await self._store.submit(_HEAD, self.org) > position_of(page.next):
                page = await self.read.aio(page.next, limit, raw=raw)
        return page

    @operation
    async def cursor_of(self, consumer: str) -> str:
        """Where a consumer is. A new one starts at the oldest event, and holds retention."""
        name = _check_consumer(consumer)

        def enrol(tx: Transaction) -> int:
            tx.events.head(self.org, lock=True)
            position = tx.consumers.lock(self.org, name) or start_of(tx, self.org)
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
    def consumers(
        self, tx: Transaction, *, after: str | None = None, limit: int = 1000
    ) -> Page[Consumer]:
        """The named readers of the feed, by name, and how far behind each is."""
        rows = [row for row in tx.consumers.all(self.org) if after is None or row[0] > after]
        head = tx.events.head(self.org)
        stalls = stalls_of(tx, self.org)
        found = [
            Consumer(name, str(at), head - at, from_ms(moved), stalls.get(name))
            for name, at, moved in rows
        ]
        return Page(
            found[: check_limit(limit)], found[limit - 1].name if len(found) > limit else None
        )

    @writes
    def delete_consumer(
        self, tx: Transaction, consumer: str, *, why: str, who: str | None = None
    ) -> None:
        """Forget a consumer, so that a reader with its name starts from the beginning."""
        if not tx.consumers.delete(self.org, _check_consumer(consumer)):
            raise NotFound(f"No consumer is called {consumer!r}. List consumers to find it.")
        audit.record(tx, self.org, "consumer.delete", consumer, who, why)

    def _after(self, tx: Transaction, position: int, limit: int, raw: bool) -> list[FeedEvent]:
        """The events that follow a position without a gap, and perhaps more than `limit`."""
        chunks = tx.events.read(self.org, position, limit)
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
        return events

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
