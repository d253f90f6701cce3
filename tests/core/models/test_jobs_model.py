"""Jobs against a dictionary. The machine plays the workers, so it can lose one at any step."""

import itertools
from collections import Counter
from dataclasses import dataclass
from functools import partial

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from onceward._base.waiting import run_blocking
from onceward._core.jobs.lifecycle import CheckIn, Ending, move_overdue
from onceward._core.jobs.model import JobStateError, Message
from onceward._core.jobs.repository import stored_of
from onceward._store.uptime import Uptime
from tests.core.models.machine import StoreMachine, check

LEASE_MS, PAUSE_MS = 5000, 1000
#: How often each job type may be run again.
RETRIES = {"careful": 0, "safe": 1}
#: Spellings of a payload, each with what it means.
PAYLOADS = {b'{"n":1,"m":2}': "first", b'{"m": 2.0, "n": 1}': "first", b'{"n":2}': "other"}
job_types = st.sampled_from(list(RETRIES))
_owners = itertools.count(1)


class NeverDown(Uptime):
    def seconds_since(self, store_time):
        return float("inf")


@dataclass
class Job:
    type: str
    payload: str
    priority: int
    status: str = "enqueued"
    attempts: int = 0
    owner: int | None = None
    #: The end of its lease, or of its pause before a retry.
    held_until: int | None = None


class JobsMachine(StoreMachine):
    jumps = (1, PAUSE_MS, LEASE_MS - 1, LEASE_MS)

    def __init__(self, once):
        super().__init__(once)
        self.repository = self.orgs[0].jobs.repository(self.orgs[0].org_name)
        for name, retries in RETRIES.items():
            self.repository.job(name, retries=retries)(lambda payload: payload)
        self.repository.declare()
        self.jobs, self.messages, self.taken, self.discarded = {}, [], [], set()
        self.owed, self.cursor = Counter(), None

    def check_in(self, *, wanted=None, endings=(), renewals=(), unanswered=()):
        owner = next(_owners)
        check_in = CheckIn(
            owner, LEASE_MS, wanted or {}, list(endings), list(renewals), frozenset(unanswered)
        )
        return owner, run_blocking(
            stored_of(self.repository).change(check_in.apply, check_in.ids())
        )

    def end(self, id, status):
        job = self.jobs[id]
        job.status, job.owner, job.held_until = status, None, None
        self.owed[id, status] += 1

    def requeue(self, job, held_until=None):
        job.status, job.owner, job.held_until = "enqueued", None, held_until

    def deliver(self, number):
        id, job_type, payload, priority = self.messages[number]
        job = self.jobs.get(id)
        if job is None:
            expected, self.jobs[id] = "new", Job(job_type, PAYLOADS[payload], priority)
        elif (job.type, job.payload) != (job_type, PAYLOADS[payload]):
            expected = "conflict"
            self.owed[id, "DuplicateJobIdError"] += number not in self.discarded
            self.discarded.add(number)
        elif job.status in ("enqueued", "processing"):
            expected = "duplicate"
        else:
            expected = "replayed"
            self.owed[id, job.status] += 1
        data = b'{"payload": %s, "priority": %d}' % (payload, priority)
        message = Message(data, {"modigieJobRequestId": id}, f"message-{number}")
        assert [r.outcome for r in self.repository.receive(job_type, [message])] == [expected]

    @rule(
        id=st.sampled_from(["a", "A", "b", "c"]),
        job_type=job_types,
        payload=st.sampled_from(list(PAYLOADS)),
        priority=st.sampled_from([50, 90]),
        then_take=st.booleans(),
    )
    def publish(self, id, job_type, payload, priority, then_take):
        self.messages.append((id, job_type, payload, priority))
        self.deliver(len(self.messages) - 1)
        if then_take:
            self.take(job_type, 1)

    @initialize(waited=st.sampled_from([0, LEASE_MS - 1, LEASE_MS]))
    def begin_midway(self, waited):
        """Random steps alone seldom get as far as a lost worker."""
        for id, job_type in zip("aA", RETRIES, strict=True):
            self.publish(id, job_type, next(iter(PAYLOADS)), 50, then_take=True)
        self.advance(waited)

    @rule(place=st.integers(0, 9))
    def redeliver(self, place):
        self.deliver(place % len(self.messages))

    @rule(job_type=job_types, count=st.integers(1, 2))
    def take(self, job_type, count):
        ready = [
            id
            for id, job in self.jobs.items()
            if (job.type, job.status, job.held_until) == (job_type, "enqueued", None)
        ]
        expected = sorted(ready, key=lambda id: -self.jobs[id].priority)[:count]
        owner, taken = self.check_in(wanted={job_type: count})
        assert [job.id for job in taken[job_type]] == expected
        for id in expected:
            job = self.jobs[id]
            job.status, job.owner, job.held_until = "processing", owner, self.now + LEASE_MS
            job.attempts += 1
            assert job.attempts <= 1 + RETRIES[job_type]
            self.taken.append((id, owner))

    @rule(
        place=st.integers(1, 3),
        word=st.sampled_from(["completed", "failed", "rejected", "renew", "unanswered"]),
    )
    def report(self, place, word):
        """A worker speaks, perhaps for the second time, or long after it lost the job."""
        id, owner = self.taken[-min(place, len(self.taken))]
        job = self.jobs[id]
        if word == "unanswered":
            self.check_in(unanswered=[owner])
            for job in self.jobs.values():
                if job.owner == owner:
                    job.attempts -= 1
                    self.requeue(job)
        elif word == "renew":
            self.check_in(renewals=[(id, owner)])
            if job.owner == owner:
                job.held_until = self.now + LEASE_MS
        else:
            self.check_in(endings=[Ending(id, owner, word)])
            if job.owner == owner and word == "failed" and job.attempts <= RETRIES[job.type]:
                self.requeue(job, self.now + PAUSE_MS)
            elif job.owner == owner:
                self.end(id, word)

    @rule(place=st.integers(0, 3))
    def cancel(self, place):
        id, job = list(self.jobs.items())[place % len(self.jobs)]
        if job.status not in ("enqueued", "canceled"):
            with pytest.raises(JobStateError):
                self.repository.cancel(id, why="A test.")
            return
        self.repository.cancel(id, why="A test.")
        if job.status == "enqueued":
            self.end(id, "canceled")

    def advance(self, jump_ms):
        super().advance(jump_ms)
        # Moved on at once, because the background sweep may do so at any moment.
        run_blocking(stored_of(self.repository).change(partial(move_overdue, uptime=NeverDown())))
        for id, job in self.jobs.items():
            if job.held_until is not None and job.held_until <= self.now:
                if job.status == "enqueued" or job.attempts <= RETRIES[job.type]:
                    self.requeue(job)
                else:
                    self.end(id, "failed")

    @invariant()
    def jobs_and_responses_agree(self):
        jobs, statuses = self.orgs[0].jobs, {id: job.status for id, job in self.jobs.items()}
        assert {job.id: job.status for job in jobs.list()} == statuses
        depth, counts = jobs.depth(), Counter(statuses.values())
        assert (depth.queued, depth.running) == (counts["enqueued"], counts["processing"])
        page = self.repository.responses(self.cursor)
        assert +self.owed == Counter(
            (r.attributes["modigieJobRequestId"], r.discard_reason or r.job.status)
            for r in page.items
        )
        self.owed, self.cursor = Counter(), page.next


def test_jobs_agree_with_their_model(once):
    check(JobsMachine, once, runs=15)
