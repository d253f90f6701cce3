"""Removes a customer's events, totals, conflicts and dead letters, in small transactions.

Each event keeps its id and its place in the feed. An erasure that is cut short can be run again.
"""

import json
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from onceward._base import jsontext
from onceward._core import audit
from onceward._core.admin.key_listing import KeyQuery, scan_keys
from onceward._core.events.day_totals import DayTotals, total_in
from onceward._core.events.dead_letters import PAST_EVERY_NUMBER, DeadLetter, letter_of
from onceward._core.events.model import MAX_NAME_LENGTH
from onceward._core.events.ownership import names_of
from onceward._core.events.stalls import erase_answers
from onceward._core.events.stored import Span, Stored, decode_stored, joined, may_hold, page_in
from onceward._core.keys.erasure import erase_key
from onceward._core.mechanism import check_text
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.events import Chunk
from onceward._store.tables.totals import WHOLE_ORG

#: The server's one endpoint whose reply, which a key may store, holds events.
SEARCH_PATH = "/v1/events/search"
_ROWS = 200
_ALL_DAYS = 0, 2**31


class EventErasure(Struct):
    """How many of each were erased."""

    events: int = 0
    conflicts: int = 0
    dead_letters: int = 0


class Eraser:
    def __init__(self, store: Store, org: str, customer: str) -> None:
        self._store = store
        self._org = org
        self._customer = check_text("customer", customer, MAX_NAME_LENGTH)
        self._names: set[str] = set()
        self._erased = EventErasure()

    async def run(self, who: str | None, why: str) -> EventErasure:
        store, org = self._store, self._org
        await store.write(
            lambda tx: audit.record(tx, org, "events.erase", self._customer, who, why)
        )
        self._names = await store.read(lambda tx: names_of(tx, org, self._customer))
        # The totals go last, since they tell a second run where the events are. Events that have
        # joined a row meanwhile are erased too, or the row could not go.
        done = 0
        while True:
            spans, head = await store.read(partial(self._spans, done))
            for after, through in spans:
                while after < through:
                    after = await self._erase_page((after, through))
            done = head
            if not await store.write(partial(self._erase_totals, done)):
                break
        self._erased.conflicts = await store.write(self._erase_conflicts)
        await self._erase_letters()
        await store.write(lambda tx: erase_answers(tx, org))
        async for _, row in scan_keys(store, org, KeyQuery(operation=SEARCH_PATH)):
            if row:
                await store.write(partial(self._erase_search, row.id))
        return self._erased

    def _spans(self, done: int, tx: Transaction) -> tuple[list[Span], int]:
        totalled = tx.events.totals.mark(self._org).position
        span = tx.events.totals.span(self._org, self._names, *_ALL_DAYS)
        head = tx.events.head(self._org)
        return joined((max(after, done), end) for after, end in (span, (totalled, head))), head

    async def _erase_page(self, span: Span) -> int:
        def look(tx: Transaction) -> tuple[bool, int]:
            chunks, end = page_in(tx, self._org, span)
            return any(self._without_customer(chunk)[1] for chunk in chunks), end

        def rewrite(tx: Transaction) -> tuple[int, int]:
            tx.events.totals.mark(self._org, lock=True)  # Two erasures may share a chunk.
            chunks, end = page_in(tx, self._org, span)
            erased = 0
            for chunk in chunks:
                events, count = self._without_customer(chunk)
                if count:
                    rest = msgspec.structs.replace(chunk, events=jsontext.encode(events))
                    tx.events.rewrite(self._org, rest)
                    erased += count
            return erased, end

        found, end = await self._store.read(look)
        if found:
            erased, end = await self._store.write(rewrite)
            self._erased.events += erased
        return end

    def _without_customer(self, chunk: Chunk) -> tuple[list[Stored], int]:
        events = decode_stored(chunk.events) if may_hold(chunk, self._names) else []
        places = [at for at, event in enumerate(events) if event.customer_id in self._names]
        for at in places:
            events[at] = Stored(events[at].transaction_id, "", "", events[at].timestamp)
        return events, len(places)

    def _erase_totals(self, done: int, tx: Transaction) -> bool:
        """Says whether more may be left."""
        org, table = self._org, tx.events.totals
        mark = table.mark(org, lock=True)
        table.set_mark(org, mark._replace(erasures=mark.erasures + 1))
        found = table.begun_before(org, self._names, done, _ROWS)
        rows = [row for row in found if row.through <= done]
        keys = {row.key._replace(name=WHOLE_ORG) for row in rows}
        shared = table.with_keys(org, keys, full=True)
        whole_org, counts = DayTotals(), dict.fromkeys(self._names, 0)
        whole_org.add_rows(shared)
        for row in rows:
            total = total_in(row)
            whole_org.add(row.key._replace(name=WHOLE_ORG), total, sign=-1)
            counts[row.key.name] -= total.count
        table.replace(org, [row.id for row in rows + shared], whole_org.rows())
        table.count(org, {name: count for name, count in counts.items() if count})
        return bool(found)

    def _erase_conflicts(self, tx: Transaction) -> int:
        tx.events.head(self._org, lock=True)
        return tx.events.conflicts.delete_for(self._org, self._names)

    def _erase_search(self, id: bytes, tx: Transaction) -> None:
        reply = (record := tx.keys.get(id)) and record.outcome
        if reply and any(b'"customer_id":' + jsontext.encode(n) in reply for n in self._names):
            erase_key(tx, self._org, id)

    async def _erase_letters(self) -> None:
        def look(before: int, tx: Transaction) -> tuple[list[int], int]:
            letters = [letter_of(*row) for row in tx.dead_letters.newest(org, None, before, _ROWS)]
            theirs = [letter.number for letter in letters if _customer_of(letter) in self._names]
            return theirs, letters[-1].number if letters else 0

        def delete(numbers: list[int], tx: Transaction) -> int:
            return tx.dead_letters.delete(org, numbers)

        org, before = self._org, PAST_EVERY_NUMBER
        while before:
            numbers, before = await self._store.read(partial(look, before))
            if numbers:
                self._erased.dead_letters += await self._store.write(partial(delete, numbers))


def _customer_of(letter: DeadLetter) -> str | None:
    """A letter that does not say is an event or a Segment call, and perhaps not quite JSON."""
    if letter.customer_id:
        return letter.customer_id
    try:
        body: Any = json.loads(letter.body, parse_int=str)
    except (ValueError, RecursionError):
        return None
    if not isinstance(body, dict):
        return None
    context = body["context"] if isinstance(body.get("context"), dict) else {}
    names = body.get("customer_id"), context.get("groupId"), body.get("userId")
    return next((name for name in names if name and isinstance(name, str)), None)
