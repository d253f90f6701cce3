"""Reads of jobs and responses. None of them takes a lock."""

from collections.abc import Collection, Iterator, Sequence

from onceward._core.jobs.ledger import no_repository
from onceward._core.jobs.model import Response
from onceward._core.jobs.request import is_name
from onceward._core.jobs.wire import job_body, public_response, with_payload
from onceward._core.mechanism import Page
from onceward._store.contract import Mode, Transaction
from onceward._store.store import Command
from onceward._store.tables.events import PAGE_BYTES
from onceward._store.tables.jobs import JobRecord, RepositoryRecord, ResponseRecord

Found = tuple[RepositoryRecord, JobRecord]


def repository_of(tx: Transaction, org: str, id: str) -> RepositoryRecord:
    repository = tx.jobs.repository(id) if is_name(id) else None
    if repository is None or repository.org != org:
        raise no_repository(id)
    return repository


def jobs_with(tx: Transaction, repository: str, ids: Collection[str]) -> Iterator[JobRecord]:
    """Those of the jobs that exist, read a batch at a time."""
    while ids:
        batch = tx.jobs.get(repository, ids)
        yield from batch.jobs
        ids = set(ids) - {job.id for job in batch.jobs} if batch.is_full else ()


def newest_first(
    tx: Transaction,
    repository: RepositoryRecord,
    statuses: Sequence[str],
    below: int | None = None,
    at_a_time: int = 1000,
) -> Iterator[JobRecord]:
    """The jobs that have one of these statuses and a lower number, read a batch at a time."""
    below = below or repository.last_job + 1
    while True:
        batch = tx.jobs.newest(repository.id, statuses, below, at_a_time)
        for job in sorted(batch.jobs, key=lambda job: -job.number):
            below = job.number
            yield job
        if not batch.is_full and len(batch.jobs) < at_a_time:
            return


def responses_after(
    tx: Transaction, repository: RepositoryRecord, position: int, limit: int
) -> Page[Response]:
    records: list[ResponseRecord] = []
    size = 0
    for record in tx.jobs.responses(repository.id, position, limit):
        if record.position > position and len(records) < limit and size < PAGE_BYTES:
            records.append(record)
            size += record.size
    ids = {r.request_id for r in records if r.request_id and not r.is_discard}
    jobs: dict[str | None, JobRecord] = {job.id: job for job in jobs_with(tx, repository.id, ids)}
    items: list[Response] = []
    for record in records:
        if record.is_discard:
            body = bytes(record.body)
        elif record.is_final:
            body = job_body(repository, jobs[record.request_id])
        else:
            body = with_payload(record.body, jobs[record.request_id].payload)
        items.append(public_response(repository.prefix, record, body))
    return Page(items, str(records[-1].position if records else position))


def _look_up(tx: Transaction, asked: list[tuple[str, str, str]]) -> list[Found | None]:
    ids: dict[str, set[str]] = {}
    for _, repository_id, id in asked:
        ids.setdefault(repository_id, set()).add(id)
    found = {
        (repository.org, repository_id, job.id): (repository, job)
        for repository_id in ids
        if (repository := tx.jobs.repository(repository_id))
        for job in jobs_with(tx, repository_id, ids[repository_id])
    }
    return [found.get(name) for name in asked]


#: Finds a job by org, repository and id. A command, so that many waiters share one query.
LOOK_UP = Command(_look_up, Mode.READ)
