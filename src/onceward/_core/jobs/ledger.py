"""One locked repository within one transaction: its jobs, counts and responses, kept in step."""

from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct
from msgspec.structs import replace

from onceward._base.errors import Conflict, NotFound, OncewardError
from onceward._base.times import DAY_MS
from onceward._core import audit
from onceward._core.jobs.wire import job_body
from onceward._store.contract import Mode, Transaction
from onceward._store.store import Command
from onceward._store.tables.jobs import (
    BATCH_BYTES,
    NULL,
    JobRecord,
    RepositoryRecord,
    ResponseRecord,
    TypeRecord,
)

R = TypeVar("R")

_UNDECLARED = TypeRecord()
_MOST_HELD_BYTES = 4 * BATCH_BYTES


class Declaration(Struct, frozen=True):
    """What a program says of its repository. None leaves a setting as it is."""

    prefix: str | None
    max_queued: int | None
    retention_ms: int | None
    types: dict[str, TypeRecord]


class Change(Struct, Generic[R]):
    org: str
    repository: str
    #: It may raise `Refusal`, but only before it has changed anything.
    apply: Callable[["Ledger"], R]
    #: The jobs that it will look at. A whole group's are read at once.
    ids: Collection[str]
    declaration: Declaration | None


class Changed(Struct, Generic[R]):
    result: R
    repository: RepositoryRecord
    ended: list[JobRecord]
    responded: bool


class Ledger:
    """It holds a bounded number of bytes: past that, it saves what it has and forgets it."""

    def __init__(self, tx: Transaction, repository: RepositoryRecord, ids: Collection[str]) -> None:
        self.tx = tx
        self.now = tx.now
        self.repository = repository
        self.ended: list[JobRecord] = []
        #: Our copies, which may be ahead of the store.
        self._jobs: dict[str, JobRecord] = {}
        self._held_bytes = 0
        self._unsaved: dict[str, JobRecord] = {}
        self._responses: list[ResponseRecord] = []
        self._stale_queues: set[str] = set()
        self._unused_ids: set[str] = set()
        self.read_ahead(ids)

    def read_ahead(self, ids: Collection[str]) -> None:
        """Read at once as many of these jobs as fit in a batch."""
        if ids:
            batch = self.tx.jobs.get(self.repository.id, ids)
            self.adopt(batch.jobs)
            if not batch.is_full:
                self._unused_ids.update(set(ids) - self._jobs.keys())

    def type_of(self, job: JobRecord) -> TypeRecord:
        return self.repository.types.get(job.job_type, _UNDECLARED)

    def find(self, id: str) -> JobRecord | None:
        if id in self._unused_ids:
            return None
        if job := self._jobs.get(id):
            return job
        self._make_room()
        return next(iter(self.adopt(self.tx.jobs.get(self.repository.id, [id]).jobs)), None)

    def ready(self, job_type: str, limit: int) -> list[JobRecord]:
        """The next jobs of a type, in the order in which they should start."""
        if not self.repository.ready.get(job_type):
            return []
        if job_type in self._stale_queues:
            self.save()
        jobs = self.adopt(self.tx.jobs.ready(self.repository.id, job_type, limit).jobs)
        return sorted(jobs, key=lambda job: (-job.priority, job.number))

    def adopt(self, jobs: list[JobRecord]) -> list[JobRecord]:
        """Swap jobs that were just read for our copies."""
        self._held_bytes += sum([job.size for job in jobs])
        return [self._jobs.setdefault(job.id, job) for job in jobs]

    def add(self, job: JobRecord) -> None:
        self._unused_ids.discard(job.id)
        self._held_bytes += job.size
        self.keep(job)

    def keep(self, job: JobRecord) -> None:
        """Have the job saved as it will stand."""
        self._jobs[job.id] = self._unsaved[job.id] = job

    def move(self, job: JobRecord, status: str, held_until: int | None = None) -> None:
        """Put the job in a state that is not final."""
        self._set(job, status, held_until)
        if self.type_of(job).every_state:
            body = job_body(self.repository, replace(job, payload=NULL))
            self.respond(job.id, len(body) + job.size, Raw(body))

    def end(self, job: JobRecord, status: str, reason: tuple[str, str] | None = None) -> None:
        job.ended_at, job.reason, job.owner = max(self.now, job.updated_at_us // 1000), reason, None
        self._set(job, status, None)
        self.ended.append(job)
        self.send_final(job)

    def send_final(self, job: JobRecord) -> None:
        self.respond(job.id, job.size)

    def respond(self, *response: Any) -> None:
        """Add a `ResponseRecord`, given the fields that follow its position."""
        self.repository.stripped += self.repository.stripped == self.repository.head
        self.repository.head += 1
        self._responses.append(record := ResponseRecord(self.repository.head, *response))
        self._held_bytes += record.size
        self._make_room()

    def retain(self, retention_ms: int | None, who: str | None, why: str) -> None:
        repository = self.repository
        if retention_ms != repository.retention_ms:
            repository.retention_ms = retention_ms
            kept = f"{retention_ms / DAY_MS:g} days" if retention_ms else "for good"
            action = "repository.retain"
            audit.record(self.tx, repository.org, action, repository.id, who, why, payloads=kept)

    def save(self) -> None:
        self.tx.jobs.save(self.repository, self._unsaved.values(), self._responses)
        self._unsaved, self._responses, self._stale_queues = {}, [], set()

    def _make_room(self) -> None:
        if self._held_bytes > _MOST_HELD_BYTES:
            self.save()
            self._jobs, self._held_bytes = {}, 0

    def _set(self, job: JobRecord, status: str, held_until: int | None) -> None:
        self._count(job, -1)
        job.status, job.held_until = status, held_until
        job.updated_at_us = max(self.now * 1000, job.updated_at_us + 1)
        self._count(job, 1)
        self.keep(job)

    def _count(self, job: JobRecord, step: int) -> None:
        repository = self.repository
        if job.status == "processing":
            repository.running += step
        elif job.status == "enqueued":
            repository.queued += step
            if job.held_until is None:
                repository.ready[job.job_type] = repository.ready.get(job.job_type, 0) + step
                self._stale_queues.add(job.job_type)


def no_repository(id: str) -> NotFound:
    return NotFound(
        f"There is no repository {id!r:.120}. It is made when its worker first starts or its "
        "first job is submitted from Python."
    )


def _apply_all(tx: Transaction, changes: list[Change[Any]]) -> list[Changed[Any] | Exception]:
    places: dict[str, list[int]] = {}
    for place, change in enumerate(changes):
        places.setdefault(change.repository, []).append(place)
    results: dict[int, Changed[Any] | Exception] = {}
    for id in sorted(places):
        answers = _apply_to_repository(tx, id, [changes[place] for place in places[id]])
        results.update(zip(places[id], answers, strict=True))
    return [results[place] for place in range(len(changes))]


def _apply_to_repository(
    tx: Transaction, id: str, changes: list[Change[Any]]
) -> list[Changed[Any] | Exception]:
    repository = tx.jobs.repository(id, lock=True)
    if repository is None and (founder := next((c for c in changes if c.declaration), None)):
        tx.jobs.create_repository(RepositoryRecord(id, founder.org))
        repository = tx.jobs.repository(id, lock=True)
    if repository is None:
        return [no_repository(id) for _ in changes]
    ledger = Ledger(tx, repository, {job_id for change in changes for job_id in change.ids})
    results = [_apply(ledger, change) for change in changes]
    ledger.save()
    return results


def _apply(ledger: Ledger, change: Change[R]) -> Changed[R] | Exception:
    repository = ledger.repository
    if repository.org != change.org:
        if change.declaration is None:
            return no_repository(repository.id)
        return Conflict(f"The repository id {repository.id} is another org's. Choose a new one.")
    if declared := change.declaration:
        repository.prefix = declared.prefix or repository.prefix
        repository.max_queued = declared.max_queued or repository.max_queued
        repository.types |= declared.types
        if declared.retention_ms:
            ledger.retain(declared.retention_ms, None, "The program sets payload_retention.")
    ledger.ended, head = [], repository.head
    try:
        result = change.apply(ledger)
    except Refusal as refusal:
        return refusal.error
    return Changed(result, repository, ledger.ended, repository.head > head)


class Refusal(Exception):
    """Carries an error to the caller of one change, and lets the rest of its group commit."""

    def __init__(self, error: OncewardError) -> None:
        self.error = error


#: Every write to jobs. One command, so that a process's submitters and workers share their commits.
CHANGE = Command(_apply_all, Mode.GROUP)
