"""An org's events: put them in, find them, and read them back in order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onceward import jsontext
from onceward.events.batch import MAX_BATCH, Batch
from onceward.events.model import MAX_ID_LENGTH, Event, FeedEvent, FeedPage, IngestResult
from onceward.events.window import INGEST
from onceward.mechanism import Mechanism, check_limit, check_texts, position_of, reads, writes
from onceward.store.contract import Transaction
from onceward.store.tables.events import Chunk
from onceward.times import MINUTE_MS, from_ms
from onceward.waiting import operation

#: A writer judges an event's age when it begins. Its id must not be swept before that writer ends.
_SWEEP_GRACE_MS = 5 * MINUTE_MS

_decode = jsontext.Reader(list[FeedEvent]).trusted


class EventLog(Mechanism):
    @operation
    async def ingest(self, events: Iterable[Event | Mapping[str, Any]] | Batch) -> IngestResult:
        """Store the events whose ids are new. One bad event raises, and nothing is stored."""
        batch = events if isinstance(events, Batch) else Batch.from_values(events)
        return self.note(await self._store.submit(INGEST, (self.org, batch), len(batch.events)))

    def note(self, result: IngestResult) -> IngestResult:
        """Count a batch that has committed."""
        self._meter.count(self.org, "events", "new", result.accepted)
        self._meter.count(self.org, "events", "duplicate", result.duplicates)
        return result

    @reads
    def search(self, tx: Transaction, transaction_ids: Sequence[str]) -> list[FeedEvent]:
        """The events with these ids, while the ids are remembered, in feed order."""
        ids = check_texts("transaction_ids", transaction_ids, MAX_ID_LENGTH, MAX_BATCH)
        found = [
            event
            for chunk, ids_in_chunk in tx.events.chunks_of(self.org, ids)
            for event in _events_of(chunk)
            if event.transaction_id in ids_in_chunk
        ]
        return self._matched(tx, found)

    @reads
    def read(self, tx: Transaction, after: str | None = None, limit: int = 1000) -> FeedPage:
        """The next events of the feed. A cursor never skips or repeats one."""
        position = position_of(after)
        events: list[FeedEvent] = []
        for chunk in tx.events.read(self.org, position, check_limit(limit)):
            events += _events_of(chunk)[position - chunk.last_position :]
        del events[limit:]
        return FeedPage(self._matched(tx, events), events[-1].cursor if events else str(position))

    @writes
    def sweep_ids(self, tx: Transaction, max_chunks: int) -> int:
        """Forget expired ids of every org. Says how many chunks of events that covered."""
        return tx.events.sweep_ids(tx.now - _SWEEP_GRACE_MS, max_chunks)

    @writes
    def sweep_events(self, tx: Transaction, retention_ms: int, max_chunks: int) -> int:
        """Delete old events of every org, once their ids are forgotten."""
        return tx.events.sweep_events(tx.now - retention_ms, max_chunks)

    def _matched(self, tx: Transaction, events: list[FeedEvent]) -> list[FeedEvent]:
        if events and (owners := tx.customers.owners(self.org, {e.customer_id for e in events})):
            for event in events:
                event.matched_customer_id = owners.get(event.customer_id)
        return events


def _events_of(chunk: Chunk) -> list[FeedEvent]:
    events = _decode(chunk.events)
    accepted_at = from_ms(chunk.accepted_at)
    for position, event in enumerate(events, chunk.last_position - len(events) + 1):
        event.accepted_at = accepted_at
        event.cursor = str(position)
    return events
