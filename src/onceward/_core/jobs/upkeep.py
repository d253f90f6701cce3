"""For every org: moves on overdue jobs, as workers do for their own, and erases old ones."""

import time

from onceward._base import waiting
from onceward._core.jobs import erasure
from onceward._core.jobs.lifecycle import Overdue
from onceward._core.jobs.stored import StoredRepository
from onceward._core.meter import Meter
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.jobs import RepositoryRecord

_IDLE_SECONDS = 10
_WATCH_SECONDS = 0.25


class JobUpkeep:
    def __init__(self, store: Store, meter: Meter) -> None:
        self._store = store
        self._meter = meter
        #: Kept while they have jobs due, since each knows how long the store has worked for.
        self._overdue: dict[tuple[str, str], StoredRepository] = {}
        self._idle_until = 0.0

    async def pass_if_due(self) -> int:
        """For the background thread, which calls often. Says how many jobs it moved on."""
        if time.monotonic() < self._idle_until:
            return 0
        overdue = await self._pass()
        if not (overdue.moved or overdue.late):
            self._idle_until = time.monotonic() + _IDLE_SECONDS
        return overdue.moved

    async def finish(self) -> int:
        """Move on every overdue job. A lapsed lease is first watched for its owner's word."""
        moved = 0
        while (overdue := await self._pass()).moved or overdue.lapsed:
            moved += overdue.moved
            if not overdue.moved:
                await waiting.sleep(_WATCH_SECONDS)
        return moved

    async def erase_old(self) -> int:
        """One batch of each repository that has a retention. Gives 0 only if nothing is due."""

        def due(tx: Transaction) -> list[RepositoryRecord]:
            return [r for r in tx.jobs.repositories(None) if erasure.is_retention_due(r, tx.now)]

        erased = 0
        while not erased and (records := await self._store.read(due)):
            for record in records:
                repository = StoredRepository(record.org, self._store, self._meter, record.id)
                await repository.strip_log()
                erased += await repository.change(erasure.apply_retention)
        return erased

    async def _pass(self) -> Overdue:
        names = await self._store.read(lambda tx: tx.jobs.overdue_repositories(tx.now))
        repositories = self._overdue = {
            (org, id): self._overdue.get((org, id))
            or StoredRepository(org, self._store, self._meter, id)
            for org, id in names
        }
        passes = [await repository.move_overdue() for repository in repositories.values()]
        return Overdue(*map(sum, zip(*passes, strict=True)))
