"""The rules for removing a job's content. Its id and fingerprint stay, so it never runs again."""

from msgspec import Raw

from onceward._core.jobs import lifecycle
from onceward._core.jobs.ledger import Ledger, Refusal
from onceward._core.jobs.model import JobStateError
from onceward._core.jobs.steps import erase_steps
from onceward._core.jobs.wire import with_payload
from onceward._store.tables.jobs import (
    BATCH_BYTES,
    NULL,
    JobRecord,
    RepositoryRecord,
    ResponseRecord,
)

#: Each costs two reads, for its steps, while the repository is locked.
_PER_PASS = 100
_NO_PAYLOAD = Raw(b"{}")
#: The reasons whose text may quote the payload or the result.
_QUOTING = ("JobRejectReason", "JobResultNotStoredReason")


def erase(ledger: Ledger, id: str) -> tuple[JobRecord, bool]:
    """Gives the job, and whether this call erased it. One that still waits is canceled first."""
    job = lifecycle.existing(ledger, id)
    if job.status == "processing":
        raise Refusal(JobStateError(f"Job {id} is processing. Erase it once it has ended."))
    if job.ended_at is None:
        lifecycle.cancel(ledger, id)
    return job, _empty(ledger, job)


def _empty(ledger: Ledger, job: JobRecord) -> bool:
    if job.erased_at is not None:
        return False
    erase_steps(ledger.tx, ledger.repository.org, ledger.repository.id, job.id)
    job.payload, job.result, job.differences, job.erased_at = _NO_PAYLOAD, NULL, None, ledger.now
    if job.reason and job.reason[0] in _QUOTING:
        job.reason = (job.reason[0], "Its cause was erased.")
    ledger.keep(job)
    return True


def is_retention_due(repository: RepositoryRecord, now: int) -> bool:
    return (
        repository.retention_ms is not None
        and repository.retained < _delivered(repository)
        and repository.oldest_retained_at + repository.retention_ms <= now
    )


def apply_retention(ledger: Ledger) -> int:
    """Erase some jobs that ended long enough ago, and say how many.

    The log has final responses in the order in which their jobs ended, so a mark walks along it.
    """
    repository = ledger.repository
    if repository.retention_ms is None:
        return 0
    ledger.save()
    responses = ledger.tx.jobs.responses(repository.id, repository.retained, _PER_PASS)
    ahead = [r for r in responses if repository.retained < r.position <= _delivered(repository)]
    ledger.read_ahead({r.request_id for r in ahead if r.is_final and r.request_id})
    erased = size = 0
    for response in ahead:
        if response.is_final and (job := ledger.find(response.request_id or "")):
            assert job.ended_at is not None
            if job.ended_at + repository.retention_ms > ledger.now:
                repository.oldest_retained_at = job.ended_at
                break
            size += job.size
            erased += _empty(ledger, job)
        repository.retained = response.position
        if size >= BATCH_BYTES:
            break
    return erased


def _delivered(repository: RepositoryRecord) -> int:
    """A result is kept until the broker has it, however old it is."""
    return repository.head if repository.published is None else repository.published


def strip_log(ledger: Ledger) -> bool:
    """Take payloads out of some responses that schema 5 stored. Says whether more are left."""
    repository, table = ledger.repository, ledger.tx.jobs
    ledger.save()
    if responses := table.responses(repository.id, repository.stripped, _PER_PASS):
        stripped = [_stripped(response) for response in responses]
        if stripped != responses:
            table.replace_responses(repository.id, stripped)
        repository.stripped = responses[-1].position
    return repository.stripped < repository.head


def _stripped(response: ResponseRecord) -> ResponseRecord:
    if response.is_final or response.is_discard:
        return response
    body = Raw(with_payload(response.body, NULL))
    return ResponseRecord(response.position, response.request_id, response.size, body)
