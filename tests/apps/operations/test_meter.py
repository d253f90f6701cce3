"""Counts survive exits, forks and outages, and reach the hook."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry

from onceward import Metric, Onceward, StoreUnavailable
from onceward._core.events.dead_letters import DeadLetter, keep_letters
from onceward._core.instance import internals
from onceward._store.contract import Mode
from onceward.metrics import OncewardCollector
from tests.apps.operations.support import finished, unknown
from tests.support.processes import eventually

FORKING = """
import os, sys
from onceward import Onceward
from onceward._core.instance import internals

once = Onceward(sys.argv[1])
internals(once).meter.count("default", "keys", "new", 100)
child = os.fork()
internals(once).meter.count("default", "keys", "new")
if child:
    os.waitpid(child, 0)
"""


def test_each_side_of_a_fork_stores_its_own_counts_at_exit(sqlite_url):
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", FORKING, sqlite_url], capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    with Onceward(sqlite_url) as once:
        assert once.counters.totals() == {("keys", "new"): 102}


def test_counts_wait_for_a_store_that_is_down(sqlite_url, monkeypatch):
    monkeypatch.setattr("onceward._store.sqlite.backend.LOCK_WAIT_SECONDS", 0.05)
    with Onceward(sqlite_url) as once:
        once.status()
        with closing(sqlite3.connect(internals(once).store.backend.location)) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            internals(once).meter.count("default", "keys", "new", 7)
            with pytest.raises(StoreUnavailable):
                eventually(once.counters.flush)
        assert eventually(once.counters.totals) == {("keys", "new"): 7}


def test_the_hook_gets_counts_latency_and_levels(sqlite_url):
    with Onceward(sqlite_url) as once:
        unknown(once, "lost")
    seen = []
    with Onceward(sqlite_url, on_metric=seen.append) as once:
        finished(once, "k")
        eventually(lambda: Metric("onceward_unknown_keys", 1, {"org": "default"}) in seen)
    labels = {"org": "default", "mechanism": "keys", "outcome": "new"}
    assert Metric("onceward_outcomes_total", 1, labels) in seen
    assert any(metric.name == "onceward_store_seconds" for metric in seen)


def test_a_broken_hook_harms_no_work(sqlite_url, caplog):
    with Onceward(sqlite_url, on_metric=lambda metric: 1 / 0) as once:
        finished(once, "k")
        assert once.keys.get("k").state == "done"
    assert "on_metric hook failed" in caplog.text


def test_gauges_show_what_waits_for_a_person(once, clock, pytestconfig):
    now = clock.freeze()
    unknown(once, "older"), unknown(once, "newer")  # Each moves the clock by 3,601 s.
    repository = once.jobs.repository("shop")
    repository.job("broken")(lambda payload: 1 / 0)
    repository.submit("broken", "j1", {})
    with repository.worker():
        repository.wait("j1")
    letters = [("default", DeadLetter(id, "segment", "It has no customer.", "{}")) for id in "abc"]
    internals(once).store.backend.run(Mode.ALONE, lambda tx: keep_letters(tx, letters))
    assert list(once.events.feed(consumer="warehouse")) == []
    event = {"customer_id": "acme", "event_type": "call", "timestamp": now}
    once.events.ingest([event | {"transaction_id": id} for id in "wxyz"])

    registry = CollectorRegistry()
    registry.register(OncewardCollector(once))
    levels = {each.name: each.value for family in registry.collect() for each in family.samples}
    assert levels["onceward_oldest_unknown_key_seconds"] == 7202
    assert (levels["onceward_failed_jobs"], levels["onceward_dead_letters"]) == (1, 3)
    labels = {"org": "default", "consumer": "warehouse"}
    assert registry.get_sample_value("onceward_consumer_lag_events", labels) == 4
    page = (pytestconfig.rootpath / "docs/operations.md").read_text()
    alerted = set(re.findall(r"expr: .*?(onceward_\w+)", page))
    assert alerted
    assert alerted <= levels.keys()
