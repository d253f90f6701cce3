"""The one run of guarded work that holds a key."""

import logging
from contextvars import ContextVar
from enum import Enum
from typing import Any, Final

from msgspec.structs import replace

from onceward.errors import ConfigurationError, OncewardError, OutcomeUnknown
from onceward.fingerprint import derive_key
from onceward.keys.details import decode_details, encode_details
from onceward.keys.keeper import LeaseKeeper
from onceward.keys.outcome import Outcome, encode_outcome
from onceward.keys.policy import KeyPolicy
from onceward.keys.request import KeyRequest
from onceward.keys.steps import AMEND, FINISH, RELEASE, STOP
from onceward.store.store import Step, Store
from onceward.store.tables.keys import Claim, Completion

log = logging.getLogger(__name__)


class Rerun(Enum):
    RERUN = "rerun"


#: What an `on_crash` callback returns once it knows that the lost attempt had no effect.
RERUN: Final = Rerun.RERUN


class Guarded:
    """What `current()` shows to guarded work."""

    __slots__ = ("_seed", "key", "origin", "released", "reruns_for_ms")

    def __init__(self, key: str | None, seed: bytes) -> None:
        #: None in a request that came without a key.
        self.key = key
        self.released = False
        #: The HTTP request that this work is for, if it has a key.
        self.origin: KeyRequest | None = None
        #: How long this work, or any around it, may be run again by itself.
        self.reruns_for_ms = 0
        self._seed = seed

    def derive_key(self, *parts: object) -> str:
        """A key for a downstream call, the same in every attempt at this work."""
        return derive_key(self._seed, *parts)

    def release(self) -> None:
        """Declare that nothing has happened. When this attempt ends, a retry may run afresh."""
        self.released = True


guarded: ContextVar[Guarded | None] = ContextVar("onceward_guarded", default=None)


def current() -> Guarded:
    """The guarded work that this code runs in."""
    if (work := guarded.get()) is None:
        raise ConfigurationError(
            "current() works only inside guarded work. In a new thread, pass its value along."
        )
    return work


def completion(claim: Claim, policy: KeyPolicy, outcome: Outcome) -> Completion:
    if not policy.store_result:
        outcome = Outcome(outcome.status, [], None)
    stored = encode_outcome(outcome)
    return Completion(claim.id, claim.owner, stored, outcome.failed, policy.retention_ms)


class Attempt(Guarded):
    """Exists before its claim is sent, so that `abandon` can tidy up after any interruption.

    It ends in `finish` or `abandon`. The first of those counts, and later ones do nothing.
    """

    __slots__ = (
        *("_keeper", "_last_write", "_store", "age_ms", "begun", "claim", "ended", "may_hold"),
        *("policy", "request"),
    )

    def __init__(
        self,
        request: KeyRequest,
        claim: Claim,
        policy: KeyPolicy,
        store: Store,
        keeper: LeaseKeeper,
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
        #: How long before it took the key over the first attempt began.
        self.age_ms = 0
        self._store = store
        self._keeper = keeper
        self._last_write: tuple[Step[Any, bool], object] | None = None

    @property
    def recovering(self) -> bool:
        """Whether it took the key over from an attempt whose outcome is unknown."""
        return self.claim.replaces_lapsed is not None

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
        if self.released:
            self._last_write = RELEASE, self.claim
        else:
            self._last_write = FINISH, completion(self.claim, self.policy, outcome)
        self.ended = True
        try:
            if not await self._store.submit(*self._last_write) and not self.released:
                log.warning(
                    "An attempt outlived its lease and lost its key. It may have run twice."
                )
            self._keeper.drop(self.claim.owner)
            self.may_hold = False
        except OncewardError as error:  # The work is done, so its caller gets the result.
            log.warning("An outcome is not stored yet, and will be resent: %s", error)
        finally:
            self.abandon()

    def abandon(self, cause: str = "The work was interrupted.") -> None:
        """Leave the key to the keeper: unknown if the work stopped midway. Does not wait."""
        self.ended = True
        if not self.may_hold:
            return
        self._keeper.drop(self.claim.owner)
        if self._last_write:
            self._keeper.owe(*self._last_write)
        elif self.begun:
            self._change_details(cause=cause)
            self._keeper.owe(STOP, self.claim)
        else:
            self._keeper.withdraw(self.claim)
        self.may_hold = False

    def _change_details(self, **changes: object) -> None:
        self.claim.details = encode_details(replace(decode_details(self.claim.details), **changes))


def too_late_to_rerun() -> OutcomeUnknown:
    return OutcomeUnknown(
        "The first attempt with this idempotency key stopped midway, longer ago than "
        "rerun_within, so other systems may have forgotten its derived keys. An operator must "
        "check, then run `onceward keys resolve` or `onceward keys release`."
    )
