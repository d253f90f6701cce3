"""The stores, and the faults that can strike each."""

import asyncio
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tests.support.postgres import Postgres
from tests.support.processes import require
from tests.support.redis import Redis
from torture.relay import Relay


@contextmanager
def writes_failing(pids, user=None):
    """A full disk, as these processes see it: a file size limit of zero fails every write."""

    prlimit = require("prlimit", "util-linux")

    def limit(size):
        """Says whether it reached any. Some may have exited."""
        commands = [[prlimit, f"--pid={pid}", f"--fsize={size}:"] for pid in pids]
        return 0 in [subprocess.call(c, user=user, stderr=subprocess.DEVNULL) for c in commands]

    assert limit(0), "the limit could not be set"
    try:
        yield
    finally:
        limit("unlimited")


class SqliteStore:
    def __init__(self, stage):
        self._stage = stage
        self.faults = [self.full_disk, self.write_lock_held, stage.started_during_outage]

    async def start(self):
        self._path = self._stage.folder / "torture.db"
        self.direct_url = self.url = f"sqlite:///{self._path}"

    async def full_disk(self, chance):
        with writes_failing([pid for target in self._stage.targets for pid in target.pids]):
            await asyncio.sleep(chance.uniform(0.2, 1))

    async def write_lock_held(self, chance):
        await self.hang(outage_seconds(chance, longer_than=5))

    async def hang(self, seconds):
        connection = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
        with closing(connection):
            await asyncio.to_thread(connection.execute, "BEGIN IMMEDIATE")
            await asyncio.sleep(seconds)


class _ServerStore:
    def __init__(self, stage):
        self._stage = stage
        self.faults = [
            self.store_restarted,
            self.full_disk,
            self.connections_cut,
            self.connections_stalled,
            self.cut_after_commit,
            stage.started_during_outage,
        ]

    async def start(self):
        self.server = self._stage.enter_context(self.launch())
        self._relay = Relay(self.server.port)
        self.url = self.direct_url.replace(f":{self.server.port}", f":{await self._relay.start()}")
        self._stage.callback(self._relay.close)

    async def store_restarted(self, chance):
        await asyncio.to_thread(self.restart)

    async def full_disk(self, chance):
        with writes_failing(self.pids(), getattr(self.server, "user", None)):
            await asyncio.sleep(0.5)
        await asyncio.to_thread(self.restart)  # Both servers exit when they cannot write their log.

    async def connections_cut(self, chance):
        self._relay.cut()

    async def connections_stalled(self, chance):
        await self.hang(outage_seconds(chance, longer_than=10))

    async def hang(self, seconds):
        await self._relay.stall(seconds)

    async def cut_after_commit(self, chance):
        await self._relay.drop_replies_to(self.commits, chance.uniform(0.05, 0.5))


class PostgresStore(_ServerStore):
    commits = (b"COMMIT", b"claim_keys", b"claim_new_keys", b"finish_keys")

    def launch(self):
        server = launch_postgres()
        self.direct_url = server.url("postgres")
        return server

    def pids(self):
        leader = int(Path(self.server.folder, "data/postmaster.pid").read_text().split()[0])
        return [leader, *children_of(leader)]

    def restart(self):
        with suppress(AssertionError):  # It may have stopped by itself.
            self.server.stop()
        self.server.start()


class RedisStore(_ServerStore):
    commits = (b"EVAL",)

    def launch(self):
        server = Redis()
        self.direct_url = server.url
        return server

    def pids(self):
        return [self.server.process.popen.pid]

    def restart(self):
        self.server.stop()
        self.server.start()


def launch_postgres(*settings, **options):
    sizes = "max_wal_size=256MB", "shared_buffers=512MB", "max_connections=300"
    return Postgres(*sizes, *settings, **options)


def children_of(pid):
    with suppress(FileNotFoundError):
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return []


def outage_seconds(chance, longer_than):
    """Mostly brief, and now and then past the time for which the product waits."""
    return longer_than + 1 if chance.random() < 0.1 else chance.uniform(0.1, 1)
