"""A user's function for one job type: its payload going in, and its result or error coming out."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple

from onceward._base.errors import ConfigurationError, InvalidInput
from onceward._base.jsontext import encode
from onceward._base.waiting import run_blocking
from onceward._core.jobs.lifecycle import Ending
from onceward._core.jobs.model import Reject, members, payload_reader
from onceward._core.jobs.request import MAX_PAYLOAD_BYTES, clip, dump_payload
from onceward._core.jobs.steps import JobWork
from onceward._core.keys.engine import KeyEngine
from onceward._core.keys.work import guarded
from onceward._core.mechanism import is_async
from onceward._store.tables.jobs import JobRecord, TypeRecord

log = logging.getLogger(__name__)

_running: ContextVar[JobRecord] = ContextVar("onceward_job")


class CurrentJob(NamedTuple):
    """The job that a handler is running."""

    id: str
    job_type: str
    #: From 1. It rises only for a type with `retries`.
    attempt: int


def current_job() -> CurrentJob:
    """Within a handler, the job that it is running."""
    if (job := _running.get(None)) is None:
        raise ConfigurationError("current_job() can only be called within a job's handler.")
    return CurrentJob(job.id, job.job_type, job.attempts)


class Handler:
    def __init__(
        self,
        function: Callable[[Any], Any],
        record: TypeRecord,
        concurrency: int | None,
        deadline_ms: int,
        engine: KeyEngine,
        repository: str,
    ) -> None:
        try:
            inspect.signature(function).bind("payload")
        except TypeError:
            raise ConfigurationError(
                f"A job's handler takes one argument, the payload. {function!r} does not."
            ) from None
        self.function = function
        self.record = record
        self.concurrency = concurrency
        self.deadline_seconds = deadline_ms / 1000
        self._engine = engine
        self._repository = repository
        self.is_async = is_async(function)

    @cached_property
    def read(self) -> Callable[[bytes], Any]:
        """Made when a worker starts, by when the annotation's type has been defined."""
        first = next(iter(inspect.signature(self.function).parameters.values()))
        shape = Any if first.annotation is first.empty else first.annotation
        try:
            if isinstance(shape, str):
                shape = eval(shape, getattr(inspect.unwrap(self.function), "__globals__", {}))
            return payload_reader(shape)
        except (NameError, TypeError) as error:
            raise ConfigurationError(
                f"The payload type of {self.function!r} cannot be read from JSON: {error}."
            ) from None

    def call(self, job: JobRecord) -> Any:
        """The function's result, which is to be awaited if the function is async."""
        _running.set(job)
        try:
            payload = self.read(bytes(job.payload))
        except ValueError as error:
            raise Reject(f"The payload is not valid: {error}") from None
        work = JobWork(
            self._engine, self._repository, job, self.record.retries, self.deadline_seconds
        )
        guarded.set(work)
        try:
            value = self.function(payload)
        except BaseException as error:
            run_blocking(work.end(error))
            raise
        if inspect.isawaitable(value):
            return _ending_after(value, work)
        run_blocking(work.end(None))
        return value


async def _ending_after(value: Awaitable[object], work: JobWork) -> object:
    try:
        result = await value
    except BaseException as error:
        await work.end(error)
        raise
    await work.end(None)
    return result


def returned(job: JobRecord, value: object) -> Ending:
    if value is None:
        return Ending(job.id, job.owner, "completed")
    try:
        return Ending(job.id, job.owner, "completed", None, _with_tags(job, dump_payload(value)))
    except Exception as error:
        # The work is done. To call it failed would invite a second run.
        log.error("The result of job %s cannot be stored: %s", job.id, error)
        cause = clip(str(error)) if isinstance(error, InvalidInput) else "It is not JSON."
        return Ending(job.id, job.owner, "completed", ("JobResultNotStoredReason", cause))


def raised(job: JobRecord, error: BaseException) -> Ending:
    if isinstance(error, Reject):
        return Ending(job.id, job.owner, "rejected", ("JobRejectReason", clip(str(error))))
    log.error("Job %s raised an exception", job.id, exc_info=error)
    # The exception's text may hold secrets, so only the log has it.
    text = f"Its handler raised {type(error).__name__}. The worker's log has the cause."
    return Ending(job.id, job.owner, "failed", ("JobFailReason", text))


def _with_tags(job: JobRecord, result: bytes) -> bytes:
    """Every response echoes the request's tags."""
    if b'"tags"' not in bytes(job.payload) or not result.startswith(b"{"):
        return result
    tags, given = members(job.payload).get("tags"), members(result)
    if tags is None or "tags" in given or len(result) + len(tags) > MAX_PAYLOAD_BYTES:
        return result
    return encode(given | {"tags": tags})
