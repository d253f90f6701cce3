"""Jobs and discards in Modigie's JobV2 format."""

import time
from functools import lru_cache

from msgspec import Raw

from onceward._base.jsontext import encode
from onceward._core.jobs.model import REQUEST_ID, Job, Reason, Response, decode_job, members
from onceward._store.tables.jobs import NULL, JobRecord, RepositoryRecord, ResponseRecord

#: Each reason's code, level and title.
_REASONS = {
    "MissingJobIdError": (400, "error", "The request has no id"),
    "InvalidJobIdError": (400, "error", "The request's id is not valid"),
    "DuplicateJobIdError": (409, "error", "The request's id is taken"),
    "JobRejectReason": (400, "error", "The request was rejected"),
    "JobExpireReason": (408, "warning", "The job expired"),
    "JobCancelByUserReason": (499, "info", "The job was canceled"),
    "JobFailReason": (500, "error", "The job failed"),
    "JobDeadlineExceededReason": (504, "error", "The job passed its deadline"),
    "JobResultNotStoredReason": (200, "warning", "The job's result was not kept"),
}
#: Modigie has one type for both kinds of failure, so this one has a title of its own.
WORKER_LOST = (
    "JobFailReason",
    "Its worker stopped answering, so the work may or may not have taken effect. "
    "Check before you send the payload with a new id.",
)


def job_body(repository: RepositoryRecord, job: JobRecord) -> bytes:
    body: dict[str, object] = {
        "id": job.id,
        "name": f"repositories/{repository.id}/jobs/{job.id}",
        "repository": _repository(repository.id, repository.org),
        "jobType": job.job_type,
        "status": job.status,
        "priority": job.priority,
        "payload": job.payload if job.result == NULL or job.status == "failed" else job.result,
        "createTime": timestamp(job.created_at * 1000),
        "updateTime": timestamp(job.updated_at_us),
    }
    if job.started_at is not None:
        body["dispatchTime"] = body["startTime"] = timestamp(job.started_at * 1000)
    if job.ended_at is not None:
        body["endTime"] = timestamp(job.ended_at * 1000)
    if job.expires_at is not None:
        body["expireTime"] = timestamp(job.expires_at * 1000)
    if job.erased_at is not None:
        body["eraseTime"] = timestamp(job.erased_at * 1000)
    if job.reason:
        body["reason"] = _reason(*job.reason)
    return encode(body)


def with_payload(body: Raw, payload: Raw) -> bytes:
    return encode(members(body) | {"payload": payload})


def discard_body(
    repository: RepositoryRecord, job_type: str, reason_type: str, text: str, now: int
) -> bytes:
    return encode(
        {
            "repository": _repository(repository.id, repository.org),
            "jobType": job_type,
            "reason": _reason(reason_type, text),
            "createTime": timestamp(now * 1000),
        }
    )


def public_job(repository: RepositoryRecord, job: JobRecord) -> Job:
    return decode_job(job_body(repository, job))


def public_response(prefix: str, response: ResponseRecord, body: bytes) -> Response:
    attributes = {} if response.request_id is None else {prefix + REQUEST_ID: response.request_id}
    if response.attributes:
        attributes |= {prefix + name: value for name, value in response.attributes.items()}
    return Response.of(prefix, attributes, body)


@lru_cache(maxsize=1024)  # Jobs that share a commit share their times.
def timestamp(microseconds: int) -> str:
    seconds, fraction = divmod(microseconds, 1_000_000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{fraction:06}Z"


@lru_cache(maxsize=1024)
def _repository(id: str, org: str) -> dict[str, object]:
    owner = {"id": org, "name": f"orgs/{org}"}
    return {"id": id, "name": f"repositories/{id}", "repoType": "inpubsub", "org": owner}


def _reason(reason_type: str, text: str) -> Reason:
    code, level, title = _REASONS[reason_type]
    if (reason_type, text) == WORKER_LOST:
        title = "The job's worker was lost"
    return Reason(reason_type, code, level, title, text, f"{title}. {text}")
