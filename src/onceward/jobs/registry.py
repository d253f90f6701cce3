"""An org's repositories, and an operator's view across them."""

import builtins

from onceward.errors import InvalidInput
from onceward.fingerprint import digest
from onceward.jobs.model import STATUSES, Depth, Discard, Job
from onceward.jobs.reading import repository_of
from onceward.jobs.repository import Repository
from onceward.jobs.request import check_name, clip, is_id
from onceward.jobs.wire import public_job
from onceward.mechanism import Mechanism, check_limit, reads
from onceward.meter import Meter
from onceward.store.contract import Transaction
from onceward.store.store import Store
from onceward.times import from_ms
from onceward.waiting import operation


class Jobs(Mechanism):
    def __init__(self, org: str, store: Store, meter: Meter) -> None:
        super().__init__(org, store, meter)
        self._repositories: dict[str, Repository] = {}

    def repository(
        self, id: str, *, prefix: str | None = None, max_queued: int | None = None
    ) -> Repository:
        """The one object for this id. `prefix` replaces `modigie` in message attributes."""
        if check_name("A repository's id", id) not in self._repositories:
            self._repositories.setdefault(id, Repository(self.org, self._store, self._meter, id))
        repository = self._repositories[id]
        if prefix is not None or max_queued is not None:
            repository.configure(prefix, max_queued)
        return repository

    @operation
    async def existing(self, id: str) -> Repository:
        """A repository that the store already has for this org. Raises `NotFound`."""
        if id not in self._repositories:
            await self._store.read(lambda tx: repository_of(tx, self.org, id))
        return self.repository(id)

    @reads
    def list(
        self,
        tx: Transaction,
        repository: str | None = None,
        status: str | None = None,
        limit: int = 100,
    ) -> builtins.list[Job]:
        """Newest first."""
        check_limit(limit)
        if status is not None and status not in STATUSES:
            raise InvalidInput(f"status must be one of {', '.join(STATUSES)}, not {status!r:.40}.")
        if repository is None:
            owners = tx.jobs.repositories(self.org)
        else:
            owners = [repository_of(tx, self.org, repository)]
        found = [
            (owner, job)
            for owner in owners
            for job in tx.jobs.newest(owner.id, [status] if status else STATUSES, limit)
        ]
        found.sort(key=lambda pair: (pair[1].created_at, pair[1].number), reverse=True)
        return [public_job(*pair) for pair in found[:limit]]

    @reads
    def find(self, tx: Transaction, id: str) -> builtins.list[Job]:
        """The job with this request id in each repository that has one."""
        owners = tx.jobs.repositories(self.org) if is_id(id) else []
        return [public_job(owner, job) for owner in owners for job in tx.jobs.get(owner.id, [id])]

    @reads
    def discards(
        self, tx: Transaction, id: str | None = None, limit: int = 100
    ) -> builtins.list[Discard]:
        """Requests that made no job, newest first."""
        check_limit(limit)
        id_digest = None if id is None else digest(clip(id))
        found = [
            discard
            for owner in tx.jobs.repositories(self.org)
            for discard in tx.jobs.discards(owner.id, id_digest, limit)
        ]
        found.sort(key=lambda discard: (discard.created_at, discard.position), reverse=True)
        return [
            Discard(
                d.repository,
                d.job_type,
                d.request_id,
                d.reason_type,
                d.message_id,
                from_ms(d.created_at),
            )
            for d in found[:limit]
        ]

    @reads
    def depth(self, tx: Transaction) -> Depth:
        owners = tx.jobs.repositories(self.org)
        return Depth(
            queued=sum(owner.queued for owner in owners),
            running=sum(owner.running for owner in owners),
            outbox=sum(o.head - o.published for o in owners if o.published is not None),
        )

    @operation
    async def sweep(self, due_by: int | None = None) -> int:
        """In every org, move on some of the jobs whose lease or time to start is over.

        Workers do this for their own repository. Says how many jobs that was. With `due_by`, a
        time on the store's clock, those that fell due later are left.
        """
        settled = 0
        for org, id in await self._store.read(lambda tx: tx.jobs.overdue_repositories(tx.now)):
            settled += await Repository(org, self._store, self._meter, id).settle.aio(due_by)
        return settled
