"""Conflicts: duplicates that differ from their first copy, and so may be usage that is lost.

The index of ids holds nothing of an event's content. A duplicate is compared with the stored event.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct

from onceward._base import jsontext
from onceward._base.fingerprint import canonical_json, digest
from onceward._base.times import from_ms
from onceward._core.events.day_totals import number_in
from onceward._core.events.model import Event
from onceward._core.events.stored import Stored, decode_stored
from onceward._store.contract import Transaction
from onceward._store.tables.conflicts import ConflictRow
from onceward._store.tables.events import Chunk

#: An org's newest conflicts are kept, this many of them.
MAX_CONFLICTS = 10_000
#: So that those stay small, larger properties are not kept with them.
MAX_PROPERTIES_BYTES = 2048


class EventConflict(Struct, omit_defaults=True):
    """A duplicate that was ignored, though it differed from the event that has its id."""

    transaction_id: str
    #: Any of "customer_id", "event_type" and "properties".
    differs: list[str]
    #: The event that counts.
    first: Event
    ignored: Event
    #: Whether the properties of either were too large to keep here.
    shortened: bool = False
    #: When this copy first came. A resend of it is counted again, but not listed again.
    seen_at: datetime | None = None


_decode = jsontext.Reader(EventConflict).trusted
_decode_properties = jsontext.Reader(dict[str, Any]).trusted


class Comparison:
    """Compares duplicates with the events that are stored under their ids."""

    def __init__(self, copies: list[Event]) -> None:
        #: The places in `copies` of those that differ.
        self.conflicts: list[int] = []
        self._copies = copies
        self._rows: list[ConflictRow] = []
        self._last = {copy.transaction_id: place for place, copy in enumerate(copies)}
        self._earlier: defaultdict[str, list[int]] = defaultdict(list)
        if len(self._last) < len(copies):
            for place, copy in enumerate(copies):
                if place != self._last[copy.transaction_id]:
                    self._earlier[copy.transaction_id].append(place)

    def compare(self, chunk: Chunk, ids: set[str]) -> None:
        """The chunk holds the events with these ids."""
        places = [self._last[id] for id in ids]
        places += [place for id in self._earlier.keys() & ids for place in self._earlier[id]]
        places.sort()
        if _holds_verbatim(chunk, [self._copies[place] for place in places]):
            return
        firsts = {event.transaction_id: event for event in decode_stored(chunk.events)}
        for place in places:
            copy = self._copies[place]
            first = firsts[copy.transaction_id]
            if first.customer_id and (differs := _differences(first, copy)):  # Not if erased.
                self.conflicts.append(place)
                if len(self._rows) < MAX_CONFLICTS:
                    self._rows.append(_row(first, copy, differs, chunk.last_position))

    def keep(self, tx: Transaction, org: str) -> None:
        if self._rows:
            tx.events.head(org, lock=True)
            tx.events.conflicts.add(org, self._rows, tx.now, MAX_CONFLICTS)


def conflicts_in(rows: Iterable[tuple[int, int, bytes]]) -> list[EventConflict]:
    return [msgspec.structs.replace(_decode(text), seen_at=from_ms(at)) for _, at, text in rows]


def _holds_verbatim(chunk: Chunk, copies: list[Event]) -> bool:
    """A retry repeats a run of events byte for byte, and this finds that without parsing them."""
    run = jsontext.encode(copies)[1:-1]
    # If the first id is written only once, the match is not inside another event's properties.
    opening = run[: run.index(b',"customer_id":')]
    start = chunk.events.find(opening)
    return chunk.events.startswith(run, start) and chunk.events.find(opening, start + 1) < 0


def _differences(first: Stored, copy: Event) -> list[str]:
    differs = []
    if first.customer_id != copy.customer_id:
        differs.append("customer_id")
    if first.event_type != copy.event_type:
        differs.append("event_type")
    stored = bytes(first.properties) or b"{}"
    sent = copy.properties or {}
    if stored != jsontext.encode(sent) and not _same_properties(_decode_properties(stored), sent):
        differs.append("properties")
    return differs


def _same_properties(first: dict[str, Any], copy: dict[str, Any]) -> bool:
    return first.keys() == copy.keys() and all(_same(first[name], copy[name]) for name in first)


def _same(first: object, copy: object) -> bool:
    # A CSV file gives as text what JSON gives as a number, and the two are summed alike.
    if isinstance(first, str) != isinstance(copy, str):
        return (number := number_in(first)) is not None and number == number_in(copy)
    return canonical_json(jsontext.encode(first)) == canonical_json(jsontext.encode(copy))


def _row(first: Stored, copy: Event, differs: list[str], position: int) -> ConflictRow:
    id, sent = copy.transaction_id, jsontext.encode(copy.properties or {})
    texts = bytes(first.properties) or b"{}", sent
    short: list[Any] = [Raw(text) if len(text) <= MAX_PROPERTIES_BYTES else None for text in texts]
    conflict = EventConflict(
        id,
        differs,
        Event(id, first.customer_id, first.event_type, first.timestamp, short[0]),
        Event(id, copy.customer_id, copy.event_type, copy.timestamp, short[1]),
        shortened=None in short,
    )
    return ConflictRow(
        digest(id, position, copy.customer_id, copy.event_type, canonical_json(sent)),
        id.encode(),
        position,
        first.customer_id.encode(),
        copy.customer_id.encode(),
        jsontext.encode(conflict),
    )
