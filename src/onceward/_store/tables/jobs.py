"""Jobs in the store: repositories, their jobs, and the log of responses that is their outbox.

Every writer locks its repository's row first. So the rules in `onceward.jobs` never race, and
positions in the log become visible in order, which those of a sequence would not.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from onceward._store.cipher import Cipher
from onceward._store.uptime import grace_ms

DEFAULT_PREFIX = "modigie"
NULL = Raw(b"null")
#: A read of jobs stops at the record that takes it past this.
BATCH_BYTES = 8 * 1024 * 1024


class TypeRecord(Struct, frozen=True):
    every_state: bool = False
    retries: int = 0


class RepositoryRecord(Struct):
    id: str
    org: str
    prefix: str = DEFAULT_PREFIX
    max_queued: int = 5_000_000
    types: dict[str, TypeRecord] = {}
    #: The number of the newest job, and the position of the newest response.
    last_job: int = 0
    head: int = 0
    queued: int = 0
    running: int = 0
    #: How many of the queued jobs of each type may start now.
    ready: dict[str, int] = {}
    #: The position through which a broker has the responses. None if there is no broker.
    published: int | None = None
    publisher: int = 0
    publisher_until: int = 0
    #: How long after a job's end its content is erased. None keeps it.
    retention_ms: int | None = None
    #: The position through which that is done, and when the first job after it ended, if known.
    retained: int = 0
    oldest_retained_at: int = 0
    #: The position through which the log holds no payloads. Schema 5 put some there.
    stripped: int = 0


class JobRecord(Struct, array_like=True, gc=False):
    id: str
    number: int
    job_type: str
    priority: int
    fingerprint: bytes
    #: The request's, as JSON.
    payload: Raw
    created_at: int
    expires_at: int | None
    status: str = "created"
    #: In microseconds, so that it can rise at each change within one transaction.
    updated_at_us: int = 0
    attempts: int = 0
    owner: int | None = None
    #: When its lease lapses, or its pause before a retry ends.
    held_until: int | None = None
    started_at: int | None = None
    ended_at: int | None = None
    #: The kind of reason, and its text.
    reason: tuple[str, str] | None = None
    result: Raw = NULL
    lease_ms: int = 30_000
    #: Where recent requests for its id differed from it, by the position of their discard.
    differences: dict[int, list[str]] | None = None
    erased_at: int | None = None
    #: In an encrypted store, this stands for the payload, result, reason and differences.
    encrypted: bytes | None = None

    @property
    def size(self) -> int:
        return len(self.payload) + len(self.result)

    @property
    def is_ready(self) -> bool:
        return self.status == "enqueued" and self.held_until is None

    @property
    def due_at(self) -> int | None:
        """When the job next needs a look. One that has once started does not expire."""
        if self.status == "processing" and self.held_until is not None:
            return self.held_until - grace_ms(self.lease_ms)
        return self.expires_at if self.is_ready and not self.attempts else self.held_until


class ResponseRecord(Struct, array_like=True, gc=False):
    position: int
    request_id: str | None
    #: Roughly, in bytes.
    size: int
    #: Null for a final response, which is made from its job. Other states lack only the payload.
    body: Raw = NULL
    #: Those other than the request id, without their prefix.
    attributes: dict[str, str] | None = None

    @property
    def is_final(self) -> bool:
        return self.body == NULL

    @property
    def is_discard(self) -> bool:
        return self.attributes is not None


class DiscardRecord(Struct, array_like=True):
    #: The same for each delivery of one message.
    key: bytes
    #: Stands for the request id, which may be any text.
    id_digest: bytes
    position: int
    repository: str
    job_type: str
    request_id: str | None
    reason_type: str
    message_id: str
    created_at: int
    #: Whether the job that has its id was told where the two differ.
    is_explained: bool = False


class Batch(NamedTuple):
    """Jobs in any order. They are those that a read puts first, and never none if it finds one."""

    jobs: list[JobRecord]
    #: They reached `BATCH_BYTES`, so the read may have left some out.
    is_full: bool


class JobTable(Protocol):
    def create_repository(self, repository: RepositoryRecord) -> None:
        """Does nothing if the id is taken."""

    def repository(self, id: str, *, lock: bool = False) -> RepositoryRecord | None:
        """A transaction must take its locks in sorted order."""

    def repositories(self, org: str | None) -> list[RepositoryRecord]:
        """Those of one org or of all, by id."""

    def get(self, repository: str, ids: Collection[str]) -> Batch: ...

    def ids_from(self, repository: str, start: str, above: str, limit: int) -> list[str]:
        """The first ids that begin with `start` and sort after `above`, in order."""

    def ready(self, repository: str, job_type: str, limit: int) -> Batch:
        """The next jobs by priority and then age, or none while the store is being closed."""

    def due(self, repository: str, now: int, limit: int) -> Batch:
        """The jobs that have been due the longest."""

    def overdue_repositories(self, now: int) -> list[tuple[str, str]]:
        """The org and id of each repository that has a job due."""

    def newest(self, repository: str, statuses: Sequence[str], below: int, limit: int) -> Batch:
        """The newest jobs that have one of these statuses, and a number below the one given."""

    def save(
        self,
        repository: RepositoryRecord,
        jobs: Collection[JobRecord],
        responses: Sequence[ResponseRecord],
    ) -> None:
        """Add or replace the jobs, and add the responses. The repository must be locked."""

    def responses(self, repository: str, after: int, limit: int) -> list[ResponseRecord]:
        """Chunks of the log that hold the next `limit` responses, and perhaps some around them.

        They are fewer if they reach `PAGE_BYTES`, but never none if there is one.
        """

    def replace_responses(self, repository: str, responses: Sequence[ResponseRecord]) -> None:
        """Rewrite whole chunks, as `responses` gave them. The repository must be locked."""

    def add_discard(self, discard: DiscardRecord) -> bool:
        """False if its key is known."""

    def discards(
        self, repository: str, id_digest: bytes | None, below: int, limit: int
    ) -> list[DiscardRecord]:
        """Those whose position is below the one given, newest first."""


encode = msgspec.json.Encoder().encode
decode_repository = msgspec.json.Decoder(RepositoryRecord).decode
decode_responses = msgspec.json.Decoder(list[ResponseRecord]).decode
decode_discard = msgspec.json.Decoder(DiscardRecord).decode
_decode_jobs = msgspec.json.Decoder(list[JobRecord]).decode
_decode_content = msgspec.json.Decoder(
    tuple[Raw, Raw, tuple[str, str] | None, dict[int, list[str]] | None]
).decode

_CHUNK_RESPONSES = 100
_CHUNK_BYTES = 16_384


def decode_jobs(repository: str, cipher: Cipher, joined: bytes | None) -> Batch:
    """Read records that the database has joined with commas, so that they travel as one value."""
    if not joined:
        return Batch([], False)
    jobs = _decode_jobs(b"[%b]" % joined)
    for job in jobs:
        if job.encrypted:
            content = _decode_content(cipher.decrypt(job.encrypted, _place(repository, job)))
            job.payload, job.result, job.reason, job.differences = content
            job.encrypted = None
    return Batch(jobs, len(joined) >= BATCH_BYTES)


def renewed_record(cipher: Cipher, record: bytes, repository: str) -> bytes:
    """A stored job under the cipher's first key."""
    [job] = _decode_jobs(b"[%b]" % record)
    if job.encrypted is None:
        return encode(_encrypted(repository, job, cipher))
    return encode(replace(job, encrypted=cipher.renewed(job.encrypted, _place(repository, job))))


def _place(repository: str, job: JobRecord) -> bytes:
    return f"job:{repository}/{job.id}".encode()


def _encrypted(repository: str, job: JobRecord, cipher: Cipher) -> JobRecord:
    content = encode((job.payload, job.result, job.reason, job.differences))
    hidden = cipher.encrypt(content, _place(repository, job))
    return replace(job, payload=NULL, result=NULL, reason=None, differences=None, encrypted=hidden)


def job_rows(repository: str, jobs: Collection[JobRecord], cipher: Cipher) -> list[tuple[Any, ...]]:
    """Each job's name, number, status, queue, priority, due_at and record."""
    return [
        (
            f"{repository}/{job.id}",
            job.number,
            job.status,
            f"{repository}/{job.job_type}" if job.is_ready else None,
            job.priority,
            job.due_at,
            encode(_encrypted(repository, job, cipher) if cipher.key_ids else job),
        )
        for job in jobs
    ]


def response_rows(responses: Sequence[ResponseRecord]) -> list[tuple[int, bytes]]:
    """Responses share rows. Gives each row's last position and its JSON array."""
    rows = []
    start = size = 0
    for end, response in enumerate(responses, 1):
        size += len(response.body)
        if end - start == _CHUNK_RESPONSES or size > _CHUNK_BYTES or end == len(responses):
            rows.append((response.position, encode(responses[start:end])))
            start, size = end, 0
    return rows
