"""A repository: its handlers, and every way to send it requests and read what became of them."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from onceward import audit
from onceward.errors import ConfigurationError, NotFound, TooLarge
from onceward.jobs import intake, lifecycle
from onceward.jobs.bell import Bell
from onceward.jobs.handler import Handler
from onceward.jobs.ledger import CHANGE, Change, Changed, Declaration, Ledger
from onceward.jobs.model import (
    DEFAULT_PRIORITY,
    DuplicateJobIdError,
    Job,
    JobRequest,
    Message,
    Receipt,
    ResponsePage,
)
from onceward.jobs.reading import LOOK_UP, Found, repository_of, responses_after
from onceward.jobs.request import (
    Request,
    check_name,
    each_checked,
    from_message,
    from_values,
    is_id,
)
from onceward.jobs.wire import public_job
from onceward.jobs.worker import Worker, check_concurrency
from onceward.mechanism import Mechanism, check_limit, position_of, reads
from onceward.meter import Meter
from onceward.store.contract import Transaction
from onceward.store.store import Store
from onceward.store.tables.jobs import DEFAULT_PREFIX, JobRecord, RepositoryRecord, TypeRecord
from onceward.times import Duration, duration_ms
from onceward.waiting import operation

R = TypeVar("R")
F = TypeVar("F", bound=Callable[[Any], Any])

MAX_BATCH_BYTES = 64_000_000
#: The bell's topic for any new response. Its other topics are job ids.
_RESPONSES = None


class Repository(Mechanism):
    def __init__(self, org: str, store: Store, meter: Meter, id: str) -> None:
        super().__init__(org, store, meter)
        self.id = check_name("A repository's id", id)
        self.location = store.backend.location
        self.handlers: dict[str, Handler] = {}
        #: Those that run in this process.
        self.workers: list[Worker] = []
        self.declaration = Declaration(None, None, {})
        self._declared: Declaration | None = None
        self._stored_prefix: str | None = None
        self._bell = Bell()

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
            if job_type in self.handlers:
                raise ConfigurationError(f"{self.id} already has a handler for {job_type}.")
            self.handlers[job_type] = Handler(function, record, limit, deadline_ms)
            self.configure()
            return function

        return register

    def configure(self, prefix: str | None = None, max_queued: int | None = None) -> None:
        if prefix is not None and check_name("The prefix", prefix).startswith("goog"):
            raise ConfigurationError("Pub/Sub keeps attributes that begin with goog for itself.")
        if max_queued is not None and (type(max_queued) is not int or max_queued < 1):
            raise ConfigurationError(f"max_queued must be 1 or more, not {max_queued!r}.")
        declaration = Declaration(
            prefix or self.declaration.prefix,
            max_queued or self.declaration.max_queued,
            {name: handler.record for name, handler in self.handlers.items()},
        )
        if declaration != self.declaration:
            self.declaration = declaration

    def worker(self, *, concurrency: int = 10, lease: Duration = 30) -> Worker:
        """A worker, not yet started, that runs up to `concurrency` jobs of each type at once."""
        return Worker(self, concurrency, lease)

    @operation
    async def declare(self) -> None:
        """Record the repository and its job types. Submitting or starting a worker does it too."""
        await self.change(lambda ledger: None, declaring=True)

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
        [receipt] = await self._admit([request])
        if receipt.discard_reason:
            raise DuplicateJobIdError(f"The request id {id} is taken. {intake.ID_TAKEN}")
        return receipt

    @operation
    async def submit_many(self, requests: Iterable[JobRequest | tuple[Any, ...]]) -> list[Receipt]:
        """Ask for many jobs in one commit. A taken id shows in its receipt, as a `conflict`."""
        checked = each_checked(requests, from_values)
        if sum(len(request.payload) for request in checked) > MAX_BATCH_BYTES:
            raise TooLarge(f"A batch's payloads may total {MAX_BATCH_BYTES:,} bytes. Split it.")
        return await self._admit(checked)

    @operation
    async def receive(self, job_type: str, messages: Sequence[Message]) -> list[Receipt]:
        """Store what a broker delivered. Once this returns, each message may be acknowledged."""
        check_name("A job type", job_type)
        prefix = await self._prefix()
        return await self._admit([from_message(job_type, message, prefix) for message in messages])

    @operation
    async def get(self, id: str) -> Job:
        return public_job(*await self.look_up(id))

    @operation
    async def wait(self, id: str, timeout: Duration = 60) -> Job:
        """The job once it has ended, however it did. Raises `TimeoutError`."""

        async def ended() -> Found | None:
            found = await self.look_up(id)
            return None if found[1].ended_at is None else found

        seconds = duration_ms("timeout", timeout, at_least_ms=0) / 1000
        if found := await self._bell.until(id, ended, seconds):
            return public_job(*found)
        raise TimeoutError(f"Job {id} has not ended after {seconds:g} s. Is a worker running?")

    @operation
    async def responses(
        self, after: str | None = None, limit: int = 1000, *, wait: Duration = 0
    ) -> ResponsePage:
        """The next responses, oldest first. A cursor never skips or repeats one."""
        position, limit = position_of(after), check_limit(limit)

        def read(tx: Transaction) -> ResponsePage | None:
            repository = self.record.within(tx)
            if repository.head <= position:
                return None
            return responses_after(tx, repository, position, limit)

        seconds = duration_ms("wait", wait, at_least_ms=0) / 1000
        page = await self._bell.until(_RESPONSES, partial(self._store.read, read), seconds)
        return page or ResponsePage([], str(position))

    @operation
    async def cancel(self, id: str, *, why: str, who: str | None = None) -> Job:
        """End a job that has not started."""
        return await self._by_hand("cancel", lifecycle.cancel, id, who, why)

    @operation
    async def resend(self, id: str, *, why: str, who: str | None = None) -> Job:
        """Send a job's final response again. Nothing runs."""
        return await self._by_hand("resend", lifecycle.resend, id, who, why)

    @operation
    async def settle(self, due_by: int | None = None) -> int:
        """Move on some of the jobs whose lease or time to start is over, and say how many."""
        if not await self._store.read(lambda tx: tx.jobs.due(self.id, tx.now, 1)):
            return 0
        return await self.change(partial(lifecycle.settle, due_by=due_by))

    @reads
    def record(self, tx: Transaction) -> RepositoryRecord:
        return repository_of(tx, self.org, self.id)

    async def look_up(self, id: str) -> Found:
        found = await self._store.submit(LOOK_UP, (self.org, self.id, id)) if is_id(id) else None
        if found is None:
            raise lifecycle.no_job(self.id, id)
        return found

    async def change(
        self,
        apply: Callable[[Ledger], R],
        ids: Collection[str] = (),
        rows: int = 0,
        *,
        declaring: bool = False,
    ) -> R:
        """Apply a rule under the repository's lock, and then tell those who wait."""
        declaration = self.declaration
        news = declaration if declaring and declaration is not self._declared else None
        changed: Changed[R] = await self._store.submit(
            CHANGE, Change(self.org, self.id, apply, ids, news), rows
        )
        self._declared = news or self._declared
        if changed.responded and self._bell.listeners:
            ended: dict[Hashable, object] = {j.id: (changed.repository, j) for j in changed.ended}
            self._bell.ring({_RESPONSES: None, **ended})
        if changed.ended:
            self._count([job.status for job in changed.ended])
        return changed.result

    async def _admit(self, requests: list[Request]) -> list[Receipt]:
        ids = [request.id for request in requests if request.id and request.has_valid_id]
        rows = sum([1 + len(request.payload) // 4000 for request in requests])
        receipts = await self.change(partial(intake.admit, requests), ids, rows, declaring=True)
        outcomes: list[str] = [receipt.outcome for receipt in receipts]
        if "new" in outcomes:
            for worker in self.workers:
                worker.wake()
        self._count(outcomes)
        return receipts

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
                audit.record(ledger.tx, self.org, f"job.{action}", id, who, why, repository=self.id)
            return public_job(ledger.repository, job)

        who, why = audit.signature(who, why)
        if not is_id(id):
            raise lifecycle.no_job(self.id, id)
        return await self.change(apply, [id])

    async def _prefix(self) -> str:
        if prefix := self.declaration.prefix or self._stored_prefix:
            return prefix
        try:
            self._stored_prefix = (await self.record.aio()).prefix
        except NotFound:
            return DEFAULT_PREFIX
        return self._stored_prefix

    def _count(self, outcomes: list[str]) -> None:
        counts = {outcomes[0]: 1} if len(outcomes) == 1 else Counter(outcomes)
        for outcome, times in counts.items():
            self._meter.count(self.org, "jobs", outcome, times)
