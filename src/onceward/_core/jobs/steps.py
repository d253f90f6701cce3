"""A job as guarded work. Only once it calls a step or notes something does it get a key."""

import threading
from functools import lru_cache

from onceward._base import waiting
from onceward._base.fingerprint import digest
from onceward._base.times import DAY_MS
from onceward._core.jobs.model import Reject
from onceward._core.keys.attempt import Attempt
from onceward._core.keys.details import Note
from onceward._core.keys.engine import KeyEngine
from onceward._core.keys.erasure import erase_key
from onceward._core.keys.failures import failure
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest, encode_label, key_id
from onceward._core.keys.results import NOT_STORED
from onceward._core.keys.work import Guarded
from onceward._store.contract import Transaction
from onceward._store.tables.jobs import JobRecord

#: A job that has ended never runs again, so its steps are kept only for people to look at.
_RETENTION_SECONDS = 7 * DAY_MS / 1000
_POLL_SECONDS = 0.002


@lru_cache(maxsize=256)
def _policy(lease_ms: int, deadline_seconds: float, resumes: bool) -> KeyPolicy:
    lease = lease_ms / 1000
    return KeyPolicy(
        retention=_RETENTION_SECONDS,
        lease=lease,
        wait=2 * lease,  # The key of a killed worker lapses a little later than its job.
        deadline=deadline_seconds,
        on_crash="resume" if resumes else "hold",
        store_result=False,
    )


def erase_steps(tx: Transaction, org: str, repository: str, id: str) -> None:
    erase_key(tx, org, key_id(org, id, encode_label(("job", repository, id))))


class JobWork(Guarded):
    __slots__ = ("_attempt", "_claiming", "_deadline", "_engine", "_job", "_label", "_retries")

    def __init__(
        self, engine: KeyEngine, repository: str, job: JobRecord, retries: int, deadline: float
    ) -> None:
        self._label = "job", repository, job.id
        super().__init__(job.id, digest(engine.org, *self._label))
        self.reruns_for_ms = DAY_MS if retries else 0
        self._engine = engine
        self._job = job
        self._retries = retries
        self._deadline = deadline
        self._attempt: Attempt | None = None
        self._claiming = threading.Lock()

    @property
    def recovering(self) -> bool:
        return self._job.attempts > 1

    async def note(self, notes: dict[str, Note]) -> None:
        await (await self.holder()).note(notes)

    async def holder(self) -> Attempt:
        while not self._claiming.acquire(blocking=False):  # It must not block an event loop.
            await waiting.sleep(_POLL_SECONDS)
        try:
            self._attempt = self._attempt or await self._claim()
            return self._attempt
        finally:
            self._claiming.release()

    async def end(self, error: BaseException | None) -> None:
        if (attempt := self._attempt) is None:
            return
        if error is None:
            await attempt.finish(NOT_STORED)
        elif not isinstance(error, Exception):
            attempt.abandon()
        else:
            if self._job.attempts <= self._retries and not isinstance(error, Reject):
                attempt.release()
            else:  # No retry is coming.
                attempt.policy = _policy(self._job.lease_ms, self._deadline, False)
            await attempt.finish(failure(error))

    async def _claim(self) -> Attempt:
        # A worker may die between its key's outcome and its job's, and the job then runs again.
        request = KeyRequest(self._label, self._job.fingerprint, repeatable=True)
        policy = _policy(self._job.lease_ms, self._deadline, self._retries > 0)
        attempt = self._engine.new_attempt(request, policy)
        try:
            await self._engine.acquire(attempt)
        except BaseException:
            attempt.abandon()
            raise
        attempt.begun = True
        return attempt
