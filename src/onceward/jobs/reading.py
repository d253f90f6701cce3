"""Reads of jobs and responses. None of them takes a lock."""

from onceward.jobs.ledger import no_repository
from onceward.jobs.model import Response, ResponsePage
from onceward.jobs.request import is_name
from onceward.jobs.wire import job_body, public_response
from onceward.store.contract import Mode, Transaction
from onceward.store.store import Step
from onceward.store.tables.events import PAGE_BYTES
from onceward.store.tables.jobs import NULL, JobRecord, RepositoryRecord, ResponseRecord

Found = tuple[RepositoryRecord, JobRecord]


def repository_of(tx: Transaction, org: str, id: str) -> RepositoryRecord:
    repository = tx.jobs.repository(id) if is_name(id) else None
    if repository is None or repository.org != org:
        raise no_repository(id)
    return repository


def responses_after(
    tx: Transaction, repository: RepositoryRecord, position: int, limit: int
) -> ResponsePage:
    records: list[ResponseRecord] = []
    size = 0
    for record in tx.jobs.responses(repository.id, position, limit):
        if record.position > position and len(records) < limit and size < PAGE_BYTES:
            records.append(record)
            size += record.size
    finals = {r.request_id for r in records if r.request_id and r.body == NULL}
    jobs = tx.jobs.get(repository.id, finals) if finals else []
    bodies: dict[str | None, bytes] = {job.id: job_body(repository, job) for job in jobs}
    items: list[Response] = []
    for record in records:
        body = bodies[record.request_id] if record.body == NULL else bytes(record.body)
        items.append(public_response(repository.prefix, record, body))
    return ResponsePage(items, str(records[-1].position if records else position))


def _look_up(tx: Transaction, asked: list[tuple[str, str, str]]) -> list[Found | None]:
    ids: dict[str, set[str]] = {}
    for _, repository_id, id in asked:
        ids.setdefault(repository_id, set()).add(id)
    found = {
        (repository.org, repository_id, job.id): (repository, job)
        for repository_id in ids
        if (repository := tx.jobs.repository(repository_id))
        for job in tx.jobs.get(repository_id, ids[repository_id])
    }
    return [found.get(name) for name in asked]


#: Finds a job by org, repository and id. A step, so that many waiters share one query.
LOOK_UP = Step(_look_up, Mode.READ)
