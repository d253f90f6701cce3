"""The processes that share one store, and the faults that can strike them."""

import asyncio
import json
import os
import signal
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from onceward import Onceward
from onceward._core.instance import internals
from onceward._store.contract import FullBackend
from tests.support.processes import TOKEN, Process, free_port, python, require
from torture.citus import CitusStore
from torture.failover import PostgresPair, RedisClusterWithReplica
from torture.ledger import connect
from torture.routes import LEASE_SECONDS
from torture.stores import PostgresStore, RedisStore, SqliteStore, children_of
from torture.target import repository_of
from torture.timeline import Timeline

ROOT = Path(__file__).parent.parent
STORES = {
    "sqlite": SqliteStore,
    "postgres": PostgresStore,
    "postgres-standby": PostgresPair,
    "citus": CitusStore,
    "redis": RedisStore,
    "redis-cluster": RedisClusterWithReplica,
}


class Target:
    def __init__(self, role, env, timeline):
        self.role = role
        self.port = free_port()
        self._timeline = timeline
        self._env = env
        self.process = None
        self.output = ""

    def start(self, skew_seconds=0):
        env = self._env | {"TORTURE_SKEW": str(skew_seconds), "TORTURE_PORT": str(self.port)}
        if self.role == "prefork":
            self.process = Process(*_uwsgi(self.port), env=env, cwd=ROOT)
        else:
            self.process = python("-m", "torture.target", self.role, env=env, cwd=ROOT)

    def stop(self):
        self._timeline.note_death(self.port)
        with self.process:
            self.output += self.process.output

    @property
    def exited(self):
        return self.process.popen.poll() is not None

    @property
    def pids(self):
        """Of the processes that do its work."""
        leader = self.process.popen.pid
        return children_of(leader) if self.role == "prefork" else [leader]


def _uwsgi(port):
    return [
        require("uwsgi", "uwsgi", os.path.dirname(sys.executable)),
        *("--master", "--processes", 4, "--threads", 2, "--need-app", "--disable-logging"),
        *("--http-socket", f"127.0.0.1:{port}", "--add-header", "connection: close"),
        *("--virtualenv", sys.prefix, "--module", "torture.prefork"),
    ]


class Effects:
    """What the processes did, read from a pipe as they do it."""

    def __init__(self, path, timeline):
        os.mkfifo(path)
        self._timeline = timeline
        self._pipe = os.open(path, os.O_RDWR)
        self.nonces = defaultdict(list)
        self.takeovers = defaultdict(list)
        #: For each job and each key that may rerun: the port of its first run, and when.
        self.workers = {}
        self.deferred = 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with open(self._pipe) as lines:
            for kind, key, nonce in map(str.split, lines):
                if kind == "end":
                    return
                if kind == "deferred":
                    self.deferred += 1
                elif kind == "worker":
                    self.workers[key] = int(nonce), self._timeline.now()
                else:
                    (self.nonces if kind == "effect" else self.takeovers)[key].append(nonce)

    def close(self):
        if self._reader.is_alive():
            os.write(self._pipe, b"end - -\n")
            self._reader.join()


class Stage(ExitStack):
    async def start(self, store, sabotage):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="onceward-")))
        self.timeline = Timeline()
        self.store = STORES[store](self)
        await self.store.start()
        #: The checker's own way to the store, past the relay.
        self.once = self.enter_context(Onceward(self.store.direct_url))
        self.keys_only = not isinstance(internals(self.once).store.backend, FullBackend)
        if not self.keys_only:
            await asyncio.to_thread(self._set_up)  # A commit may need a relay on this loop.
        self.effects = self.enter_context(closing(Effects(self.folder / "effects", self.timeline)))

        env = {"ONCEWARD_TOKEN": TOKEN, "TORTURE_EFFECTS": str(self.folder / "effects")}
        roles = ["app", "proxy"] + ([] if self.keys_only else ["server", "worker"])
        self.targets = [
            Target(role, env, self.timeline) for role in ["upstream", *roles, "prefork", *roles]
        ]
        upstream = f"http://127.0.0.1:{self.targets[0].port}"
        env["TORTURE"] = json.dumps(
            {"url": self.store.url, "upstream": upstream, "sabotage": sabotage}
        )
        for target in self.targets:
            target.start()
            self.callback(target.stop)
        await self.until_listening()
        self.process_faults = [
            self.killed,
            self.paused_past_lease,
            self.killed,
            self.clock_skewed,
            self.forked_worker_killed,
        ]
        self._turn = 0

    def _set_up(self):
        self.repository = repository_of(self.once)
        self.repository.declare()
        with closing(connect(self.store.direct_url)) as connection:
            connection.execute("CREATE TABLE ledger (key text, nonce text)")

    def ports(self, role):
        return [target.port for target in self.targets if target.role == role]

    async def until_listening(self):
        for target in self.targets:
            if target.role != "worker":
                await asyncio.to_thread(target.process.wait_for_port, target.port)

    def revive(self):
        """Start again what has exited, as a server does that finds its store down at start-up."""
        for target in self.targets:
            if target.exited:
                target.stop()
                target.start()

    def _next_target(self):
        """Each in turn, with the busy ones first, so that a short run strikes them too."""
        self._turn += 1
        return self.targets[self._turn % len(self.targets)]

    async def killed(self, chance, skew_seconds=0):
        target = self._next_target()
        target.stop()
        target.start(skew_seconds)
        await asyncio.sleep(0.5)

    async def clock_skewed(self, chance):
        await self.killed(chance, chance.choice([-1, 1]) * chance.choice([300, 40 * 86400]))

    async def paused_past_lease(self, chance):
        target = self._next_target()
        process = target.process
        self.timeline.note_pause(target.port)
        process.signal(signal.SIGSTOP)
        try:
            with self.timeline.stopped():
                await asyncio.sleep(LEASE_SECONDS * chance.uniform(1.5, 2))
        finally:
            process.signal(signal.SIGCONT)

    async def forked_worker_killed(self, chance):
        """The master forks another in its place."""
        [host] = [target for target in self.targets if target.role == "prefork"]
        while not (workers := host.pids):
            await asyncio.sleep(0.1)
        self.timeline.note_death(host.port)
        with suppress(ProcessLookupError):
            os.kill(chance.choice(workers), signal.SIGKILL)

    async def started_during_outage(self, chance):
        """It finds every lease lapsed, though their owners live and had no chance to renew."""
        role = "app" if self.keys_only else "worker"
        newcomer = chance.choice([target for target in self.targets if target.role == role])
        outage = asyncio.create_task(self.store.hang(LEASE_SECONDS * 2))
        await asyncio.sleep(LEASE_SECONDS * chance.uniform(0.5, 1.9))
        newcomer.stop()
        newcomer.start()
        await outage
