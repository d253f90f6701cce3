"""Keeps the totals table up with the feed.

Adding an event up costs a good part of what ingesting it does, so it is left until after the
commit. A total reads the table, and then the events past the table's mark, so it is never stale.
"""

import time
from contextlib import suppress

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.events.day_totals import DayTotals, midnight_from
from onceward._core.events.stored import decode_stored, page_in
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.totals import TotalRow

#: A step ends at whichever comes first. Its rows are written while other writers wait.
_STEP_ROWS = 5000
_STEP_BYTES = 32 * 1024 * 1024
#: In the background a step is short, since it competes with ingest for the interpreter.
_BACKGROUND_STEP_BYTES = 4 * 1024 * 1024
#: The background rests this many times as long as it worked.
_REST_RATIO = 19
_IDLE_SECONDS = 5


async def advance(store: Store, org: str, max_bytes: int, goal: int | None = None) -> int:
    """Add up the next events. Says how many are left before the goal, or the feed's end."""
    mark, head = await store.read(lambda tx: (tx.events.totals.mark(org), tx.events.head(org)))
    goal = head if goal is None else goal
    if mark.position >= goal:
        return 0
    totals, position, size = DayTotals(), mark.position, 0

    def add_page(tx: Transaction) -> None:
        nonlocal position, size
        chunks, position = page_in(tx, org, (position, head))
        for chunk in chunks:
            events, end = decode_stored(chunk.events), chunk.last_position
            totals.add_events(events, (end - len(events), end), midnight_from(chunk.accepted_at))
            size += len(chunk.events)

    def merge(tx: Transaction) -> tuple[dict[str, int], list[int], list[TotalRow]]:
        merged = DayTotals()
        for key, total in totals:
            merged.add(key, total)
        counts = merged.add_whole_org()
        earlier = tx.events.totals.with_keys(org, [key for key, _ in merged], full=False)
        merged.add_rows(earlier)
        return counts, [row.id for row in earlier], merged.rows()

    def write(tx: Transaction) -> int:
        table = tx.events.totals
        if (current := table.mark(org, lock=True)) != mark:  # Another process got there first.
            return current.position
        table.replace(org, old_ids, rows)
        table.count(org, counts)
        table.set_mark(org, mark._replace(position=position))
        return position

    while position < head and size < max_bytes and len(totals.totals) < _STEP_ROWS:
        await store.read(add_page)
    counts, old_ids, rows = await store.read(merge)
    return max(0, goal - await store.write(write))


async def catch_up(store: Store, org: str, *, slack: int = 0) -> None:
    """Bring the totals to within `slack` events of where the feed is now."""
    goal = await store.read(lambda tx: tx.events.head(org)) - slack
    while goal > 0 and await advance(store, org, _STEP_BYTES, goal):
        pass


async def catch_up_if_writable(store: Store, org: str, *, slack: int = 0) -> None:
    with suppress(StoreUnavailable, ConfigurationError):  # Such a store can still be read.
        await catch_up(store, org, slack=slack)


async def advance_a_little(store: Store, org: str) -> None:
    with suppress(StoreUnavailable, ConfigurationError):
        await advance(store, org, 2 * _BACKGROUND_STEP_BYTES)


class Totaller:
    """Adds up the events of every org, in a twentieth of the process's time at most."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._behind: list[str] = []
        self._due_at = 0.0

    async def catch_up_all(self) -> None:
        for org in await self._orgs_behind():
            await catch_up(self._store, org)

    def take_turn(self) -> None:
        """Called about once a second."""
        started = time.monotonic()
        if started < self._due_at:
            return
        # With no backlog a few seconds' events gather, so that their rows are written once.
        self._due_at = started + _IDLE_SECONDS
        self._behind = self._behind or run_blocking(self._orgs_behind())
        left = 0
        while self._behind and (time.monotonic() - started) * _REST_RATIO < 1:
            left += run_blocking(advance(self._store, self._behind.pop(), _BACKGROUND_STEP_BYTES))
        rested_at = started + (time.monotonic() - started) * (_REST_RATIO + 1)
        self._due_at = rested_at if left or self._behind else max(rested_at, self._due_at)

    async def _orgs_behind(self) -> list[str]:
        return await self._store.read(lambda tx: tx.events.totals.orgs_behind())
