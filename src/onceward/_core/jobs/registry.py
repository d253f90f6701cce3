"""An org's repositories, and an operator's view across them."""

import builtins
from itertools import islice

from onceward._base.errors import InvalidInput, NotFound
from onceward._base.fingerprint import digest
from onceward._base.times import DAY_MS, Duration, duration_ms
from onceward._base.waiting import operation
from onceward._core.jobs.listing import discard_page, job_page
from onceward._core.jobs.model import STATUSES, Depth, Discard, Job, JobDetails, decode_value
from onceward._core.jobs.reading import jobs_with, newest_first, repository_of
from onceward._core.jobs.repository import Repository, stored_of
from onceward._core.jobs.request import check_name, clip, is_id
from onceward._core.jobs.stored import StoredRepository
from onceward._core.jobs.wire import public_job
from onceward._core.keys.engine import KeyEngine
from onceward._core.mechanism import Mechanism, Page, check_limit, reads
from onceward._core.meter import Meter
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.events import PAGE_BYTES
from onceward._store.tables.jobs import BATCH_BYTES, JobRecord, RepositoryRecord


class Jobs(Mechanism):
    """`once.jobs`: the org's repositories, and their jobs as an operator sees them."""

    def __init__(self, org: str, store: Store, meter: Meter, engine: KeyEngine) -> None:
        super().__init__(org, store, meter)
        self._engine = engine
        self._repositories: dict[str, Repository] = {}

    def repository(
        self,
        id: str,
        *,
        prefix: str | None = None,
        max_queued: int | None = None,
        payload_retention: Duration | None = None,
    ) -> Repository:
        """The one object for this id. A setting that is left out stays as the store has it.

        `prefix` replaces `modigie` in message attributes. `max_queued` bounds the queue.
        `payload_retention` erases each job's payload and result that long after its end.
        """
        if check_name("A repository's id", id) not in self._repositories:
            self._repositories.setdefault(
                id,
                Repository(StoredRepository(self.org, self._store, self._meter, id), self._engine),
            )
        repository = self._repositories[id]
        retention = payload_retention
        retention_ms = None if retention is None else duration_ms("payload_retention", retention)
        stored_of(repository).configure(prefix, max_queued, retention_ms)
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
        *,
        job_type: str | None = None,
        after: str | None = None,
    ) -> Page[Job]:
        """A page of jobs, newest first. It is shorter than `limit` if its payloads are large."""
        check_limit(limit)
        if status is not None and status not in STATUSES:
            raise InvalidInput(f"status must be one of {', '.join(STATUSES)}, not {status!r:.40}.")
        statuses = [status] if status else STATUSES
        return job_page(tx, self._owners(tx, repository), statuses, job_type, after, limit)

    @reads
    def find(self, tx: Transaction, id: str) -> builtins.list[Job]:
        """The job with this request id in each repository that has one, or with this full name."""
        return [public_job(*found) for found in self._named(tx, id, None)]

    @reads
    def search(
        self, tx: Transaction, text: str, limit: int = 100, *, after: str | None = None
    ) -> Page[Job]:
        """A page of the jobs whose id or full name begins with the text, by repository and id."""
        check_limit(limit)
        only, start = _split_name(text)
        last_owner, _, last_id = (after or "").partition("/")
        page, size = Page[Job](), 0
        for owner in tx.jobs.repositories(self.org) if is_id(start) else ():
            if owner.id < last_owner or only not in (None, owner.id):
                continue
            above = last_id if owner.id == last_owner and is_id(last_id) else ""
            for id in tx.jobs.ids_from(owner.id, start, above, limit + 1):
                if len(page) == limit or size >= PAGE_BYTES:
                    page.next = f"{page[-1].repository.id}/{page[-1].id}"
                    return page
                for job in jobs_with(tx, owner.id, [id]):
                    page.append(public_job(owner, job))
                    size += job.size
        return page

    @reads
    def details(self, tx: Transaction, id: str, repository: str | None = None) -> JobDetails:
        """One job, by its id or full name, with its request and result apart. Raises `NotFound`."""
        found = self._named(tx, id, repository)
        if not found:
            place = f"The repository {repository!r:.120}" if repository else f"The org {self.org}"
            raise NotFound(f"{place} has no job {id!r:.300}. A refused request is in the discards.")
        if len(found) > 1:
            owners = ", ".join(owner.id for owner, _ in found)
            raise InvalidInput(f"The id {id} is used in {owners}. Name the repository too.")
        [(owner, job)] = found
        request, result = decode_value(job.payload), decode_value(job.result)
        return JobDetails(public_job(owner, job), request, result, job.attempts)

    @reads
    def discards(
        self, tx: Transaction, id: str | None = None, limit: int = 100, *, after: str | None = None
    ) -> Page[Discard]:
        """A page of the requests that made no job, newest first."""
        check_limit(limit)
        id_digest = None if id is None else digest(clip(id))
        return discard_page(tx, self._owners(tx, None), id_digest, after, limit)

    @reads
    def count_failed(self, tx: Transaction, limit: int = 100) -> int:
        """How many of each repository's newest failed jobs ended in the last day, up to `limit`."""
        check_limit(limit)
        count = 0
        for owner in self._owners(tx, None):
            size = 0
            for job in islice(newest_first(tx, owner, ["failed"], None, limit), limit):
                count += (job.ended_at or 0) > tx.now - DAY_MS
                if (size := size + job.size) > 4 * BATCH_BYTES:
                    break
        return min(count, limit)

    @reads
    def depth(self, tx: Transaction) -> Depth:
        """How many jobs wait and run, and how many responses wait for Pub/Sub."""
        owners = tx.jobs.repositories(self.org)
        return Depth(
            queued=sum(owner.queued for owner in owners),
            running=sum(owner.running for owner in owners),
            outbox=sum(o.head - o.published for o in owners if o.published is not None),
        )

    def _owners(self, tx: Transaction, repository: str | None) -> builtins.list[RepositoryRecord]:
        if repository is None:
            return tx.jobs.repositories(self.org)
        return [repository_of(tx, self.org, repository)]

    def _named(
        self, tx: Transaction, name: str, repository: str | None
    ) -> builtins.list[tuple[RepositoryRecord, JobRecord]]:
        only, id = _split_name(name)
        return [
            (owner, job)
            for owner in (tx.jobs.repositories(self.org) if is_id(id) else ())
            if (only or repository) in (None, owner.id)
            for job in jobs_with(tx, owner.id, [id])
        ]


def _split_name(text: str) -> tuple[str | None, str]:
    """The repository, if this is a job's full name, and the id."""
    match str(text).split("/"):
        case ["repositories", repository, "jobs", id]:
            return repository, id
    return None, text
