"""An attempt at one step, and what its end means for the work around it."""

import copy
from functools import lru_cache

from onceward._base.errors import ConfigurationError, KeyReused, OncewardError, OutcomeUnknown
from onceward._base.fingerprint import digest
from onceward._base.times import DAY_MS
from onceward._core.keys.attempt import Attempt
from onceward._core.keys.commands import FINISH, RELEASE
from onceward._core.keys.details import Details, Note
from onceward._core.keys.journal import INSIDE, Journal, Place
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import MAX_KEY_LENGTH, KeyRequest
from onceward._core.keys.work import Guarded, Trouble, guarded
from onceward._core.mechanism import check_text

#: Until the work's own key is finished.
FOR_GOOD_MS = 36_500 * DAY_MS


def check_step_name(name: str) -> str:
    if "#" in check_text("The step's name", name, MAX_KEY_LENGTH) or INSIDE in name:
        raise ConfigurationError(f"A step's name may hold neither '#' nor {INSIDE!r}: {name!r}.")
    return name


@lru_cache(maxsize=4096)
def step_policy(own: KeyPolicy, of_work: KeyPolicy) -> KeyPolicy:
    """A step says what follows a crash inside it. Its times are those of its work."""
    policy = copy.copy(own)
    policy.lease_ms, policy.wait_ms = of_work.lease_ms, of_work.wait_ms
    policy.deadline_ms, policy.rerun_within_ms = of_work.deadline_ms, of_work.rerun_within_ms
    policy.retention_ms = FOR_GOOD_MS
    return policy


def step_request(
    journal: Journal, place: Place, fingerprint: bytes, outline: bytes | None
) -> KeyRequest:
    details = Details(returns=outline, order=journal.calls)
    return KeyRequest(("step", place.name, str(place.number)), fingerprint, details=details)


async def enclosing_work(name: str) -> Guarded:
    if (work := guarded.get()) is None:
        raise ConfigurationError(
            f"The step {name!r} was called outside guarded work. Call it from a function under "
            "@once.idempotent, a guarded request or a job's handler. In a new thread, run it "
            "with contextvars.copy_context().run."
        )
    work = await work.holder()
    if isinstance(work, Attempt) and work.ended:
        raise ConfigurationError(
            f"The step {name!r} was called after its work had ended, so it did not run. "
            "Wait for every step before the work returns."
        )
    return work


async def take_place(work: Guarded, journal: Journal, name: str, fingerprint: bytes) -> Place:
    try:
        place = await journal.take(work.inside + name, fingerprint)
    except OncewardError as error:
        report_refusal(work, Place(name, 0), error)
        raise
    if work.halts:
        work.halts = {at: halt for at, halt in work.halts.items() if at != place}
    return place


def report_refusal(work: Guarded, place: Place, error: OncewardError) -> None:
    """The step was not let in."""
    step = f"The step {str(place) if place.number else place.name!r}"
    if isinstance(error, KeyReused):
        work.halt(place, Trouble.BLOCKING, f"{step} had other arguments than before.")
    elif isinstance(error, OutcomeUnknown):
        work.halt(place, Trouble.BLOCKING, f"{step} may or may not have taken effect.")
    elif error.retryable:
        work.halt(place, Trouble.PASSING, f"{step} could not start: {type(error).__name__}.")


def seed_of(work: Guarded, place: Place, fingerprint: bytes) -> bytes:
    return digest(work.seed, place.name, place.number, fingerprint)


class StepAttempt(Attempt):
    __slots__ = ("_may_come_again", "_place", "_work", "inside", "raised")

    def join(self, work: Guarded, journal: Journal, place: Place) -> None:
        self.key, self.origin, self.reruns_for_ms = work.key, work.origin, work.reruns_for_ms
        #: The name of the exception that it ended in.
        self.raised: str | None = None
        self.seed = seed_of(work, place, self.claim.fingerprint)
        self._work = work
        self._may_come_again = False
        self._place = place
        self.inside = f"{place}{INSIDE}"
        self._journal = journal
        journal.running.add(self)

    async def note(self, notes: dict[str, Note]) -> None:
        await self._work.note(notes)

    def refused(self, error: OncewardError) -> None:
        report_refusal(self._work, self._place, error)
        self._may_come_again = error.retryable

    def abandon(self, cause: str = "The step was interrupted.") -> None:
        journal = self.open_journal()
        is_owed = self.may_hold
        super().abandon(cause)
        if self in journal.running:
            if self.begun or self._last_write or (is_owed and self.recovering):
                self._report(journal, is_owed)
            elif is_owed or self._may_come_again:
                journal.give_back(self._place, self.claim.fingerprint)
            journal.running.discard(self)

    def _report(self, journal: Journal, is_owed: bool) -> None:
        work, place = self._work, self._place
        write = self._last_write and self._last_write[0]
        step = f"The step {str(place)!r}"
        if write is RELEASE or self._left_to_retry:
            journal.give_back(place, self.claim.fingerprint)
            if self.raised:
                work.halt(place, Trouble.PASSING, f"{step} raised {self.raised}.")
        elif write is not FINISH or is_owed:
            halt = self.worst_halt()
            if halt and halt.trouble is Trouble.BLOCKING:
                work.halt(place, halt.trouble, halt.cause)
            else:
                work.halt(place, Trouble.IN_DOUBT, f"{step} was interrupted.")
