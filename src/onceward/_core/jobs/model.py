"""What users of jobs send and get back."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, Self, TypeVar

import msgspec
from msgspec import Struct

from onceward._base.errors import Conflict, InvalidInput
from onceward._base.times import Duration

T = TypeVar("T")

#: The statuses in which a job can be found. It passes through the others within one commit.
STATUSES = ("enqueued", "processing", "completed", "rejected", "failed", "canceled")
DEFAULT_PRIORITY = 50

#: Message attributes, each of which follows the repository's prefix.
REQUEST_ID = "JobRequestId"
EXPIRE_AFTER = "JobExpireAfter"
DISCARD_REASON = "JobDiscardReasonType"
MESSAGE_ID = "PubsubMessageId"
PUBLISH_TIME = "PubsubMessagePublishTime"

Disposition = Literal["new", "duplicate", "replayed", "conflict", "discarded"]


class DuplicateJobIdError(Conflict):
    """The request id belongs to a job with another payload or type."""

    code = "duplicate_job_id"


class InvalidJobIdError(InvalidInput):
    """The request id is missing, or is not a valid one."""

    code = "invalid_job_id"


class JobStateError(Conflict):
    """The job has gone too far, or not far enough, for what was asked."""

    code = "job_state_conflict"


class Reject(Exception):
    """Raise it in a handler to end the job `rejected`. The requester sees the message."""


class JobRequest(Struct):
    """One request of `submit_many`. A tuple of the same values also serves."""

    job_type: str
    id: str
    payload: Any
    priority: int = DEFAULT_PRIORITY
    expire_after: Duration | None = None


class Message(Struct):
    """A request as a broker delivers it."""

    data: bytes = b""
    attributes: dict[str, str] = {}
    id: str = ""
    publish_time: str = ""


class Receipt(Struct, gc=False, rename="camel"):
    """What became of a request."""

    id: str | None
    outcome: Disposition
    #: That of the job, unless the request was discarded.
    status: str | None = None
    discard_reason: str | None = None


class Reason(Struct, rename="camel"):
    """Why a job did not complete."""

    reason_type: str
    code: int
    level: str
    title: str
    body: str
    message: str


class Org(Struct):
    """The org that a job's repository belongs to."""

    id: str
    name: str


class JobRepository(Struct, rename="camel"):
    """The repository that a job belongs to."""

    id: str
    name: str
    repo_type: str
    org: Org


class Job(Struct, rename="camel", omit_defaults=True):
    """A job as its responses show it."""

    id: str
    name: str
    repository: JobRepository
    job_type: str
    status: str
    priority: int
    #: What the handler returned, or else the request's payload.
    payload: Any
    create_time: datetime
    update_time: datetime
    dispatch_time: datetime | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    expire_time: datetime | None = None
    reason: Reason | None = None
    #: When its content was erased. The payload is then empty.
    erase_time: datetime | None = None

    @property
    def ended(self) -> bool:
        """Whether its status is final."""
        return self.end_time is not None


class JobDetails(Struct):
    """A job with what its responses leave out."""

    job: Job
    #: The request's payload, and what the handler returned.
    request: Any
    result: Any
    #: How often its handler has started.
    attempts: int


class Discard(Struct):
    """A request that made no job."""

    repository: str
    job_type: str
    request_id: str | None
    reason_type: str
    message_id: str
    create_time: datetime
    #: For a `DuplicateJobIdError`, where the request differs from the job that has its id: any of
    #: `jobType` and paths such as `payload.person.name`. It is empty for a payload over 256 KiB,
    #: and for all but a job's last ten discards.
    differences: list[str]


class Response(Struct, gc=False):
    """A job's state or a discard, as it is published."""

    attributes: dict[str, str]
    data: bytes
    request_id: str | None
    #: Set if this is a discard.
    discard_reason: str | None

    @classmethod
    def of(cls, prefix: str, attributes: dict[str, str], data: bytes) -> Self:
        get = attributes.get
        return cls(attributes, data, get(prefix + REQUEST_ID), get(prefix + DISCARD_REASON))

    @property
    def body(self) -> Any:
        """The response's JSON, parsed."""
        return decode_value(self.data)

    @property
    def job(self) -> Job | None:
        """The job, or None if this is a discard."""
        return None if self.discard_reason else decode_job(self.data)

    def payload(self, shape: type[T]) -> T:
        """The job's payload as a type of your own. Raises `ValueError` if it does not fit."""
        payload: T = payload_reader(shape)(bytes(_decode_payload(self.data).payload))
        return payload


class Depth(Struct):
    """How many jobs wait and run."""

    queued: int
    running: int
    #: Responses that the broker does not have yet.
    outbox: int


def lossless_number(text: str) -> float | Decimal:
    """A float, as users expect of JSON, unless that would change the number."""
    number = float(text)
    if repr(number) == text:
        return number
    exact = Decimal(text)
    return number if Decimal(repr(number)) == exact else exact


def payload_reader(shape: Any) -> Callable[[bytes], Any]:
    """Reads JSON as a dataclass, struct, TypedDict or pydantic model, or raises `ValueError`."""
    if hasattr(shape, "model_validate_json"):
        return shape.model_validate_json  # type: ignore[no-any-return]
    return msgspec.json.Decoder(shape, float_hook=lossless_number).decode


class _WithPayload(Struct):
    payload: msgspec.Raw


_decode_payload = msgspec.json.Decoder(_WithPayload).decode
members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
decode_value = msgspec.json.Decoder(float_hook=lossless_number).decode
decode_job = msgspec.json.Decoder(Job, float_hook=lossless_number).decode
