"""What is particular to a Cluster: spreading, moving slots, and nodes that fail."""

import asyncio
from contextlib import suppress

import pytest

from onceward import ConfigurationError, Onceward, StoreUnavailable
from onceward._base.waiting import run_blocking
from tests.support.counting import ran, runs
from tests.support.processes import eventually
from tests.support.redis import RedisCluster

KEYS = [f"key-{n}" for n in range(150)]


@pytest.fixture
def cluster():
    """One that a test may break."""
    with RedisCluster() as cluster:
        yield cluster


def together(once, keys):
    async def gather():
        return await asyncio.gather(*(ran(once, key) for key in keys), return_exceptions=True)

    return asyncio.run(gather())


def test_keys_spread_over_every_node_whichever_the_url_names(redis_cluster):
    first, _, last = redis_cluster.nodes
    with Onceward(f"{first.url}?prefix=spread") as once:
        assert together(once, KEYS) == [True] * len(KEYS)
    shares = [len(node.client.keys("spread:*:k:*")) for node in redis_cluster.nodes]
    assert sum(shares) == len(KEYS)
    assert min(shares) > len(KEYS) / 5
    with Onceward(f"{last.url}?prefix=spread") as once:
        assert together(once, KEYS) == [False] * len(KEYS)


def test_every_node_must_be_durable_replicas_too(cluster):
    seed, _, primary = cluster.nodes
    replica = cluster.add_replica(seed)
    seed.client.set("{b}", "A replica is listed once it has copied something.")
    eventually(lambda: str(replica.port) in str(seed.command("CLUSTER", "SLOTS")))
    for node in (primary, replica):
        node.client.config_set("appendfsync", "everysec")
        with Onceward(cluster.url) as once, pytest.raises(ConfigurationError, match=str(node.port)):
            runs(once, KEYS[:1])
        node.client.config_set("appendfsync", "always")


def test_a_slot_is_refused_while_it_moves_and_followed_afterwards(cluster):
    source, _, target = cluster.nodes
    with Onceward(cluster.url) as once:
        runs(once, KEYS)
        slot = source.command("CLUSTER", "KEYSLOT", source.client.keys("*:k:*")[0])
        names = source.command("CLUSTER", "GETKEYSINSLOT", slot, 1000)
        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        for half in (names[::2], names[1::2]):
            source.command("MIGRATE", "127.0.0.1", target.port, "", 0, 10_000, "KEYS", *half)
            answers = together(once, KEYS)
            refused = [answer for answer in answers if answer is not False]
            assert len(refused) == sum(b":k:" in name for name in names)
            assert all("slot is moving" in str(answer) for answer in refused)
        for node in reversed(cluster.nodes):
            node.command("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        assert together(once, KEYS) == [False] * len(KEYS)


def test_a_dead_node_fails_only_its_own_keys_until_its_replica_takes_over():
    settings = "--cluster-require-full-coverage", "no"
    with RedisCluster(*settings) as cluster, Onceward(cluster.url) as once:
        primary = cluster.nodes[0]
        replica = cluster.add_replica(primary)
        runs(once, KEYS)
        its_keys = len(primary.client.keys("*:k:*"))
        eventually(lambda: len(replica.client.keys("*:k:*")) == its_keys)
        eventually(lambda: not replica.client.keys("*:open:*"))
        primary.stop()
        answers = together(once, KEYS)
        assert sum(isinstance(answer, StoreUnavailable) for answer in answers) == its_keys
        assert answers.count(False) == len(KEYS) - its_keys

        replica.command("CLUSTER", "FAILOVER", "TAKEOVER")

        def replays_everything():
            with suppress(StoreUnavailable):
                assert runs(once, KEYS) == 0
                return True

        eventually(replays_everything)
        assert run_blocking(ran(once, "new"))
