"""What is particular to Citus: moving ids to the workers, and nodes that die in mid-commit."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import pytest

from onceward import ConfigurationError, Onceward, StoreUnavailable
from onceward._store.postgres import distribution
from onceward._store.urls import open_backend
from onceward.testing import Clock
from tests.support.citus import Citus, commits_held, is_holding_a_commit
from tests.support.counting import runs
from tests.support.metronome import event
from tests.support.processes import eventually, python

IDS = [f"id-{n}" for n in range(200)]


@pytest.fixture
def once(citus):
    """A store that is not distributed yet."""
    citus.empty()
    with Onceward(citus.url) as once:
        yield once


@pytest.fixture(scope="module")
def breakable():
    # Citus's own recovery is off, so that only ours can explain a pass.
    with Citus("citus.recover_2pc_interval=-1") as cluster:
        yield cluster


def accepted(once, ids):
    return once.events.ingest([event(id) for id in ids]).accepted


def fed(once):
    return sorted(each.transaction_id for each in once.events.feed())


def command(*arguments):
    with python("-m", "onceward", "distribute", *arguments) as process:
        return process.popen.wait(), process.output


def test_a_store_that_cannot_be_distributed_is_told_what_it_lacks(sqlite_url, postgres_url):
    for url, advice in [(sqlite_url, "onceward copy"), (postgres_url, "CREATE EXTENSION citus")]:
        status, output = command("--store", url)
        assert status == 1
        assert advice in output


def test_the_command_moves_every_id_to_the_workers(citus, once):
    accepted(once, IDS)
    status, output = command("--store", citus.url, "--parts", 4, "--json")
    placed = {f"127.0.0.1:{worker.port}": 2 for worker in citus.workers}
    assert status == 0, output
    assert json.loads(output.splitlines()[-1]) == {"moved": len(IDS), "parts_by_worker": placed}
    assert citus.run("SELECT count(DISTINCT part), count(*) FROM onceward.event_id_parts") == [
        (4, len(IDS))
    ]
    assert len(once.events.search(IDS[:20])) == 20
    assert accepted(once, [*IDS, "new"]) == 1
    with closing(open_backend(citus.url)) as backend:
        assert backend.distribute(None, print).moved == 0
        for parts, advice in [(8, "already in 4 parts"), (6, "power of two")]:
            with pytest.raises(ConfigurationError, match=advice):
                backend.distribute(parts, print)


def test_no_id_is_taken_twice_at_any_stage_of_an_interrupted_move(citus, once, monkeypatch):
    def check_and_stop(moved):
        sent.append(f"during-{len(sent)}")
        assert accepted(once, sent) == 1
        assert len(once.events.search(sent[-50:])) == 50
        raise KeyboardInterrupt

    monkeypatch.setattr(distribution, "_IDS_PER_MOVE", 60)
    accepted(once, sent := IDS.copy())
    with closing(open_backend(citus.url)) as backend:
        for _ in range(4):
            with pytest.raises(KeyboardInterrupt):
                backend.distribute(None, check_and_stop)
        assert backend.distribute(None, check_and_stop).moved == 0
    ids = sorted(sent)
    assert not any(accepted(once, ids[at : at + 5000]) for at in range(0, len(ids), 5000))
    assert fed(once) == ids


def test_ids_are_distributed_and_rebalanced_under_racing_writers(citus, once):
    def write():
        with Onceward(citus.url) as own:
            for round in range(100_000):
                while not finished.is_set():
                    with suppress(StoreUnavailable):
                        accepted(own, ids := [f"{round}-{n}" for n in range(20)])
                        sent.update(ids)
                        break
                if finished.is_set():
                    return

    def after_more_writes(action):
        before = len(sent)
        eventually(lambda: len(sent) > before + 100)
        action()

    def move():
        """Citus may cancel a move that meets writers in a deadlock. Its rebalancer tries again."""
        with suppress(psycopg.errors.DeadlockDetected):
            return citus.run(move_a_part)

    sent, finished = set(), threading.Event()
    source, target = (f"'127.0.0.1', {worker.port}" for worker in citus.workers)
    move_a_part = f"""
        SELECT citus_move_shard_placement(min(shardid), {source}, {target})
        FROM pg_dist_shard_placement WHERE nodeport = {citus.workers[0].port}"""
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write) for _ in range(2)]
        try:
            after_more_writes(citus.distribute)
            after_more_writes(lambda: eventually(move, 120))
            after_more_writes(finished.set)
        finally:
            finished.set()
    for writer in writers:
        writer.result()
    assert sorted(citus.distribute().parts_by_worker.values()) == [3, 5]
    ids = sorted(sent)
    assert not any(accepted(once, ids[at : at + 5000]) for at in range(0, len(ids), 5000))
    assert fed(once) == ids


def test_expired_ids_are_swept_from_the_workers(citus, once):
    citus.distribute()
    accepted(once, IDS)
    Clock(once).advance(35 * 86400)
    once.sweep()
    assert citus.run("SELECT count(*) FROM onceward.event_id_parts") == [(0,)]


@pytest.mark.parametrize("ids", [["alone"], IDS], ids=["one worker", "both workers"])
@pytest.mark.parametrize("killed", ["coordinator", "workers"])
@pytest.mark.parametrize("moment", ["prepared", "committed"])
def test_a_batch_is_all_or_nothing_when_a_node_dies_in_mid_commit(
    breakable, monkeypatch, moment, killed, ids
):
    monkeypatch.setattr("onceward._core.housekeeping.Housekeeper.start", lambda self: None)
    breakable.empty()
    breakable.distribute()
    held = breakable.workers if moment == "prepared" else [breakable.coordinator]
    dying = breakable.workers if killed == "workers" else [breakable.coordinator]
    with Onceward(breakable.url) as once, ThreadPoolExecutor() as pool:
        accepted(once, ["before"])
        with commits_held(held):
            first_try = pool.submit(accepted, once, ids)
            eventually(lambda: any(map(is_holding_a_commit, held)))
            for node in dying:
                node.stop()
                node.start()
        with suppress(StoreUnavailable):
            first_try.result()
        assert accepted(once, ids) == (len(ids) if moment == "prepared" else 0)
        assert fed(once) == sorted(["before", *ids])


def test_keys_and_the_feed_carry_on_while_a_worker_is_down(breakable):
    breakable.empty()
    breakable.distribute()
    with Onceward(breakable.url) as once:
        accepted(once, ["before"])
        breakable.workers[0].stop()
        try:
            with pytest.raises(StoreUnavailable):
                accepted(once, IDS)
            assert runs(once, ["key", "key"]) == 1
            assert fed(once) == ["before"]
        finally:
            breakable.workers[0].start()
        assert accepted(once, IDS) == len(IDS)
