"""Stores with a replica, whose primary dies while the replica is behind."""

import asyncio

import psycopg

from tests.support.processes import eventually
from tests.support.redis import RedisCluster
from torture.relay import Relay
from torture.stores import launch_postgres, outage_seconds


class PostgresPair:
    """A primary and its synchronous standby, both named in the URL."""

    def __init__(self, stage):
        self._stage = stage
        self.faults = [self.failed_over]

    async def start(self):
        self._primary = self._stage.enter_context(launch_postgres("synchronous_standby_names=*"))
        port = await self._open_link()
        self._standby = self._stage.enter_context(
            await asyncio.to_thread(launch_postgres, "synchronous_standby_names=*", standby_of=port)
        )
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in (self._primary, self._standby))
        self.url = f"postgresql://postgres@{hosts}/postgres"
        self.direct_url = f"{self.url}?target_session_attrs=read-write"

    async def failed_over(self, chance):
        lag = asyncio.create_task(self._link.stall(3600))
        await asyncio.sleep(outage_seconds(chance, longer_than=10))
        await asyncio.to_thread(self._primary.stop)
        self._link.close()  # What it held back never arrives.
        lag.cancel()
        self._primary, self._standby = self._standby, self._primary
        await asyncio.to_thread(self._primary.promote)
        await asyncio.to_thread(self._standby.follow, await self._open_link())
        await asyncio.to_thread(eventually, self._is_synchronous, 120)

    async def _open_link(self):
        self._link = Relay(self._primary.port)
        self._stage.callback(self._link.close)
        return await self._link.start()

    def _is_synchronous(self):
        with psycopg.connect(self._primary.url("postgres")) as connection:
            query = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
            return connection.execute(query).rowcount


class RedisClusterWithReplica:
    """Three primaries, of which one has a replica."""

    def __init__(self, stage):
        self._stage = stage
        self.faults = [self.failed_over]

    async def start(self):
        self._cluster = self._stage.enter_context(RedisCluster())
        self._primary = self._cluster.nodes[-1]
        self._replica = self._cluster.add_replica(self._primary)
        self.direct_url = self.url = self._cluster.url

    async def failed_over(self, chance):
        # The tests' servers begin a copy at once, where Redis by default waits 5 seconds.
        self._replica.command("CONFIG", "SET", "repl-diskless-sync-delay", 2)
        # With a wrong password, the replica cannot mend its link.
        self._replica.command("CONFIG", "SET", "masterauth", "wrong")
        self._primary.command("CLIENT", "KILL", "TYPE", "replica")
        await asyncio.sleep(outage_seconds(chance, longer_than=10))
        await asyncio.to_thread(self._promote_replica)

    def _promote_replica(self):
        self._primary.stop()
        self._primary, self._replica = self._replica, self._primary
        self._primary.command("CLUSTER", "FAILOVER", "TAKEOVER")
        self._primary.command("CONFIG", "SET", "masterauth", "")
        self._replica.start()
        eventually(lambda: b"link_status:up" in self._replica.command("INFO", "replication"), 120)
        self._cluster.wait_until_whole()
