"""A Citus cluster, whose coordinator and workers die between the two phases of a commit."""

import asyncio
from contextlib import nullcontext

from tests.support.citus import Citus, commits_held, is_holding_a_commit
from tests.support.processes import eventually
from torture.stores import PostgresStore


class CitusStore(PostgresStore):
    """The coordinator also meets every fault that a single server does."""

    def __init__(self, stage):
        super().__init__(stage)
        self.faults += [self.worker_killed_in_mid_commit, self.coordinator_killed_in_mid_commit]

    async def start(self):
        settings = "max_wal_size=256MB", "max_connections=300", "max_prepared_transactions=300"
        self._cluster = self._stage.enter_context(Citus(*settings))
        self._cluster.distribute()
        await super().start()

    def launch(self):
        self.direct_url = self._cluster.url
        return nullcontext(self._cluster.coordinator)

    async def worker_killed_in_mid_commit(self, chance):
        await self._kill_in_mid_commit(chance.choice(self._cluster.workers), chance)

    async def coordinator_killed_in_mid_commit(self, chance):
        await self._kill_in_mid_commit(self._cluster.coordinator, chance)

    async def _kill_in_mid_commit(self, victim, chance):
        """Either a worker has prepared and nothing is decided, or the coordinator has committed."""

        def kill():
            with commits_held([held]):
                eventually(lambda: is_holding_a_commit(held) and self._cluster.in_doubt(), 120)
                victim.stop()
                victim.start()

        held = chance.choice([self._cluster.coordinator, chance.choice(self._cluster.workers)])
        await asyncio.to_thread(kill)
