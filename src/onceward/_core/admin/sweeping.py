"""Deletes what has expired and moves on overdue jobs, in every org, a small batch at a time."""

import time
from collections import Counter

from onceward._base.waiting import run_blocking
from onceward._core.events.sweeping import EventSweeper
from onceward._core.jobs.upkeep import JobUpkeep
from onceward._core.keys.commands import SWEEP
from onceward._core.meter import Meter
from onceward._store.contract import FullBackend
from onceward._store.store import Store

#: Small enough that live traffic hardly waits behind a batch.
_ROWS = 200
#: So that the other chores get their turn.
_PASS_SECONDS = 1.0
#: A chunk counts as one event, which is the least that it holds.
_MADE_BY = {"keys": "keys", "event_id_chunks": "events"}


class Sweeper:
    def __init__(self, store: Store, meter: Meter, event_retention_ms: int | None) -> None:
        self._store = store
        self._holds_everything = isinstance(store.backend, FullBackend)
        self._meter = meter
        self._events = EventSweeper(store, event_retention_ms)
        self._jobs = JobUpkeep(store, meter)
        self._owed: Counter[str] = Counter()

    async def sweep_all(self) -> dict[str, int]:
        if self._holds_everything:  # Retention waits for the totals.
            await self._events.totaller.catch_up_all()
        totals: dict[str, int] = {}
        while True:
            swept = await self._expired()
            totals = {table: rows + totals.get(table, 0) for table, rows in swept.items()}
            if not any(swept.values()):
                break
        if self._holds_everything:
            totals |= self._counted({"overdue_jobs": await self._jobs.finish()})
        return totals

    def pass_over_expired(self) -> bool:
        """Says whether more may be left.

        A backlog is cleared gently. But records expire as fast as they once came, so a pass goes on
        until it has deleted as many as this process has made, or a busy store would only grow.
        """
        created = self._meter.take_created()
        created["keys"] += created["steps"]
        self._owed += Counter({table: created[maker] for table, maker in _MADE_BY.items()})
        deadline = time.monotonic() + _PASS_SECONDS
        while True:
            swept = run_blocking(self._expired())
            # Nothing is owed to a table that has run out of expired records.
            self._owed = +Counter({t: n - swept[t] for t, n in self._owed.items() if swept.get(t)})
            if not self._owed or time.monotonic() > deadline:
                return any(swept.values())

    def pass_over_jobs(self) -> bool:
        """Says whether more may be left."""
        if not self._holds_everything:
            return False
        return any(self._counted({"overdue_jobs": run_blocking(self._jobs.pass_if_due())}).values())

    def pass_over_totals(self) -> None:
        if self._holds_everything:
            self._events.totaller.take_turn()

    async def _expired(self) -> dict[str, int]:
        swept = {"keys": await self._store.submit(SWEEP, _ROWS)}
        swept["counters"] = await self._store.write(lambda tx: tx.activity.sweep(_ROWS))
        if self._holds_everything:
            swept |= await self._events.sweep_some()
            swept["job_payloads"] = await self._jobs.erase_old()
        return self._counted(swept)

    def _counted(self, swept: dict[str, int]) -> dict[str, int]:
        for table, rows in swept.items():
            self._meter.swept(table, rows)
        return swept
