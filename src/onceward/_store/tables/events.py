"""Events in the store: a feed of chunks, and an index from each id to its chunk."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from onceward._store.tables.conflicts import ConflictTable
from onceward._store.tables.totals import TotalsTable

#: The most in a chunk: enough to spread the cost of a row, few enough to decode for one's sake.
CHUNK_EVENTS = 256
#: Only a chunk of one event may be larger.
CHUNK_BYTES = 1024 * 1024
#: A read ends with the chunk that takes it past this, so that large events make short pages.
PAGE_BYTES = 4 * 1024 * 1024

#: Events' ids, by the number that a backend has for their chunk.
Located = dict[int, set[str]]


class Chunk(Struct, gc=False):
    """Events of one org that were accepted together. The feed numbers events from 1."""

    #: The feed position of the last event.
    last_position: int
    accepted_at: int
    #: A JSON array.
    events: bytes


def first_page(chunks: Iterable[Chunk]) -> list[Chunk]:
    page, size = [], 0
    for chunk in chunks:
        page.append(chunk)
        size += len(chunk.events)
        if size >= PAGE_BYTES:
            break
    return page


class Draft(Struct, gc=False):
    """Events that may become a chunk, once the known ones are dropped."""

    ids: Sequence[str]
    #: When each id that outlives the usual window expires.
    late_expiries: dict[str, int]
    #: Gives the JSON array of the events, less those with these ids.
    encode_without: Callable[[Collection[str]], bytes]


class EventTable(Protocol):
    """An id past its expiry is absent for every call here, swept or not."""

    @property
    def totals(self) -> TotalsTable: ...
    @property
    def conflicts(self) -> ConflictTable: ...

    def append(self, org: str, drafts: Sequence[Draft], expires_at: int) -> Located:
        """Remember the ids that are new, add their events to the feed, and give the other ids.

        No id occurs twice in one call. A transaction must take its orgs in sorted order.
        """

    def locate(self, org: str, ids: Collection[str]) -> Located:
        """The ids that are remembered."""

    def chunks(self, located: Located) -> Iterator[tuple[Chunk, set[str]]]:
        """The chunks that hold these ids, in feed order, each with the ids that are in it."""

    def read(self, org: str, after: int, limit: int) -> list[Chunk]:
        """The chunks that hold the next `limit` events past a position, and perhaps more.

        They are fewer if they reach `PAGE_BYTES`, but never none if there is one.
        """

    def head(self, org: str, *, lock: bool = False) -> int:
        """The position of the newest event ever accepted, or 0.

        With `lock`, nobody else adds or deletes the org's events until this transaction ends.
        """

    def other_writers(self) -> set[str]:
        """A name for each of our write transactions that is open on another connection.

        One that is not named has yet to read the clock. A store with a single writer names none,
        so only a write transaction can rely on that.
        """

    def rewrite(self, org: str, chunk: Chunk) -> None:
        """Replace a chunk's events by as many others, with the same ids."""

    def void(self, org: str, positions: Collection[int]) -> set[int]:
        """Mark events as voided now. Gives the positions of those that were not voided before."""

    def voided(self, org: str, after: int, through: int) -> dict[int, int]:
        """When each voided event between two positions was voided."""

    def sweep_ids(self, expired_by: int, max_chunks: int) -> int:
        """Forget the ids of chunks whose ids had all expired by then. Says how many chunks.

        They are fewer than `max_chunks` if they reach `PAGE_BYTES`, here and in `sweep_events`.
        """

    def sweep_events(self, accepted_before: int, max_chunks: int) -> int:
        """Delete old chunks whose ids are swept, once the totals and all consumers are past.

        Each feed loses only its start, so that it never has a hole. The events' voids and
        conflicts go with them. Says how many chunks went.
        """
