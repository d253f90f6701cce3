"""Removing a job's content, by hand and by retention."""

import threading
from datetime import timedelta

import pytest

from onceward import NotFound
from onceward._core.jobs.outbox import Outbox
from onceward._core.jobs.repository import stored_of
from onceward.jobs import JobStateError, Reject
from tests.support.processes import eventually

CARD = {"card": "4242-marker"}


@pytest.fixture
def runs():
    return []


@pytest.fixture
def repository(once, runs):
    repository = once.jobs.repository("shop")

    @repository.job("charge", every_state=True)
    def charge(payload):
        runs.append(payload)
        if "refuse" in payload:
            raise Reject(f"{payload['card']} is declined.")
        return {"charged": payload["card"]}

    return repository


def run(repository, *ids, payload=CARD):
    repository.submit_many([("charge", id, payload) for id in ids])
    with repository.worker():
        return [repository.wait(id) for id in ids]


def holding_the_card(repository):
    return {r.request_id for r in repository.responses() if b"marker" in r.data}


def test_an_erased_job_keeps_its_id_and_its_place_in_the_log(once, repository, runs):
    run(repository, "gone", "kept")
    run(repository, "refused", payload=CARD | {"refuse": True})
    repository.submit_many([("charge", "gone", {"marker-name": 1})])
    before = repository.responses()
    assert all(r.job.payload for r in before if r.job)
    for id in ("gone", "refused", "gone"):
        job = repository.erase(id, who="ada", why="The customer asked.")
    assert (job.status, job.payload, bool(job.erase_time)) == ("completed", {}, True)

    after = repository.responses()
    assert holding_the_card(repository) == {"kept"}
    assert ([r.request_id for r in after], after.next) == (
        [r.request_id for r in before],
        before.next,
    )
    assert once.jobs.discards()[0].differences == []
    receipt = repository.submit("charge", "gone", CARD)
    assert (receipt.outcome, receipt.status, len(runs)) == ("replayed", "completed", 3)
    assert [(c.action, c.who) for c in once.changes.list("gone")] == [("job.erase", "ada")]
    with pytest.raises(NotFound):
        once.org("other").jobs.repository("shop").erase("kept", why="Not theirs.")


def test_a_waiting_job_is_canceled_and_a_running_one_is_refused(once):
    repository, finish = once.jobs.repository("slow"), threading.Event()
    repository.job("t")(lambda payload: {"finished": finish.wait(60)})
    repository.submit_many([("t", "running", CARD), ("t", "waiting", CARD)])
    with repository.worker(concurrency=1):
        eventually(lambda: once.jobs.depth().running)
        with pytest.raises(JobStateError, match="once it has ended"):
            repository.erase("running", why="test")
        assert repository.erase("waiting", why="test").status == "canceled"
        finish.set()
        assert repository.wait("running").status == "completed"
    assert once.jobs.details("waiting").attempts == 0


def test_retention_erases_the_jobs_that_ended_long_enough_ago(once, repository, clock):
    run(repository, *[f"old{n}" for n in range(120)])
    once.jobs.repository("shop", payload_retention=timedelta(days=30))
    clock.advance(timedelta(days=20))
    run(repository, "young")
    repository.submit("charge", "waiting", CARD)
    clock.advance(timedelta(days=10))
    once.sweep()
    assert holding_the_card(repository) == {"young", "waiting"}

    repository.retain(None, who="ada", why="A legal hold.")
    clock.advance(timedelta(days=100))
    once.sweep()
    assert holding_the_card(repository) == {"young", "waiting"}
    assert [c.details["payloads"] for c in once.changes.list("shop")] == ["for good", "30 days"]


def test_retention_waits_until_the_broker_has_a_result(once, repository, clock):
    published = []
    outbox = Outbox(stored_of(repository), published.extend)
    repository.declare()
    outbox.send_page()
    repository.retain(60, why="test")
    run(repository, "r1")
    clock.advance(61)
    once.sweep()
    outbox.send_page()
    assert published[-1].job.payload == {"charged": CARD["card"]}
    once.sweep()
    assert holding_the_card(repository) == set()
