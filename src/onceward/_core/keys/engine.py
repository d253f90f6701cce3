"""Contending for a key: win it, replay its outcome, wait for it, or be refused."""

import random
import time
from collections.abc import Awaitable, Callable
from functools import partial

from onceward._base import waiting
from onceward._base.errors import Conflict, InProgress, OncewardError, OutcomeUnknown, Overloaded
from onceward._base.randomness import random_bytes
from onceward._base.tracing import trace_id
from onceward._core.keys.attempt import Attempt, too_late_to_rerun
from onceward._core.keys.commands import CLAIM
from onceward._core.keys.details import Details, decode_details, encode_details, this_process
from onceward._core.keys.journal import Journal, Place, place_of, read_steps
from onceward._core.keys.lapses import Lapse, declare_lost, let_owner_renew
from onceward._core.keys.outcome import RELEASED, Outcome, encode_outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.renewer import LeaseRenewer
from onceward._core.keys.request import (
    KeyRequest,
    Standing,
    decode_label,
    encode_label,
    judge,
    key_id,
)
from onceward._core.keys.steps import StepAttempt
from onceward._core.keys.warnings import warn_refused
from onceward._core.keys.work import Guarded
from onceward._core.mechanism import Mechanism
from onceward._core.meter import Meter
from onceward._store.store import Store
from onceward._store.tables.keys import Claim, KeyRecord

_FIRST_POLL_SECONDS = 0.002
_SLOWEST_POLL_SECONDS = 0.1
#: Many waiters on one key poll more slowly, so that they leave the store to other keys.
_POLL_SECONDS_PER_WAITER = 0.001

TryClaim = Callable[[Claim], Awaitable[KeyRecord | bool]]


def new_owner() -> int:
    return (int.from_bytes(random_bytes(8)) >> 2) + 1


class KeyEngine(Mechanism):
    def __init__(self, org: str, store: Store, meter: Meter, renewer: LeaseRenewer) -> None:
        super().__init__(org, store, meter)
        self._renewer = renewer
        self._waiters: dict[bytes, set[int]] = {}

    def new_claim(self, request: KeyRequest, policy: KeyPolicy) -> Claim:
        label = encode_label(request.label)
        details = request.details or Details()
        details.process, details.heals = this_process(), policy.takes_over_unknown
        details.request_id = details.request_id or trace_id()
        return Claim(
            key_id(self.org, request.label[2], label),
            self.org,
            label,
            request.fingerprint,
            request.credentials,
            new_owner(),
            policy.lease_ms,
            details=encode_details(details),
        )

    def new_attempt(self, request: KeyRequest, policy: KeyPolicy) -> Attempt:
        return Attempt(request, self.new_claim(request, policy), policy, self._store, self._renewer)

    def new_step_claim(
        self, request: KeyRequest, policy: KeyPolicy, journal: Journal, place: Place
    ) -> Claim:
        claim = self.new_claim(request, policy)
        claim.id, claim.org = journal.id_of(place), journal.org
        return claim

    def new_step(
        self, request: KeyRequest, policy: KeyPolicy, work: Guarded, journal: Journal, place: Place
    ) -> StepAttempt:
        claim = self.new_step_claim(request, policy, journal, place)
        attempt = StepAttempt(request, claim, policy, self._store, self._renewer)
        attempt.join(work, journal, place)
        return attempt

    async def begin(
        self, request: KeyRequest, policy: KeyPolicy, finds_namesakes: bool = False
    ) -> Attempt | Outcome:
        """For an HTTP request: an attempt to run and end, or the outcome to replay."""
        attempt = self.new_attempt(request, policy)
        attempt.claim.has_namesake = finds_namesakes or None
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
        try:
            if replay := await self.contend(attempt.request, policy, attempt.claim, try_claim):
                return replay
        except OncewardError as error:
            if isinstance(attempt, StepAttempt):
                attempt.refused(error)
            raise
        self._renewer.hold(attempt.claim, policy.deadline_ms)
        if policy.takes_over_unknown:
            attempt.reruns_for_ms = max(attempt.reruns_for_ms, policy.rerun_within_ms)
        return None

    async def _try_claim(self, attempt: Attempt, claim: Claim) -> KeyRecord | bool:
        if not (claim.replaces_lapsed or claim.replaces_done):
            attempt.replaced = None
        attempt.may_hold = True
        try:
            record = await self._store.submit(CLAIM, claim)
        except Overloaded:
            attempt.may_hold = False
            raise
        if record is True:
            return True
        attempt.may_hold = False
        return await self._meet(attempt, record)

    async def _meet(self, attempt: Attempt, record: KeyRecord | bool) -> KeyRecord | bool:
        if isinstance(record, bool) or not (record.lapsed or _runs_again(attempt.request, record)):
            attempt.replaced = None
            return record
        return await self._prepare_takeover(attempt, record)

    async def _prepare_takeover(self, attempt: Attempt, record: KeyRecord) -> KeyRecord | bool:
        """Gives the record if it may be judged, or False if it is to be looked at again."""
        claim, details = attempt.claim, decode_details(record.details)
        judge(attempt.request, record)  # A conflict need not wait.
        if not record.lapsed:
            details.awaits_retry = True
            attempt.take_over(details, 0)
            return record
        # The owner of a step is that of its work, which has been judged already.
        if not isinstance(attempt, StepAttempt):
            if not details.cause:
                await let_owner_renew(self._store, claim)
                await declare_lost(
                    self._store, Lapse(self.org, claim.id, claim.label, record.owner)
                )
                now = await self._store.read(lambda tx: tx.keys.get(claim.id))
                if now is None or not now.lapsed or now.owner != record.owner:
                    return await self._meet(attempt, now or False)
                record, details = now, decode_details(now.details)
            if attempt.policy.reruns and not await self._steps_allow_resuming(claim, record):
                return False
        attempt.take_over(details, record.age_ms)
        return record

    async def _steps_allow_resuming(self, claim: Claim, record: KeyRecord) -> bool:
        """Refuse now, rather than from inside the work, what one of its steps would refuse."""
        steps = await self._store.read(lambda tx: read_steps(tx, self.org, claim.id))
        for step in steps:
            if step.lapsed and _waits_for_a_person(decode_details(step.details)):
                warn_refused(self.org, claim.label, record.owner)
                raise OutcomeUnknown(
                    f"An attempt with this idempotency key stopped inside its step "
                    f"{str(place_of(step))!r}, which may or may not have taken effect. An operator "
                    "must check, then run `onceward keys resolve` or `onceward keys release` "
                    "with --step."
                )
        return all(step.lapsed or step.finished_at is not None for step in steps)

    async def contend(
        self, request: KeyRequest, policy: KeyPolicy, claim: Claim, try_claim: TryClaim
    ) -> Outcome | None:
        """Try the claim until it wins, or give the outcome to replay."""
        pause = _FIRST_POLL_SECONDS
        deadline = None
        mechanism = "steps" if request.label[0] == "step" else "keys"
        try:
            while (record := await try_claim(claim)) is not True:
                standing = Standing.RUNNING if record is False else judge(request, record)
                if isinstance(standing, Outcome):
                    self._meter.count(self.org, mechanism, "replayed")
                    return standing
                if record and standing is Standing.UNKNOWN:
                    _check_takeover(policy, claim, record)
                replaces = (
                    record.owner if record and standing is Standing.UNKNOWN else None,
                    record.owner if record and standing in _REPLACEABLE else None,
                )
                if any(replaces) and replaces != (claim.replaces_lapsed, claim.replaces_done):
                    claim.replaces_lapsed, claim.replaces_done = replaces
                    continue
                claim.replaces_lapsed = claim.replaces_done = None
                deadline = deadline or time.monotonic() + policy.wait_ms / 1000
                pause = await self._pause(claim, pause, deadline)
        except Conflict as error:
            self._meter.count(self.org, mechanism, _COUNTED_AS.get(type(error), "conflict"))
            raise
        finally:
            if deadline and (waiters := self._waiters.get(claim.id)) is not None:
                waiters.discard(claim.owner)
                if not waiters:
                    self._waiters.pop(claim.id, None)
        self._meter.count(self.org, mechanism, "new")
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


_REPLACEABLE = Standing.CORRECTED, Standing.RELEASED
_RELEASED = encode_outcome(RELEASED)
_COUNTED_AS: dict[type, str] = {InProgress: "in_progress", OutcomeUnknown: "unknown"}


def _runs_again(request: KeyRequest, record: KeyRecord) -> bool:
    return record.outcome == _RELEASED or (request.repeatable and record.outcome is not None)


def _waits_for_a_person(step: Details) -> bool:
    return not (step.heals or step.awaits_retry)


def _check_takeover(policy: KeyPolicy, claim: Claim, record: KeyRecord) -> None:
    if refusal := _refusal_to_take_over(policy, record):
        if decode_label(claim.label)[0] != "step":  # Its work is warned of instead.
            warn_refused(claim.org, claim.label, record.owner)
        raise refusal


def _refusal_to_take_over(policy: KeyPolicy, record: KeyRecord) -> OutcomeUnknown | None:
    awaits_retry = decode_details(record.details).awaits_retry
    if not (policy.takes_over_unknown or awaits_retry):
        return OutcomeUnknown(
            "The first attempt with this idempotency key stopped midway, and may or may not have "
            "taken effect. An operator must check, then run `onceward keys resolve` or "
            "`onceward keys release`."
        )
    # A callback may still find the result, so only its RERUN is refused.
    if record.age_ms >= policy.rerun_within_ms and (awaits_retry or not policy.reconcile):
        return too_late_to_rerun()
    return None
