"""Work starts only once every replica that could take over has its key."""

import asyncio
import signal
import subprocess

import pytest
import redis

from onceward import Onceward, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.keys.outcome import Outcome
from onceward._store.redis import node, replicas
from onceward._store.redis.pipeline import Pipeline
from tests.support.counting import begin, ran, runs
from tests.support.processes import eventually
from tests.support.redis import Redis, RedisCluster

KEYS = [f"key-{n}" for n in range(30)]


@pytest.fixture
def primary():
    with Redis("--repl-diskless-sync-delay", 0) as server:
        yield server


@pytest.fixture
def replica(primary):
    with Redis("--repl-diskless-sync-delay", 0) as server:
        follow(server, primary)
        yield server


def follow(replica, primary):
    replica.command("REPLICAOF", "127.0.0.1", primary.port)
    eventually(lambda: b"state=online" in primary.command("INFO", "replication"))
    eventually(lambda: b"master_link_status:up" in replica.command("INFO", "replication"))


def cut_off(replica, primary):
    """It cannot sign in again."""
    replica.client.config_set("masterauth", "wrong")
    replica.client.config_set("masteruser", "nobody")
    primary.command("CLIENT", "KILL", "TYPE", "replica")


def started(once, keys):
    """The keys whose work ran, of those that were not refused."""

    async def gather():
        return await asyncio.gather(*(ran(once, key) for key in keys), return_exceptions=True)

    answers = asyncio.run(gather())
    assert all(isinstance(answer, bool | StoreUnavailable) for answer in answers)
    return {key for key, answer in zip(keys, answers, strict=True) if answer is True}


@pytest.mark.parametrize("opened", ["before", "after"])
def test_a_replica_that_lost_its_link_is_promoted(primary, replica, opened):
    with Onceward(primary.url) as once:
        if opened == "before":
            assert runs(once, ["linked"]) == 1
        cut_off(replica, primary)
        assert started(once, KEYS) == set()
        with pytest.raises(StoreUnavailable, match="replica that is cut off"):
            runs(once, ["alone"])
        if opened == "before":
            assert runs(once, ["linked"]) == 0
    replica.command("REPLICAOF", "NO", "ONE")
    with Onceward(replica.url) as once:
        assert started(once, KEYS) == set(KEYS)
        assert runs(once, ["linked"]) == (opened == "after")


def test_work_waits_for_a_stalled_replica_and_its_refused_keys_are_free_again(primary, replica):
    with Onceward(f"{primary.url}?socket_timeout=2") as once:
        runs(once, ["linked"])
        replica.process.signal(signal.SIGSTOP)
        assert started(once, KEYS) == set()
        replica.process.signal(signal.SIGCONT)
        assert runs(once, KEYS) == len(KEYS)


def test_a_restarted_primary_remembers_its_replica_until_told_that_it_is_gone(primary, replica):
    with Onceward(primary.url) as once:
        runs(once, ["linked"])
        replica.stop()
        primary.stop()
        primary.start()
        with pytest.raises(StoreUnavailable, match="gone for good, run ") as refusal:
            runs(once, ["new"])
        primary.command(*str(refusal.value).rpartition(", run ")[2].rstrip(".").split())
        assert runs(once, ["linked", "new"]) == 1
    replica.start()


def test_relaxed_durability_waits_for_no_replica(primary, replica):
    cut_off(replica, primary)
    with Onceward(f"{primary.url}?durability=relaxed") as once:
        assert runs(once, KEYS) == len(KEYS)


def test_a_tool_that_fetches_a_backup_is_no_replica(primary, tmp_path):
    fetch = ["redis-cli", "-h", "127.0.0.1", "-p", str(primary.port), "--rdb", tmp_path / "backup"]
    subprocess.run(fetch, check=True, capture_output=True)
    eventually(lambda: b"connected_slaves:0" in primary.command("INFO", "replication"))
    with Onceward(primary.url) as once:
        assert runs(once, KEYS) == len(KEYS)


def test_a_replica_is_not_read_from(primary, replica):
    with Onceward(primary.url) as once:
        runs(once, ["linked"])
    with Onceward(replica.url) as once, pytest.raises(StoreUnavailable, match="the primary"):
        once.keys.find("linked")


def test_a_cluster_replica_that_lost_its_link_takes_over(monkeypatch):
    monkeypatch.setattr(replicas, "_FRESH_SECONDS", 0)
    with RedisCluster() as cluster, Onceward(cluster.nodes[1].url) as once:
        primary = cluster.nodes[0]
        replica = cluster.add_replica(primary)
        cut_off(replica, primary)
        before = started(once, KEYS)
        assert 0 < len(before) < len(KEYS)
        primary.stop()
        replica.command("CLUSTER", "FAILOVER", "TAKEOVER")
        after = []

        def every_key_has_run():
            after.extend(started(once, KEYS))
            return len(before) + len(after) >= len(KEYS)

        eventually(every_key_has_run)
        assert sorted([*before, *after]) == sorted(KEYS)


def test_a_replica_counts_before_its_primary_has_heard_the_gossip(monkeypatch):
    def ask_behind_the_gossip(connection, *command):
        is_behind = connection.port == primary.port and command == ("CLUSTER", "NODES")
        return earlier_view if is_behind else ask(connection, *command)

    with RedisCluster() as cluster:
        primary, joiner, ask = cluster.nodes[0], cluster.add_node(), node._ask
        earlier_view = primary.command("CLUSTER", "NODES")
        monkeypatch.setattr(node, "_ask", ask_behind_the_gossip)
        with Onceward(cluster.url) as once:
            assert runs(once, KEYS) == len(KEYS)  # A node with no slots holds nothing up.
        cluster.follow(joiner, primary)
        cut_off(joiner, primary)
        with Onceward(cluster.url) as once:
            later = [f"later-{key}" for key in KEYS]
            assert 0 < len(started(once, later)) < len(later)


def test_a_cluster_waits_for_a_replica_that_is_fetching_its_copy():
    with RedisCluster() as cluster:
        primary = cluster.nodes[0]
        primary.client.config_set("repl-diskless-sync-delay", 3600)
        cluster.add_replica(primary, synced=False)
        eventually(lambda: b"state=wait_bgsave" in primary.command("INFO", "replication"))
        with Onceward(cluster.url) as once:
            assert 0 < len(started(once, KEYS)) < len(KEYS)


def test_work_waits_for_a_second_replica_that_is_fetching_its_copy(primary, replica):
    primary.client.config_set("repl-diskless-sync-delay", 3600)
    with Redis("--replicaof", "127.0.0.1", primary.port), Onceward(primary.url) as once:
        eventually(lambda: b"state=wait_bgsave" in primary.command("INFO", "replication"))
        assert started(once, KEYS) == set()
        primary.client.config_set("repl-diskless-sync-delay", 0)
        eventually(lambda: started(once, ["later"]))


def test_a_replica_that_joins_while_a_claim_is_held_up_counts(primary, monkeypatch):
    def held_up(connection, packed, **options):
        if b"held up" in packed[0]:
            monkeypatch.setattr(redis.Connection, "send_packed_command", send)
            follow(joiner, primary)
            cut_off(joiner, primary)
        send(connection, packed, **options)

    send = redis.Connection.send_packed_command
    monkeypatch.setattr(replicas, "_FRESH_SECONDS", 0)
    with Redis() as joiner, Onceward(primary.url) as once:
        runs(once, ["alone"])
        monkeypatch.setattr(redis.Connection, "send_packed_command", held_up)
        assert started(once, ["held up"]) == set()


def test_a_claim_stays_refused_if_its_replica_is_no_longer_counted(primary, replica, monkeypatch):
    def dismiss_then_judge(pipeline, replies):
        monkeypatch.setattr(node, "count_replicas", lambda *_: replicas.Replicas())
        return judge(pipeline, replies)

    judge = Pipeline._confirmed
    monkeypatch.setattr(replicas, "_FRESH_SECONDS", 0)
    with Onceward(f"{primary.url}?socket_timeout=2") as once:
        runs(once, ["linked"])
        replica.process.signal(signal.SIGSTOP)
        monkeypatch.setattr(Pipeline, "_confirmed", dismiss_then_judge)
        assert started(once, ["unreplicated"]) == set()
        replica.process.signal(signal.SIGCONT)


@pytest.mark.parametrize("ending", ["never begun", "released"])
def test_a_key_that_was_given_up_just_before_a_failover_is_free_after_it(primary, replica, ending):
    with Onceward(primary.url) as once:
        attempt = run_blocking(begin(once, "k", lease=3600))
        cut_off(replica, primary)
        if ending == "released":
            attempt.release()
            run_blocking(attempt.finish(Outcome(500, [], b"")))
        else:
            attempt.begun = False
            attempt.abandon()
        eventually(lambda: not once.keys.find("k"))
        # The replica still has the claim. Its records come up at the primary's address.
        replica.command("REPLICAOF", "NO", "ONE")
        replica.client.config_set("masteruser", "")
        replica.client.config_set("masterauth", "")
        follow(primary, replica)
        primary.command("REPLICAOF", "NO", "ONE")
        follow(replica, primary)
        eventually(lambda: not once.keys.find("k"), 10)
