"""A lease is judged only once its owner has had a chance to renew it."""

import threading
from types import SimpleNamespace

import pytest

from onceward import Onceward
from onceward._core.instance import internals
from onceward._store.uptime import Uptime
from onceward.jobs import current_job
from tests.support.processes import eventually

LEASE_SECONDS = 20


@pytest.mark.parametrize("newcomer", ["worker", "sweep"])
def test_jobs_outlive_an_outage_though_a_newcomer_reaches_the_store_first(
    url, once, clock, monkeypatch, newcomer
):
    runs, finish, reconnected = [], threading.Event(), threading.Event()

    def repository_of(process):
        repository = process.jobs.repository("work")
        for name, retries in [("unsafe", 0), ("safe", 1)]:
            repository.job(name, retries=retries)(handle)
        return repository

    def handle(payload):
        runs.append(current_job().id)
        return {"finished": finish.wait(60)}

    def hang(mode, work):
        reconnected.wait(60)
        return run(mode, work)

    def judging_a_lapsed_lease(uptime, store_time, seconds_since=Uptime.seconds_since):
        reconnected.set()
        return seconds_since(uptime, store_time)

    with Onceward(url) as first, repository_of(first).worker(lease=LEASE_SECONDS):
        repository = repository_of(once)
        first.jobs.repository("work").submit_many([("unsafe", "a", {}), ("safe", "b", {})])
        eventually(lambda: len(runs) == 2)
        run = internals(first).store.backend.run
        monkeypatch.setattr(internals(first).store.backend, "run", hang)
        clock.advance(LEASE_SECONDS + 2)
        finish.set()
        monkeypatch.setattr(Uptime, "seconds_since", judging_a_lapsed_lease)
        if newcomer == "sweep":
            once.sweep()
        with repository.worker():
            jobs = [repository.wait(id) for id in "ab"]
    assert [job.payload for job in jobs] == [{"finished": True}] * 2
    assert sorted(runs) == ["a", "b"]


def test_a_hang_is_not_counted_as_a_chance_to_renew(monkeypatch):
    moments, uptime = [100, 101, 133, 133.5], Uptime()
    monotonic = iter(moments).__next__
    monkeypatch.setitem(Uptime.saw_commit.__globals__, "time", SimpleNamespace(monotonic=monotonic))
    for seconds in moments:
        uptime.saw_commit(int(seconds * 1000))
    assert (uptime.seconds_since(0), uptime.seconds_since(100_001)) == (1.5, 0.5)
