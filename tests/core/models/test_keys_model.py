"""Keys as their callers meet them: who may run, what is replayed, and what a crash leaves."""

from dataclasses import dataclass

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from onceward import InProgress, KeyReused, OutcomeUnknown
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys.attempt import Attempt
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest
from tests.core.models.machine import StoreMachine, check, orgs

#: No renewal falls due within a test, so an attempt that is left alone has crashed or is paused.
LEASE_MS, RETENTION_MS = 3_600_000, 7_200_000
REFUSAL = 400
NAMES = [("a:b", "c"), ("a", "b:c"), ("a", "\0😀")]
names = st.sampled_from(NAMES)


@dataclass
class Key:
    attempt: Attempt
    request: bytes
    ends_at: int
    outcome: Outcome | None = None


class KeysMachine(StoreMachine):
    jumps = (1, LEASE_MS - 1, LEASE_MS, RETENTION_MS)

    def __init__(self, once):
        super().__init__(once)
        self.keys = {}
        self.unended = []

    def expected(self, name, request, on_crash):
        """An outcome to replay, an error, or how the work comes to run."""
        key = self.keys.get(name)
        if key is None or (key.outcome and key.ends_at <= self.now):
            return "afresh"
        if key.request != request:
            return "afresh" if key.outcome and key.outcome.status == REFUSAL else KeyReused
        if key.outcome:
            return key.outcome
        if key.ends_at > self.now:
            return InProgress
        return "recovering" if on_crash == "rerun" else OutcomeUnknown

    @rule(
        org=orgs,
        name=names,
        request=st.sampled_from([b"first", b"first", b"other"]),
        on_crash=st.sampled_from(["hold", "rerun"]),
    )
    def call(self, org, name, request, on_crash):
        policy = KeyPolicy(
            lease=LEASE_MS / 1000, retention=RETENTION_MS / 1000, wait=0, on_crash=on_crash
        )
        expected = self.expected((org, name), request, on_crash)
        call = internals(self.orgs[org]).engine.begin(
            KeyRequest(("function", *name), request), policy
        )
        if isinstance(expected, type):
            with pytest.raises(expected):
                run_blocking(call)
        elif isinstance(expected, Outcome):
            assert run_blocking(call) == expected
        else:
            attempt = run_blocking(call)
            assert isinstance(attempt, Attempt)
            assert attempt.recovering == (expected == "recovering")
            self.keys[org, name] = Key(attempt, request, self.now + LEASE_MS)
            self.unended.append(((org, name), attempt))

    @initialize(
        waited=st.sampled_from([0, LEASE_MS - 1, LEASE_MS]), status=st.sampled_from([200, REFUSAL])
    )
    def begin_midway(self, waited, status):
        """Random steps alone seldom get as far as a crash."""
        for name in NAMES:
            self.retry(0, name)
        self.end(1, status)
        self.advance(waited)

    @rule(org=orgs, name=names)
    def retry(self, org, name):
        key = self.keys.get((org, name))
        self.call(org, name, key.request if key else b"first", "hold")

    @precondition(lambda self: self.unended)
    @rule(place=st.integers(0, 3), ending=st.sampled_from([200, REFUSAL, 500, "release", "cancel"]))
    def end(self, place, ending):
        name, attempt = self.unended.pop(place % len(self.unended))
        outcome = Outcome(ending if isinstance(ending, int) else 200, [], b"%d" % self.now)
        if ending == "cancel":
            attempt.abandon()
            self.once._renewer.flush()
        else:
            if ending == "release":
                attempt.release()
            run_blocking(attempt.finish(outcome))

        key = self.keys.get(name)
        if key is None or key.attempt is not attempt:
            return  # It lost the key while it was paused, and must change nothing.
        if ending == "cancel" or (ending == "release" and attempt.recovering):
            key.ends_at = self.now
        elif ending == "release":
            del self.keys[name]
        else:
            key.outcome, key.ends_at = outcome, self.now + RETENTION_MS

    @rule()
    def retry_all(self):
        for org, name in list(self.keys):
            self.retry(org, name)

    def teardown(self):
        for _, attempt in self.unended:
            attempt.abandon()


def test_keys_agree_with_their_model(keys_once):
    check(KeysMachine, keys_once)
