"""Events as chunks hold them, and passes over stretches of the feed."""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, datetime

import msgspec
from msgspec import Raw, Struct

from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.events import Chunk

#: The chunks after one feed position, and up to another.
Span = tuple[int, int]

#: Few enough that other readers hardly wait behind a page.
_PAGE_EVENTS = 4096
_MOST_TEXTS_SEARCHED = 4
_NEWEST_EVENTS = 20_000
_NEWEST_AT_A_TIME = 2000
_NEWEST_BYTES = 16 * 1024 * 1024


class Stored(Struct, omit_defaults=True, gc=False):
    """Once erased, an event has only its id and time, and so keeps its place in the feed."""

    transaction_id: str
    customer_id: str
    event_type: str
    timestamp: str
    #: A view, which keeps its whole chunk in memory.
    properties: Raw = Raw()


decode_stored = msgspec.json.Decoder(list[Stored]).decode


def numbered(chunk: Chunk) -> Iterable[tuple[int, Stored]]:
    """Each event with its feed position."""
    events = decode_stored(chunk.events)
    return enumerate(events, chunk.last_position - len(events) + 1)


def may_hold(chunk: Chunk, texts: Collection[str]) -> bool:
    """Searching for a few ids or names takes a fraction of the time that parsing does."""
    if len(texts) > _MOST_TEXTS_SEARCHED:
        return True
    return any(msgspec.json.encode(text) in chunk.events for text in texts)


def times_of(timestamps: list[str]) -> list[datetime]:
    return msgspec.convert(timestamps, list[datetime])


def day_of(moment: datetime) -> int:
    return moment.astimezone(UTC).toordinal()


def start_of(tx: Transaction, org: str) -> int:
    """The position before the oldest event that retention has left."""
    head = tx.events.head(org)
    for oldest in tx.events.read(org, 0, 1):
        return oldest.last_position - len(decode_stored(oldest.events))
    return head


def newest_ids(tx: Transaction, org: str, start: str) -> Iterator[str]:
    """The ids that start so, newest first, within a bound of events and of bytes."""
    needle, size, end = msgspec.json.encode(start)[:-1], 0, tx.events.head(org)
    for through in range(end, max(0, end - _NEWEST_EVENTS), -_NEWEST_AT_A_TIME):
        chunks, _ = page_in(tx, org, (max(0, through - _NEWEST_AT_A_TIME), through))
        for chunk in reversed(chunks):
            size += len(chunk.events)
            if needle in chunk.events:
                ids = (event.transaction_id for event in reversed(decode_stored(chunk.events)))
                yield from (id for id in ids if id.startswith(start))
        if size > _NEWEST_BYTES:
            return


def page_in(tx: Transaction, org: str, span: Span) -> tuple[list[Chunk], int]:
    """A span's first chunks, and the position at which they end."""
    after, through = span
    chunks = tx.events.read(org, after, min(through - after, _PAGE_EVENTS))
    chunks = [chunk for chunk in chunks if chunk.last_position <= through]
    return chunks, chunks[-1].last_position if chunks else through


def joined(spans: Iterable[Span]) -> list[Span]:
    """The same positions, in order and each once."""
    found: list[Span] = []
    for after, through in sorted(spans):
        if found and after <= found[-1][1]:
            found[-1] = found[-1][0], max(through, found[-1][1])
        elif after < through:
            found.append((after, through))
    return found


async def visit_chunks(
    store: Store,
    org: str,
    spans: Iterable[Span],
    visit: Callable[[Chunk, dict[int, int]], object],
) -> None:
    """Visit each chunk once, with the times at which the events near it were voided.

    The visits run on a store thread, which spares an async caller's loop.
    """
    left = joined(spans)[::-1]

    # Nothing changes until the store has answered, so no page counts twice if this is run again.
    def visit_page(tx: Transaction) -> None:
        after, through = left[-1]
        chunks, end = page_in(tx, org, (after, through))
        voided = tx.events.voided(org, after, end)
        left[-1:] = [(end, through)] if end < through else []
        for chunk in chunks:
            visit(chunk, voided)

    while left:
        await store.read(visit_page)
