"""Takes events out of the totals, by rows that subtract them. The events themselves stay."""

from collections.abc import Collection

import msgspec
from msgspec import Struct

from onceward._base.errors import Conflict, NotFound, TooLarge
from onceward._core import audit
from onceward._core.events.batch import MAX_BATCH
from onceward._core.events.day_totals import DayTotals
from onceward._core.events.model import MAX_ID_LENGTH
from onceward._core.events.stored import Span, Stored, may_hold, numbered, visit_chunks
from onceward._core.mechanism import check_texts
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.events import Chunk

_MAX_BYTES = 32 * 1024 * 1024
_IDS_SHOWN = 5


class VoidResult(Struct, frozen=True):
    """What voiding some events changed."""

    voided: int
    #: How many had been voided before. Nothing changes for those.
    already_voided: int
    #: For each consumer that may have passed on any of the events, their ids. `forward` is one.
    #: Whatever it gave them to still counts them.
    already_read: dict[str, list[str]]


class Voiding:
    """The events are found by reads alone, so that writers wait only for `apply`."""

    def __init__(self, org: str, ids: Collection[str], who: str | None, why: str) -> None:
        self._org = org
        self._ids = check_texts("ids", ids, MAX_ID_LENGTH, MAX_BATCH)
        self._who, self._why = audit.signature(who, why)
        self._found: dict[str, tuple[int, Span, Stored]] = {}
        self._size = 0
        self._erasures = 0

    async def find(self, store: Store) -> None:
        def find_remembered(tx: Transaction) -> int:
            self._erasures = tx.events.totals.mark(self._org).erasures
            for chunk, ids in tx.events.chunks(tx.events.locate(self._org, self._ids)):
                self._take(chunk, ids)
            return tx.events.head(self._org)

        head = await store.read(find_remembered)
        # An event outlives its id, and then only a pass over the feed can find it.
        if forgotten := set(self._ids) - self._found.keys():
            await visit_chunks(store, self._org, [(0, head)], lambda c, _: self._take(c, forgotten))
        if missing := [id for id in self._ids if id not in self._found]:
            more = f" and {len(missing) - _IDS_SHOWN:,} more" if len(missing) > _IDS_SHOWN else ""
            shown = ", ".join(map(repr, missing[:_IDS_SHOWN]))
            raise NotFound(f"No stored event has the id {shown}{more}. Nothing was voided.")

    def apply(self, tx: Transaction) -> VoidResult:
        org, table = self._org, tx.events.totals
        if table.mark(org, lock=True).erasures != self._erasures:
            raise Conflict("Events were being erased meanwhile, so nothing was voided. Try again.")
        fresh = tx.events.void(org, [position for position, _, _ in self._found.values()])
        voided = sorted(entry for entry in self._found.values() if entry[0] in fresh)
        used, taken_away = DayTotals(), DayTotals()
        for _, span, event in voided:
            used.add_events([event], span, tx.now)
        for key, total in used:
            taken_away.add(key._replace(voids=True), total, sign=-1)
        table.count(org, taken_away.add_whole_org())
        table.replace(org, [], taken_away.rows())
        # This locks them, so a forwarder either shows here or sees these voids before it sends.
        consumers = tx.consumers.reached(org)
        read: dict[str, list[str]] = {}
        for at, _, event in voided:
            id, readers = event.transaction_id, [name for name, past in consumers if at <= past]
            for name in readers:
                read.setdefault(name, []).append(id)
            details = {"already_read_by": ", ".join(readers)} if readers else {}
            audit.record(tx, org, "event.void", id, self._who, self._why, **details)
        return VoidResult(len(voided), len(self._found) - len(voided), read)

    def _take(self, chunk: Chunk, ids: set[str]) -> None:
        """Where an id has been used again, its newest event is the one meant."""
        if not may_hold(chunk, ids):
            return
        events = list(numbered(chunk))
        span = chunk.last_position - len(events), chunk.last_position
        for position, event in events:
            if event.transaction_id in ids:
                copied = msgspec.structs.replace(event, properties=event.properties.copy())
                self._found[event.transaction_id] = position, span, copied
                self._size += len(event.properties)
        if self._size > _MAX_BYTES and len(self._found) > 1:
            raise TooLarge(f"The events come to over {_MAX_BYTES:,} bytes. Void fewer at a time.")
