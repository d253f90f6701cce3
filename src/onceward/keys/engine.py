"""Contending for a key: win it, replay its outcome, wait for it, or be refused."""

import os
import random
import time
from collections.abc import Awaitable, Callable
from functools import partial

from onceward import waiting
from onceward.errors import Conflict, InProgress, OutcomeUnknown, Overloaded, StoreUnavailable
from onceward.keys.attempt import Attempt
from onceward.keys.details import encode_details
from onceward.keys.keeper import LeaseKeeper
from onceward.keys.outcome import Outcome
from onceward.keys.policy import KeyPolicy
from onceward.keys.request import KeyRequest, Standing, encode_label, judge, key_id
from onceward.keys.steps import CLAIM, RELEASE, RENEW
from onceward.mechanism import Mechanism
from onceward.meter import Meter
from onceward.store.store import Store
from onceward.store.tables.keys import Claim, KeyRecord, Lease

_FIRST_POLL_SECONDS = 0.002
_SLOWEST_POLL_SECONDS = 0.1
#: Many waiters on one key poll more slowly, so that they leave the store to other keys.
_POLL_SECONDS_PER_WAITER = 0.001

TryClaim = Callable[[Claim], Awaitable[KeyRecord | bool]]


def new_owner() -> int:
    """From the kernel each time, since forks and snapshots copy whatever a process remembers."""
    return (int.from_bytes(os.urandom(8)) >> 2) + 1


class KeyEngine(Mechanism):
    def __init__(self, org: str, store: Store, meter: Meter, keeper: LeaseKeeper) -> None:
        super().__init__(org, store, meter)
        self._keeper = keeper
        self._claim_in_group = partial(store.submit, CLAIM)
        self._waiters: dict[bytes, set[int]] = {}

    def new_claim(self, request: KeyRequest, policy: KeyPolicy) -> Claim:
        label = encode_label(request.label)
        return Claim(
            key_id(self.org, request.label[2], label),
            self.org,
            label,
            request.fingerprint,
            request.credentials,
            new_owner(),
            policy.lease_ms,
            details=encode_details(request.details) if request.details else b"",
        )

    async def begin(self, request: KeyRequest, policy: KeyPolicy) -> Attempt | Outcome:
        """Give an attempt, which the caller must run and end, or the outcome to replay."""
        claim = self.new_claim(request, policy)
        try:
            replay = await self.contend(request, policy, claim, self._claim_in_group)
        except BaseException as error:
            if _may_have_landed(error):
                self._withdraw(claim)
            raise
        return replay or Attempt(request.label[2], claim, policy, self._store, self._keeper)

    async def contend(
        self, request: KeyRequest, policy: KeyPolicy, claim: Claim, try_claim: TryClaim
    ) -> Outcome | None:
        """Try the claim until it wins, or give the outcome to replay."""
        pause = _FIRST_POLL_SECONDS
        deadline = None
        try:
            while (record := await try_claim(claim)) is not True:
                standing = Standing.RUNNING if record is False else judge(request, record)
                if isinstance(standing, Outcome):
                    self._meter.count(self.org, "keys", "replayed")
                    return standing
                if standing is Standing.UNKNOWN and not policy.takes_over_unknown:
                    raise OutcomeUnknown(
                        "The first attempt with this idempotency key stopped midway, and may or "
                        "may not have taken effect. An operator must check, then run "
                        "`onceward keys resolve` or `onceward keys release`."
                    )
                replaces = (
                    record.owner if record and standing is Standing.UNKNOWN else None,
                    record.owner if record and standing is Standing.CORRECTED else None,
                )
                if any(replaces) and replaces != (claim.replaces_lapsed, claim.replaces_done):
                    claim.replaces_lapsed, claim.replaces_done = replaces
                    continue
                claim.replaces_lapsed = claim.replaces_done = None
                deadline = deadline or time.monotonic() + policy.wait_ms / 1000
                pause = await self._pause(claim, pause, deadline)
        except Conflict as error:
            self._meter.count(self.org, "keys", _COUNTED_AS.get(type(error), "conflict"))
            raise
        finally:
            if deadline and (waiters := self._waiters.get(claim.id)) is not None:
                waiters.discard(claim.owner)
                if not waiters:
                    self._waiters.pop(claim.id, None)
        self._meter.count(self.org, "keys", "new")
        return None

    async def _pause(self, claim: Claim, pause: float, deadline: float) -> float:
        """Sleep before the next look at a key, and give the pause after that."""
        left = deadline - time.monotonic()
        if left <= 0:
            raise InProgress(
                "The first attempt with this idempotency key is still running. "
                "Retry shortly with the same key."
            )
        waiters = self._waiters.setdefault(claim.id, set())
        waiters.add(claim.owner)
        seconds = max(pause, len(waiters) * _POLL_SECONDS_PER_WAITER)
        await waiting.sleep(min(seconds * random.uniform(0.5, 1), left))
        return min(pause * 2, _SLOWEST_POLL_SECONDS)

    def _withdraw(self, claim: Claim) -> None:
        """Undo a claim that got no answer. Nothing ran, so it should not turn unknown."""
        if claim.replaces_lapsed:  # What it replaced was unknown, and that must not be forgotten.
            self._keeper.owe(RENEW, [Lease(claim.id, claim.owner, 0)], optional=True)
        else:
            self._keeper.owe(RELEASE, claim, optional=True)


_COUNTED_AS: dict[type, str] = {InProgress: "in_progress", OutcomeUnknown: "unknown"}


def _may_have_landed(error: BaseException) -> bool:
    if isinstance(error, Exception):
        return isinstance(error, StoreUnavailable) and not isinstance(error, Overloaded)
    return True  # Cancelled or interrupted while the claim was on its way.
