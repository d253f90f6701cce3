"""A repository: its handlers, and every way to send it requests and read what became of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from onceward._base.errors import ConfigurationError, TooLarge
from onceward._base.times import Duration, duration_ms
from onceward._base.waiting import operation
from onceward._core import audit
from onceward._core.jobs import erasure, intake, lifecycle
from onceward._core.jobs.handler import Handler
from onceward._core.jobs.ledger import Ledger
from onceward._core.jobs.model import (
    DEFAULT_PRIORITY,
    DuplicateJobIdError,
    Job,
    JobRequest,
    Message,
    Receipt,
    Response,
)
from onceward._core.jobs.request import check_name, each_checked, from_values, is_id
from onceward._core.jobs.stored import StoredRepository
from onceward._core.jobs.wire import public_job
from onceward._core.jobs.worker import Worker, check_concurrency
from onceward._core.keys.engine import KeyEngine
from onceward._core.mechanism import Page, check_limit, position_of
from onceward._store.tables.jobs import JobRecord, TypeRecord

F = TypeVar("F", bound=Callable[[Any], Any])

MAX_BATCH_BYTES = 64_000_000


class Repository:
    """A set of job types whose request ids are unique together. `once.jobs.repository` gives it."""

    id: str

    def __init__(self, stored: StoredRepository, engine: KeyEngine) -> None:
        self._engine = engine
        self.id = stored.id
        self._stored = stored

    def job(
        self,
        job_type: str,
        *,
        retries: int = 0,
        deadline: Duration = 3600,
        concurrency: int | None = None,
        every_state: bool = False,
    ) -> Callable[[F], F]:
        """Make a function the handler of a job type. `retries` says that it is safe to rerun."""
        check_name("A job type", job_type)
        if type(retries) is not int or retries < 0:
            raise ConfigurationError(f"retries must be 0 or more, not {retries!r}.")
        record = TypeRecord(bool(every_state), retries)
        limit = None if concurrency is None else check_concurrency(concurrency)
        deadline_ms = duration_ms("deadline", deadline)

        def register(function: F) -> F:
            if job_type in self._stored.handlers:
                raise ConfigurationError(f"{self.id} already has a handler for {job_type}.")
            self._stored.handlers[job_type] = Handler(
                function, record, limit, deadline_ms, self._engine, self.id
            )
            self._stored.configure()
            return function

        return register

    def worker(self, *, concurrency: int = 10, lease: Duration = 30) -> Worker:
        """A worker, not yet started, that runs up to `concurrency` jobs of each type at once."""
        return Worker(self._stored, concurrency, lease)

    @operation
    async def declare(self) -> None:
        """Record the repository and its job types. Submitting or starting a worker does it too."""
        await self._stored.declare()

    @operation
    async def submit(
        self,
        job_type: str,
        id: str,
        payload: Any,
        *,
        priority: int = DEFAULT_PRIORITY,
        expire_after: Duration | None = None,
    ) -> Receipt:
        """Ask for a job. Raises `DuplicateJobIdError` if the id is that of another request."""
        request = from_values(JobRequest(job_type, id, payload, priority, expire_after))
        [receipt] = await self._stored.admit([request])
        if receipt.discard_reason:
            raise DuplicateJobIdError(f"The request id {id} is taken. {intake.ID_TAKEN}")
        return receipt

    @operation
    async def submit_many(self, requests: Iterable[JobRequest | tuple[Any, ...]]) -> list[Receipt]:
        """Ask for many jobs in one commit. A taken id shows in its receipt, as a `conflict`."""
        checked = each_checked(requests, from_values)
        if sum(len(request.payload) for request in checked) > MAX_BATCH_BYTES:
            raise TooLarge(f"A batch's payloads may total {MAX_BATCH_BYTES:,} bytes. Split it.")
        return await self._stored.admit(checked)

    @operation
    async def receive(self, job_type: str, messages: Sequence[Message]) -> list[Receipt]:
        """Store what a broker delivered. Once this returns, each message may be acknowledged."""
        return await self._stored.receive(job_type, messages)

    @operation
    async def get(self, id: str) -> Job:
        """The job as it is now. Raises `NotFound`."""
        return public_job(*await self._stored.look_up(id))

    @operation
    async def wait(self, id: str, timeout: Duration = 60) -> Job:
        """The job once it has ended, however it did. Raises `TimeoutError`."""
        seconds = duration_ms("timeout", timeout, at_least_ms=0) / 1000
        if found := await self._stored.ended(id, seconds):
            return public_job(*found)
        raise TimeoutError(f"Job {id} has not ended after {seconds:g} s. Is a worker running?")

    @operation
    async def responses(
        self, after: str | None = None, limit: int = 1000, *, wait: Duration = 0
    ) -> Page[Response]:
        """The next responses, oldest first. `next` is never None, and skips or repeats none."""
        position, limit = position_of(after), check_limit(limit)
        seconds = duration_ms("wait", wait, at_least_ms=0) / 1000
        return await self._stored.responses(position, limit, seconds)

    @operation
    async def cancel(self, id: str, *, why: str, who: str | None = None) -> Job:
        """End a job that has not started."""
        return await self._by_hand("cancel", lifecycle.cancel, id, who, why)

    @operation
    async def resend(self, id: str, *, why: str, who: str | None = None) -> Job:
        """Send a job's final response again. Nothing runs."""
        return await self._by_hand("resend", lifecycle.resend, id, who, why)

    @operation
    async def erase(self, id: str, *, why: str, who: str | None = None) -> Job:
        """Remove a job's payload and result, from its responses too. Its id stays used.

        A job that waits is canceled. One that is running raises `JobStateError`.
        """
        await self._stored.strip_log()
        return await self._by_hand("erase", erasure.erase, id, who, why)

    @operation
    async def retain(self, duration: Duration | None, *, why: str, who: str | None = None) -> None:
        """Erase each job that long after its end, from now on. None keeps jobs for good."""
        retention_ms = None if duration is None else duration_ms("duration", duration)
        signed = audit.signature(who, why)
        await self._stored.change(lambda ledger: ledger.retain(retention_ms, *signed))

    async def _by_hand(
        self,
        action: str,
        rule: Callable[[Ledger, str], tuple[JobRecord, bool]],
        id: str,
        who: str | None,
        why: str,
    ) -> Job:
        def apply(ledger: Ledger) -> Job:
            job, changed = rule(ledger, id)
            if changed:
                org = ledger.repository.org
                audit.record(ledger.tx, org, f"job.{action}", id, who, why, repository=self.id)
            return public_job(ledger.repository, job)

        who, why = audit.signature(who, why)
        if not is_id(id):
            raise lifecycle.no_job(self.id, id)
        return await self._stored.change(apply, [id])


def stored_of(repository: Repository) -> StoredRepository:
    """For our own programs and integrations."""
    return repository._stored
