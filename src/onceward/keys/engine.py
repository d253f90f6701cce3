"""Contending for a key: win it, replay its outcome, wait for it, or be refused."""

import os
import random
import time
from collections.abc import Awaitable, Callable
from functools import partial

from onceward import waiting
from onceward.errors import Conflict, InProgress, OutcomeUnknown, Overloaded
from onceward.keys.attempt import Attempt, too_late_to_rerun
from onceward.keys.details import decode_details, encode_details
from onceward.keys.keeper import LeaseKeeper
from onceward.keys.lapses import let_owner_renew
from onceward.keys.outcome import Outcome
from onceward.keys.policy import KeyPolicy
from onceward.keys.request import KeyRequest, Standing, encode_label, judge, key_id
from onceward.keys.steps import CLAIM
from onceward.mechanism import Mechanism
from onceward.meter import Meter
from onceward.store.store import Store
from onceward.store.tables.keys import Claim, KeyRecord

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

    def new_attempt(self, request: KeyRequest, policy: KeyPolicy) -> Attempt:
        return Attempt(request, self.new_claim(request, policy), policy, self._store, self._keeper)

    async def begin(self, request: KeyRequest, policy: KeyPolicy) -> Attempt | Outcome:
        """For an HTTP request: an attempt to run and end, or the outcome to replay."""
        attempt = self.new_attempt(request, policy)
        attempt.origin = request
        try:
            replay = await self.acquire(attempt)
        except BaseException:
            attempt.abandon()
            raise
        attempt.begun = True
        return replay or attempt

    async def acquire(self, attempt: Attempt) -> Outcome | None:
        """Win the attempt its key, or give the outcome to replay. If it raises, abandon that."""
        policy = attempt.policy
        try_claim = partial(self._try_claim, attempt)
        if replay := await self.contend(attempt.request, policy, attempt.claim, try_claim):
            return replay
        self._keeper.hold(attempt.claim, policy.deadline_ms)
        if policy.takes_over_unknown:
            attempt.reruns_for_ms = max(attempt.reruns_for_ms, policy.rerun_within_ms)
        return None

    async def _try_claim(self, attempt: Attempt, claim: Claim) -> KeyRecord | bool:
        owner_had_its_chance = False
        while True:
            attempt.may_hold = True
            try:
                record = await self._store.submit(CLAIM, claim)
            except Overloaded:
                attempt.may_hold = False
                raise
            if record is True:
                return True
            attempt.may_hold = False
            if record is False or not record.lapsed:
                return record
            if owner_had_its_chance or decode_details(record.details).cause:
                attempt.age_ms = record.age_ms
                return record
            judge(attempt.request, record)  # A conflict need not wait.
            await let_owner_renew(self._store, claim)
            owner_had_its_chance = True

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
                if record and standing is Standing.UNKNOWN:
                    _check_takeover(policy, record)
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


_COUNTED_AS: dict[type, str] = {InProgress: "in_progress", OutcomeUnknown: "unknown"}


def _check_takeover(policy: KeyPolicy, record: KeyRecord) -> None:
    if not policy.takes_over_unknown:
        raise OutcomeUnknown(
            "The first attempt with this idempotency key stopped midway, and may or may not have "
            "taken effect. An operator must check, then run `onceward keys resolve` or "
            "`onceward keys release`."
        )
    # A callback may still find the result, so only its RERUN is refused.
    if record.age_ms >= policy.rerun_within_ms and not policy.reconcile:
        raise too_late_to_rerun()
