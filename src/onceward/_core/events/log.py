"""An org's events: put them in, read them back, add them up and correct them."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any, Literal

from onceward._base.errors import NotFound
from onceward._base.times import to_ms
from onceward._base.waiting import operation
from onceward._core import audit
from onceward._core.events.as_of import wait_until_final
from onceward._core.events.batch import Batch
from onceward._core.events.conflicts import EventConflict, conflicts_in
from onceward._core.events.dead_letters import (
    PAST_EVERY_NUMBER,
    DeadLetter,
    check_number,
    identity_of,
    keep_letters,
    letter_numbered,
    page_of_letters,
    record_change,
)
from onceward._core.events.erasure import Eraser, EventErasure
from onceward._core.events.feed import Feed
from onceward._core.events.model import MAX_ID_LENGTH, MAX_NAME_LENGTH, Event, IngestResult
from onceward._core.events.ownership import owners_of
from onceward._core.events.reader import MAX_CONSUMER_LENGTH, FeedReader
from onceward._core.events.selection import Bound, Selection, moment_of
from onceward._core.events.stalls import letter_for, stalls_of
from onceward._core.events.totalling import catch_up_if_writable
from onceward._core.events.totals import DIMENSIONS, Period, Tally, Timeline, Unmatched, Usage
from onceward._core.events.unmatched import UnmatchedQuery
from onceward._core.events.usage import UsageQuery
from onceward._core.events.voiding import Voiding, VoidResult
from onceward._core.events.window import INGEST, count_ingested
from onceward._core.mechanism import (
    Page,
    check_limit,
    check_text,
    position_of,
    reads,
    within,
    writes,
)
from onceward._store.contract import Transaction

#: Conflicts are small, so this bounds a page of them in bytes.
_MAX_CONFLICTS_A_PAGE = 1000


class EventLog(FeedReader):
    """Usage events, each stored once for its `transaction_id`."""

    @operation
    async def ingest(self, events: Iterable[Event | Mapping[str, Any]] | Batch) -> IngestResult:
        """Store the events whose ids are new. One bad event raises, and nothing is stored."""
        batch = events if isinstance(events, Batch) else Batch.from_values(events)
        result = await self._store.submit(INGEST, (self.org, batch), len(batch.events))
        count_ingested(self._meter, self.org, result)
        return result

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
    async def usage(
        self,
        *,
        sum: str | None = None,
        by: Collection[str] = DIMENSIONS,
        since: Bound | None = None,
        until: Bound | None = None,
        customer: str | None = None,
        event_type: str | None = None,
        as_of: Bound | None = None,
    ) -> Usage:
        """Count events, and add up the property `sum` exactly, with aliases resolved.

        With `as_of`, the answer is the one that this gave then, whatever has since arrived, been
        voided or changed its alias. That time must have come, and the answer is then final.
        """
        tally, selection = Tally(by, sum), Selection(since, until, customer, event_type)
        then = None if as_of is None else to_ms(moment_of("as_of", as_of))
        if then is not None:
            await wait_until_final(self._store, then)
        await UsageQuery(self._store, self.org, selection, then, by_name=True).run(tally.add)
        return await self._store.read(
            lambda tx: tally.usage(owners_of(tx, self.org, tally.names(), then))
        )

    @operation
    async def timeline(
        self,
        period: Literal["day", "month"] = "day",
        *,
        since: Bound | None = None,
        until: Bound | None = None,
        customer: str | None = None,
        event_type: str | None = None,
    ) -> list[Period]:
        """The count and every sum of each day or month that has usage, matched or not."""
        timeline, selection = Timeline(period), Selection(since, until, customer, event_type)
        await UsageQuery(self._store, self.org, selection, None, by_name=False).run(timeline.add)
        return timeline.periods()

    @operation
    async def unmatched(
        self,
        *,
        prefix: str = "",
        newest: int | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> Unmatched:
        """The values of `customer_id` that match no customer, among all events or the `newest`."""
        query = UnmatchedQuery(self.org, prefix, after, limit)
        head = await self._store.read(lambda tx: tx.events.head(self.org))
        if newest is not None:
            return await query.among_newest(self._store, head, newest)
        await catch_up_if_writable(self._store, self.org)
        return await self._store.read(partial(query.among_totalled, head))

    @reads
    def conflicts(
        self,
        tx: Transaction,
        transaction_id: str | None = None,
        *,
        after: str | None = None,
        limit: int = 100,
    ) -> Page[EventConflict]:
        """The duplicates that differed from their first copy, newest first. 10,000 are kept."""
        id = transaction_id
        wanted = None if id is None else check_text("transaction_id", id, MAX_ID_LENGTH).encode()
        before = position_of(after) or PAST_EVERY_NUMBER
        limit = min(check_limit(limit), _MAX_CONFLICTS_A_PAGE)
        rows = tx.events.conflicts.newest(self.org, wanted, before, limit + 1)
        following = str(rows[limit - 1][0]) if len(rows) > limit else None
        return Page(conflicts_in(rows[:limit]), following)

    @operation
    async def void(self, ids: Collection[str], *, why: str, who: str | None = None) -> VoidResult:
        """Take events out of totals, exports and the feed. Their ids stay used.

        If no event has one of the ids, this raises `NotFound` and voids nothing.
        """
        voiding = Voiding(self.org, ids, who, why)
        await voiding.find(self._store)
        return await self._store.write(voiding.apply)

    @operation
    async def erase(self, *, customer: str, why: str, who: str | None = None) -> EventErasure:
        """Remove a customer's events, totals, conflicts and dead letters, under all of its names.

        The events' ids and times stay, so that a retry is still a duplicate.
        """
        return await Eraser(self._store, self.org, customer).run(who, why)

    @reads
    def dead_letters(
        self,
        tx: Transaction,
        id: str | None = None,
        limit: int = 100,
        *,
        source: str | None = None,
        after: str | None = None,
        before: int | None = None,
    ) -> Page[DeadLetter]:
        """What could not become an event or be forwarded, newest first. Pages may be short.

        `id` is a transaction id, `source` is "segment" or a consumer, and `before` is a number.
        """
        if id is not None:
            check_text("id", id, MAX_NAME_LENGTH)
        below = position_of(after) or PAST_EVERY_NUMBER if before is None else check_number(before)
        return page_of_letters(tx, self.org, id, source, below, check_limit(limit))

    @reads
    def dead_letter(self, tx: Transaction, number: int) -> DeadLetter:
        """The dead letter with this number, or `NotFound`."""
        if letter := letter_numbered(tx, self.org, number):
            return letter
        raise NotFound(f"No dead letter has the number {number}. It may have been settled.")

    @writes
    def delete_dead_letters(
        self, tx: Transaction, numbers: Collection[int], *, why: str, who: str | None = None
    ) -> int:
        """Dismiss the letters with these numbers, and say how many there were."""
        wanted = set(map(check_number, numbers))
        if deleted := tx.dead_letters.delete(self.org, wanted):
            record_change(tx, self.org, "dead_letters.delete", wanted, who, why)
        return deleted

    @writes
    def set_aside(
        self, tx: Transaction, consumer: str, *, why: str, who: str | None = None
    ) -> DeadLetter:
        """Make a dead letter of the event at which a consumer is stalled, and move it past that."""
        cursor = tx.consumers.lock(self.org, check_text("consumer", consumer, MAX_CONSUMER_LENGTH))
        stall = stalls_of(tx, self.org).get(consumer)
        events = within(tx, self.read, str(cursor), 1) if stall else []
        if not stall or [event.transaction_id for event in events] != [stall.transaction_id]:
            raise NotFound(f"No consumer called {consumer!r} is stalled. List consumers to see.")
        keep_letters(tx, [(self.org, letter_for(events[0], consumer, stall.reason))])
        tx.consumers.move(self.org, consumer, int(events[0].cursor), tx.now)
        id = stall.transaction_id
        audit.record(tx, self.org, "consumer.set_aside", id, who, why, consumer=consumer)
        [number] = tx.dead_letters.numbers_of(self.org, [identity_of(consumer, id)])
        return within(tx, self.dead_letter, number)
