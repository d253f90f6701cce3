"""The one run of guarded work that holds a key."""

import logging
from typing import Any

from msgspec.structs import replace

from onceward._base.errors import OncewardError, OutcomeUnknown, StoreUnavailable
from onceward._core.keys.commands import AMEND, FINISH, RELEASE, STOP, Withdrawal
from onceward._core.keys.details import Details, Note, add_notes, decode_details, encode_details
from onceward._core.keys.journal import Journal
from onceward._core.keys.outcome import Outcome, encode_outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.renewer import LeaseRenewer
from onceward._core.keys.request import KeyRequest
from onceward._core.keys.warnings import warn_unknown
from onceward._core.keys.work import RERUN, Guarded, Halt, Trouble, current, guarded
from onceward._store.store import Command, Store
from onceward._store.tables.keys import Claim, Completion

__all__ = ["RERUN", "Attempt", "Guarded", "completion", "current", "guarded", "too_late_to_rerun"]

log = logging.getLogger(__name__)


def completion(
    claim: Claim, policy: KeyPolicy, outcome: Outcome, work: Guarded | None = None
) -> Completion:
    """`work` is what ran in the key's own transaction, whose notes are stored only now."""
    if not policy.store_result:
        outcome = Outcome(outcome.status, [], None)
    stored = encode_outcome(outcome)
    done = Completion(claim.id, claim.owner, stored, outcome.failed, policy.retention_ms)
    if work and work.notes:
        add_notes(details := decode_details(claim.details), work.notes)
        done.details = encode_details(details)
    return done


class Attempt(Guarded):
    """Exists before its claim is sent, so that `abandon` can tidy up after any interruption.

    It ends in `finish` or `abandon`. The first of those counts, and later ones do nothing.
    """

    __slots__ = (
        *("_journal", "_renewer", "_last_write", "_store", "age_ms", "begun", "claim", "ended"),
        *("_left_to_retry", "may_hold", "policy", "replaced", "request"),
    )

    def __init__(
        self,
        request: KeyRequest,
        claim: Claim,
        policy: KeyPolicy,
        store: Store,
        renewer: LeaseRenewer,
    ) -> None:
        Guarded.__init__(self, request.label[2], claim.id + claim.fingerprint)
        self.request = request
        self.claim = claim
        self.policy = policy
        #: Whether the store may have its claim, and nobody has yet been told to end that.
        self.may_hold = False
        #: Whether the work may have had an effect.
        self.begun = False
        self.ended = False
        #: The details of the unfinished work that it takes over, and how long ago that began.
        self.replaced: Details | None = None
        self.age_ms = 0
        self._left_to_retry = False
        self._store = store
        self._renewer = renewer
        self._journal: Journal | None = None
        self._last_write: tuple[Command[Any, bool], object] | None = None

    @property
    def recovering(self) -> bool:
        """Whether it took the key over from an attempt whose outcome is unknown."""
        return self.replaced is not None and not self.replaced.awaits_retry

    @property
    def may_be_retried(self) -> bool:
        """Whether a retry would run, if this attempt failed now."""
        halt = self.worst_halt()
        return self.released or (halt is not None and self._resumes_after(halt))

    @property
    def keeps_failure(self) -> bool:
        """Whether retries would get its failure, if this attempt failed now."""
        halt = self.worst_halt()
        return not (self.may_be_retried or (halt and halt.trouble >= Trouble.IN_DOUBT))

    def take_over(self, replaced: Details | None, age_ms: int) -> None:
        """Say whose place its claim will take. Their notes are carried on."""
        self.replaced, self.age_ms = replaced, age_ms
        if replaced and replaced.notes:
            self._change_details(notes=replaced.notes, note_tags=replaced.note_tags)

    def check_rerun(self) -> None:
        """Call it when an `on_crash` callback answers `RERUN`."""
        if self.age_ms >= self.policy.rerun_within_ms:
            raise too_late_to_rerun()

    async def amend(self, **changes: object) -> bool:
        """Change fields of the key's details, durably. False: this attempt has lost the key."""
        self._change_details(**changes)
        return await self._store.submit(AMEND, self.claim)

    async def finish(self, outcome: Outcome) -> None:
        """Record the outcome, or free the key if it was released. A store fault is not raised."""
        if self.ended:
            return
        try:
            if self._journal or self.halts or self.replaced:
                self._last_write = await self._write_after_steps(outcome)
            elif self.released:
                self._last_write = RELEASE, self.claim
            else:
                self._last_write = FINISH, completion(self.claim, self.policy, outcome)
            self.ended = True
            if not await self._store.submit(*self._last_write) and not self.released:
                log.warning(
                    "An attempt outlived its lease and lost its key. It may have run twice."
                )
            self._renewer.drop(self.claim.owner)
            self.may_hold = False
        except OncewardError as error:  # The work is done, so its caller gets the result.
            log.warning("An outcome is not stored yet, and will be resent: %s", error)
        finally:
            self.abandon()

    def abandon(self, cause: str = "The work was interrupted.") -> None:
        """Leave the key to the renewer: unknown if the work stopped midway. Does not wait."""
        self.ended = True
        if not self.may_hold:
            return
        self._renewer.drop(self.claim.owner)
        if self._last_write:
            self._renewer.owe(*self._last_write)
        elif self.begun:
            self._renewer.owe(*self._stop(cause))
        else:
            if self.replaced:
                self.claim.details = encode_details(self.replaced)
            self._renewer.withdraw(Withdrawal(self.claim, restores=self.replaced is not None))
        self.may_hold = False

    async def _write_after_steps(self, outcome: Outcome) -> tuple[Command[Any, bool], object]:
        journal = self.open_journal()
        if not self.inside and not await journal.drain():
            return self._stop("The work ended while one of its steps was still running.")
        halt = self.worst_halt()
        fails = outcome.failed or self.released
        if halt and halt.trouble >= (Trouble.IN_DOUBT if fails else Trouble.BLOCKING):
            return self._stop(halt.cause)
        if fails and self.may_be_retried:
            self.released = self._left_to_retry = True
            if self.recovering and self.policy.repeats_effects:
                # Forgetting the key would let a retry run later than `rerun_within`.
                return self._stop("A rerun did nothing, but an attempt before it may have.")
            if not await self._had_steps(journal):
                return RELEASE, self.claim
            cause = halt.cause if halt else "The work was released after some of its steps."
            return self._stop(f"{cause} A retry goes on from there.", awaits_retry=True)
        done = completion(self.claim, self.policy, outcome)
        if not self.inside and await self._had_steps(journal):
            self._change_details(had_steps=True)
            done.details, done.steps = self.claim.details, journal.prefix
        return FINISH, done

    async def _had_steps(self, journal: Journal) -> bool:
        try:
            return await journal.has_effects(self.inside)
        except StoreUnavailable:
            return True

    def _resumes_after(self, halt: Halt) -> bool:
        return halt.trouble is Trouble.PASSING and self.policy.reruns

    def _stop(self, cause: str, *, awaits_retry: bool = False) -> tuple[Command[Any, bool], object]:
        self._change_details(cause=cause, awaits_retry=awaits_retry)
        if not awaits_retry and not self.inside:
            warn_unknown(self.claim.org, self.claim.label, decode_details(self.claim.details))
        return STOP, self.claim

    def open_journal(self) -> Journal:
        if self._journal is None:
            claim, resumed = self.claim, self.replaced is not None
            journal = Journal(self._store, claim.org, claim.id, self.policy, resumed=resumed)
            self._journal = self._journal or journal  # Another thread's step may have come first.
        return self._journal

    async def note(self, notes: dict[str, Note]) -> None:
        details = decode_details(self.claim.details)
        add_notes(details, notes)
        try:
            stored = await self.amend(notes=details.notes, note_tags=details.note_tags)
        except StoreUnavailable:
            self.halt(None, Trouble.PASSING, "The store was unavailable.")
            raise
        if not stored:
            log.warning("A note came after its attempt had ended or lost its key, and is not kept")

    def _change_details(self, **changes: object) -> None:
        self.claim.details = encode_details(replace(decode_details(self.claim.details), **changes))


def too_late_to_rerun() -> OutcomeUnknown:
    return OutcomeUnknown(
        "The first attempt with this idempotency key stopped midway, longer ago than "
        "rerun_within, so other systems may have forgotten its derived keys. An operator must "
        "check, then run `onceward keys resolve` or `onceward keys release`."
    )
