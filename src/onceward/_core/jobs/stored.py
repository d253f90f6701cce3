"""A repository as one process works with it. `Repository` is what users see of this."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import TypeVar

from onceward._base.errors import ConfigurationError, NotFound
from onceward._base.forking import around_fork, notice_fork
from onceward._core.jobs import erasure, intake, lifecycle
from onceward._core.jobs.handler import Handler
from onceward._core.jobs.ledger import CHANGE, Change, Changed, Declaration, Ledger
from onceward._core.jobs.model import Message, Receipt, Response
from onceward._core.jobs.reading import LOOK_UP, Found, repository_of, responses_after
from onceward._core.jobs.request import Request, check_name, from_message, is_id
from onceward._core.jobs.waiters import Waiters
from onceward._core.mechanism import Page
from onceward._core.meter import Meter
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.jobs import DEFAULT_PREFIX, RepositoryRecord
from onceward._store.uptime import Uptime

R = TypeVar("R")

#: The waiters' topic for any new response. Their other topics are job ids.
_RESPONSES = None


class StoredRepository:
    def __init__(self, org: str, store: Store, meter: Meter, id: str) -> None:
        self.org = org
        self.id = check_name("A repository's id", id)
        self.location = store.backend.location
        self.key_ids = store.cipher.key_ids
        self.handlers: dict[str, Handler] = {}
        self.declaration = Declaration(None, None, None, {})
        self._store = store
        self._meter = meter
        self._declared: Declaration | None = None
        self._stored_prefix: str | None = None
        self._uptime = Uptime()
        self._reset()
        around_fork(in_child=self._reset)

    def _reset(self) -> None:
        #: Tells each worker in this process of new jobs.
        self.on_new_jobs: list[Callable[[], None]] = []
        self._waiters = Waiters()

    def configure(
        self,
        prefix: str | None = None,
        max_queued: int | None = None,
        retention_ms: int | None = None,
    ) -> None:
        """Note settings and handlers, for the next change that declares the repository."""
        if prefix is not None and check_name("The prefix", prefix).startswith("goog"):
            raise ConfigurationError("Pub/Sub keeps attributes that begin with goog for itself.")
        if max_queued is not None and (type(max_queued) is not int or max_queued < 1):
            raise ConfigurationError(f"max_queued must be 1 or more, not {max_queued!r}.")
        declaration = Declaration(
            prefix or self.declaration.prefix,
            max_queued or self.declaration.max_queued,
            retention_ms or self.declaration.retention_ms,
            {name: handler.record for name, handler in self.handlers.items()},
        )
        if declaration != self.declaration:
            self.declaration = declaration

    async def declare(self) -> None:
        await self.change(lambda ledger: None, declaring=True)

    async def record(self) -> RepositoryRecord:
        return await self._store.read(lambda tx: repository_of(tx, self.org, self.id))

    async def look_up(self, id: str) -> Found:
        found = await self._store.submit(LOOK_UP, (self.org, self.id, id)) if is_id(id) else None
        if found is None:
            raise lifecycle.no_job(self.id, id)
        return found

    async def ended(self, id: str, seconds: float) -> Found | None:
        """The job once it has ended, or None if the time runs out first."""

        async def look() -> Found | None:
            found = await self.look_up(id)
            return None if found[1].ended_at is None else found

        notice_fork()
        return await self._waiters.until(id, look, seconds)

    async def responses(self, position: int, limit: int, seconds: float = 0) -> Page[Response]:
        """The responses after a position. If there is none, it waits that long for one."""

        def read(tx: Transaction) -> Page[Response] | None:
            repository = repository_of(tx, self.org, self.id)
            if repository.head <= position:
                return None
            return responses_after(tx, repository, position, limit)

        notice_fork()
        page = await self._waiters.until(_RESPONSES, partial(self._store.read, read), seconds)
        return page or Page([], str(position))

    async def receive(self, job_type: str, messages: Sequence[Message]) -> list[Receipt]:
        check_name("A job type", job_type)
        prefix = await self._prefix()
        return await self.admit([from_message(job_type, message, prefix) for message in messages])

    async def admit(self, requests: list[Request]) -> list[Receipt]:
        ids = [request.id for request in requests if request.id and request.has_valid_id]
        rows = sum([1 + len(request.payload) // 4000 for request in requests])
        receipts = await self.change(partial(intake.admit, requests), ids, rows, declaring=True)
        outcomes: list[str] = [receipt.outcome for receipt in receipts]
        if "new" in outcomes:
            for tell in self.on_new_jobs:
                tell()
        self._count(outcomes)
        return receipts

    async def move_overdue(self) -> lifecycle.Overdue:
        """One pass. While owners are late it should come often, as it shows the store working."""
        if not await self._store.read(lambda tx: tx.jobs.due(self.id, tx.now, 1).jobs):
            return lifecycle.Overdue()
        overdue, now = await self.change(
            lambda ledger: (lifecycle.move_overdue(ledger, self._uptime), ledger.now)
        )
        self._uptime.saw_commit(now)
        return overdue

    async def strip_log(self) -> None:
        """Leave payloads in their jobs alone, where erasure and encryption reach them."""
        record = await self.record()
        while record.stripped < record.head and await self.change(erasure.strip_log):
            pass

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
        if changed.responded and self._waiters:
            ended: dict[Hashable, object] = {j.id: (changed.repository, j) for j in changed.ended}
            self._waiters.tell({_RESPONSES: None, **ended})
        if changed.ended:
            self._count([job.status for job in changed.ended])
        return changed.result

    async def _prefix(self) -> str:
        if prefix := self.declaration.prefix or self._stored_prefix:
            return prefix
        try:
            self._stored_prefix = (await self.record()).prefix
        except NotFound:
            return DEFAULT_PREFIX
        return self._stored_prefix

    def _count(self, outcomes: list[str]) -> None:
        counts = {outcomes[0]: 1} if len(outcomes) == 1 else Counter(outcomes)
        for outcome, times in counts.items():
            self._meter.count(self.org, "jobs", outcome, times)
