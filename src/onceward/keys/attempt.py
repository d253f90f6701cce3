"""The one run of guarded work that holds a key."""

import logging
from contextvars import ContextVar
from enum import Enum
from typing import Any, Final

from msgspec.structs import replace

from onceward.errors import ConfigurationError
from onceward.fingerprint import derive_key
from onceward.keys.details import decode_details, encode_details
from onceward.keys.keeper import LeaseKeeper
from onceward.keys.outcome import Outcome, encode_outcome
from onceward.keys.policy import KeyPolicy
from onceward.keys.steps import AMEND, FINISH, RELEASE, RENEW
from onceward.store.store import Step, Store
from onceward.store.tables.keys import Claim, Completion, Lease

log = logging.getLogger(__name__)


class Rerun(Enum):
    RERUN = "rerun"


#: What an `on_crash` callback returns once it knows that the lost attempt had no effect.
RERUN: Final = Rerun.RERUN


class Guarded:
    """What `current()` shows to guarded work."""

    __slots__ = ("_seed", "key", "released")

    def __init__(self, key: str | None, seed: bytes) -> None:
        #: None in a request that came without a key.
        self.key = key
        self.released = False
        self._seed = seed

    def derive_key(self, *parts: object) -> str:
        """A key for a downstream call, the same in every attempt at this work."""
        return derive_key(self._seed, *parts)

    def release(self) -> None:
        """Declare that nothing has happened. When this attempt ends, a retry may run afresh."""
        self.released = True


guarded: ContextVar[Guarded] = ContextVar("onceward_guarded")


def current() -> Guarded:
    """The guarded work that this code runs in."""
    try:
        return guarded.get()
    except LookupError:
        raise ConfigurationError(
            "current() works only inside guarded work. In a new thread, pass its value along."
        ) from None


def completion(claim: Claim, policy: KeyPolicy, outcome: Outcome) -> Completion:
    if not policy.store_result:
        outcome = Outcome(outcome.status, [], None)
    stored = encode_outcome(outcome)
    return Completion(claim.id, claim.owner, stored, outcome.failed, policy.retention_ms)


class Attempt(Guarded):
    """Ends in `finish` or `abandon`. The first of those counts, and later ones do nothing."""

    __slots__ = ("_claim", "_keeper", "_policy", "_store", "ended", "recovering")

    def __init__(
        self,
        key: str,
        claim: Claim,
        policy: KeyPolicy,
        store: Store,
        keeper: LeaseKeeper,
    ) -> None:
        Guarded.__init__(self, key, claim.id + claim.fingerprint)
        #: Whether it took the key over from an attempt whose outcome is unknown.
        self.recovering = claim.replaces_lapsed is not None
        self.ended = False
        self._claim = claim
        self._policy = policy
        self._store = store
        self._keeper = keeper
        keeper.hold(claim, policy.deadline_ms)

    async def amend(self, **changes: object) -> bool:
        """Change fields of the key's details, durably. False: this attempt has lost the key."""
        claim = self._claim
        claim.details = encode_details(replace(decode_details(claim.details), **changes))
        return await self._store.submit(AMEND, claim)

    async def finish(self, outcome: Outcome) -> None:
        """Record the outcome, or free the key if it was released. A store fault is not raised."""
        if self.ended:
            return
        self.ended = True
        write: tuple[Step[Any, bool], object]
        if self.released:
            write = RELEASE, self._claim
        else:
            write = FINISH, completion(self._claim, self._policy, outcome)
        try:
            if not await self._store.submit(*write) and not self.released:
                log.warning(
                    "An attempt outlived its lease and lost its key. It may have run twice."
                )
        except BaseException as error:
            # The work is done, so its caller gets the result and the write is sent again.
            self._keeper.owe(*write)
            if not isinstance(error, Exception):
                raise
            log.warning("An outcome is not stored yet, and will be resent: %s", error)
        finally:
            self._keeper.drop(self._claim.owner)

    def abandon(self) -> None:
        """Turn the key unknown, because the work stopped midway. Does not wait."""
        if not self.ended:
            self.ended = True
            self._keeper.drop(self._claim.owner)
            self._keeper.owe(RENEW, [Lease(self._claim.id, self._claim.owner, 0)])
