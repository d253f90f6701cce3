"""The rules for a job that exists: taken by a worker, ended, overdue or canceled."""

import logging
from functools import cache
from typing import NamedTuple

from msgspec import Raw, Struct

from onceward._base.errors import NotFound
from onceward._base.times import MINUTE_MS, SECOND_MS
from onceward._core.jobs.ledger import Ledger, Refusal
from onceward._core.jobs.model import JobStateError
from onceward._core.jobs.reading import newest_first
from onceward._core.jobs.wire import WORKER_LOST
from onceward._store.tables.jobs import JobRecord
from onceward._store.uptime import Uptime, grace_ms

log = logging.getLogger(__name__)

_PER_PASS = 500
_LONGEST_PAUSE_MS = 10 * MINUTE_MS
_EXPIRED = ("JobExpireReason", "It did not start in time. Send the payload with a new id.")


class Ending(Struct, gc=False):
    """A worker's last word on a job that it took."""

    id: str
    owner: int | None
    #: A final status, or `enqueued` for a job that it gives back unstarted.
    status: str
    reason: tuple[str, str] | None = None
    result: bytes | None = None


class CheckIn(Struct):
    """Everything that a worker has to say and ask in one commit. It is safe to send again."""

    #: Marks the jobs that this check-in takes. No other has the same.
    owner: int
    lease_ms: int
    #: How many jobs of each type to take.
    wanted: dict[str, int]
    endings: list[Ending]
    #: The id and owner of each job whose lease is to be renewed.
    renewals: list[tuple[str, int | None]]
    #: Owners of check-ins that got no answer, and so may have taken jobs that nobody will start.
    unanswered: frozenset[int]

    def ids(self) -> list[str]:
        return [ending.id for ending in self.endings] + [id for id, _ in self.renewals]

    def apply(self, ledger: Ledger) -> dict[str, list[JobRecord]]:
        if self.unanswered and ledger.repository.running:
            ledger.save()
            running = newest_first(ledger.tx, ledger.repository, ["processing"])
            for id in [job.id for job in running if job.owner in self.unanswered]:
                _give_back(ledger, existing(ledger, id))
        for ending in self.endings:
            _finish(ledger, ending)
        for id, owner in self.renewals:
            if (job := ledger.find(id)) and job.owner == owner:
                job.held_until = ledger.now + self.lease_ms
                ledger.keep(job)
        return {name: self._take(ledger, name, count) for name, count in self.wanted.items()}

    def _take(self, ledger: Ledger, job_type: str, count: int) -> list[JobRecord]:
        taken = []
        for job in ledger.ready(job_type, count):
            if _expire(ledger, job):
                continue
            job.owner, job.started_at = self.owner, max(ledger.now, job.created_at)
            job.attempts, job.lease_ms = job.attempts + 1, self.lease_ms
            if ledger.type_of(job).every_state:
                ledger.move(job, "dispatching")
            ledger.move(job, "processing", ledger.now + self.lease_ms)
            taken.append(job)
        return taken


def _finish(ledger: Ledger, ending: Ending) -> None:
    job = ledger.find(ending.id)
    if job is None or job.owner != ending.owner:
        if job and job.status == "failed" and ending.status == "completed":
            _keep_late_result(ledger, job, ending)
    elif ending.status == "enqueued":
        _give_back(ledger, job)
    elif ending.status == "failed" and _may_retry(ledger, job):
        job.owner = None
        pause_ms = min(SECOND_MS << min(job.attempts - 1, 20), _LONGEST_PAUSE_MS)
        ledger.move(job, "enqueued", ledger.now + pause_ms)
    else:
        if ending.result:
            job.result = Raw(ending.result)
        ledger.end(job, ending.status, ending.reason)


def _keep_late_result(ledger: Ledger, job: JobRecord, ending: Ending) -> None:
    """For an operator. The requester has had the final response, which must not change."""
    log.warning("Job %s completed after it was failed. See `onceward jobs show`.", job.id)
    if job.erased_at is None:
        job.result = Raw(ending.result) if ending.result else job.payload
        ledger.keep(job)


def _give_back(ledger: Ledger, job: JobRecord) -> None:
    job.attempts -= 1
    job.owner, job.started_at = None, job.started_at if job.attempts else None
    ledger.move(job, "enqueued")


def _may_retry(ledger: Ledger, job: JobRecord) -> bool:
    return job.attempts <= ledger.type_of(job).retries


def _expire(ledger: Ledger, job: JobRecord) -> bool:
    if job.attempts or job.expires_at is None or job.expires_at > ledger.now:
        return False
    ledger.end(job, "canceled", _EXPIRED)
    return True


class Overdue(NamedTuple):
    """What one pass over the overdue jobs did."""

    moved: int = 0
    #: Leases whose owners are late, and those among them that have run out.
    late: int = 0
    lapsed: int = 0


def move_overdue(ledger: Ledger, uptime: Uptime) -> Overdue:
    """Move on some of the jobs whose lease, pause or time to start is over."""
    moved = late = lapsed = 0
    worked_since = cache(uptime.seconds_since)
    ledger.save()  # The rest of this commit's group may have made jobs due, or renewed them.
    for job in ledger.adopt(ledger.tx.jobs.due(ledger.repository.id, ledger.now, _PER_PASS).jobs):
        if job.status == "processing":
            assert job.held_until is not None
            grace = grace_ms(job.lease_ms)
            has_lapsed = job.held_until <= ledger.now
            if not has_lapsed or worked_since(job.held_until - grace) * 1000 < grace:
                late, lapsed = late + 1, lapsed + has_lapsed
                continue
        moved += 1
        if _expire(ledger, job):
            continue
        if job.status == "enqueued" or _may_retry(ledger, job):
            job.owner = None
            ledger.move(job, "enqueued")
        else:
            ledger.end(job, "failed", WORKER_LOST)
    return Overdue(moved, late, lapsed)


def cancel(ledger: Ledger, id: str) -> tuple[JobRecord, bool]:
    """Gives the job, and whether this call canceled it."""
    job = existing(ledger, id)
    if job.status == "canceled":
        return job, False
    if job.status != "enqueued":
        raise Refusal(
            JobStateError(f"Job {id} is {job.status}. Only a job that waits can be canceled.")
        )
    ledger.end(job, "canceled", ("JobCancelByUserReason", "To run it, use a new id."))
    return job, True


def resend(ledger: Ledger, id: str) -> tuple[JobRecord, bool]:
    job = existing(ledger, id)
    if job.ended_at is None:
        raise Refusal(JobStateError(f"Job {id} is {job.status}, so it has no final response yet."))
    ledger.send_final(job)
    return job, True


def no_job(repository: str, id: str) -> NotFound:
    return NotFound(f"{repository} has no job {id!r:.300}. Ids are case-sensitive.")


def existing(ledger: Ledger, id: str) -> JobRecord:
    if (job := ledger.find(id)) is None:
        raise Refusal(no_job(ledger.repository.id, id))
    return job
