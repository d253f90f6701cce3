"""The rules for a request that arrives: a new job, a repeat, or a discard."""

import secrets

from msgspec import Raw
from msgspec.structs import replace

from onceward._base.errors import NotFound, Overloaded
from onceward._base.fingerprint import digest
from onceward._core.jobs.differences import explain
from onceward._core.jobs.ledger import Ledger, Refusal
from onceward._core.jobs.model import DISCARD_REASON, MESSAGE_ID, PUBLISH_TIME, REQUEST_ID, Receipt
from onceward._core.jobs.request import ID_RULE, Request
from onceward._core.jobs.wire import discard_body, timestamp
from onceward._store.tables.jobs import DiscardRecord, JobRecord

ID_TAKEN = "It was first used with another payload or job type. Use a new id for a new job."


def admit(requests: list[Request], ledger: Ledger) -> list[Receipt]:
    """Take all of the requests or none."""
    repository = ledger.repository
    for request in requests:
        # Before any type is declared there is nothing to check against, so producers can go first.
        if repository.types and request.job_type not in repository.types:
            raise Refusal(
                NotFound(
                    f"{repository.id} has no job type {request.job_type!r}. "
                    f"It has {', '.join(sorted(repository.types))}."
                )
            )
    if repository.queued + len(requests) > repository.max_queued:
        new = {r.id for r in requests if r.has_valid_id and r.id and not ledger.find(r.id)}
        if new and repository.queued + len(new) > repository.max_queued:
            raise Refusal(
                Overloaded(
                    f"{repository.id} may queue {repository.max_queued:,} jobs, and has "
                    f"{repository.queued:,}. Retry once its workers have caught up."
                )
            )
    return [_admit(ledger, request) for request in requests]


def _admit(ledger: Ledger, request: Request) -> Receipt:
    if request.id is None:
        advice = f"Set the attribute {ledger.repository.prefix}{REQUEST_ID}."
        return _discard(ledger, request, "MissingJobIdError", advice)
    if not request.has_valid_id:
        return _discard(ledger, request, "InvalidJobIdError", f"{ID_RULE} and nothing else.")
    job = ledger.find(request.id)
    if job is None:
        return Receipt(request.id, "new", _create(ledger, request.id, request).status)
    if job.fingerprint != request.fingerprint:
        return _discard(ledger, request, "DuplicateJobIdError", ID_TAKEN, job)
    if job.ended_at is None:
        return Receipt(job.id, "duplicate", job.status)
    ledger.send_final(job)
    return Receipt(job.id, "replayed", job.status)


def _create(ledger: Ledger, id: str, request: Request) -> JobRecord:
    ledger.repository.last_job += 1
    job = JobRecord(
        id,
        ledger.repository.last_job,
        request.job_type,
        request.priority,
        request.fingerprint,
        request.payload,
        ledger.now,
        request.expire_after_ms and ledger.now + request.expire_after_ms,
    )
    ledger.add(job)
    if ledger.type_of(job).every_state:
        ledger.move(job, "created")
        if not request.fault:
            ledger.move(job, "validated")
    if request.fault:
        ledger.end(job, "rejected", ("JobRejectReason", request.fault))
    else:
        ledger.move(job, "enqueued")
    return job


def _discard(
    ledger: Ledger, request: Request, reason_type: str, text: str, job: JobRecord | None = None
) -> Receipt:
    repository = ledger.repository
    message_id = request.message_id or secrets.token_hex(16)
    record = DiscardRecord(
        digest(repository.id, message_id, request.id, request.fingerprint),
        digest(request.id),
        repository.head + 1,
        repository.id,
        request.job_type,
        request.id,
        reason_type,
        message_id,
        ledger.now,
    )
    job = job and replace(job)  # A copy, since this may turn out to be a second delivery.
    record.is_explained = job is not None and explain(job, request, record.position)
    if ledger.tx.jobs.add_discard(record):  # Or else the broker has delivered it before.
        if job and record.is_explained:
            ledger.keep(job)
        body = discard_body(repository, request.job_type, reason_type, text, ledger.now)
        attributes = {
            DISCARD_REASON: reason_type,
            MESSAGE_ID: message_id,
            PUBLISH_TIME: request.publish_time or timestamp(ledger.now * 1000),
        }
        ledger.respond(request.id, len(body), Raw(body), attributes)
    return Receipt(
        request.id, "conflict" if request.has_valid_id else "discarded", None, reason_type
    )
