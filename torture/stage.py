"""Two processes of each role over one store, and the faults that can strike them."""

import asyncio
import json
import os
import signal
import tempfile
import threading
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from onceward import Onceward
from tests.support.processes import TOKEN, free_port, python
from torture.stores import STORES
from torture.target import LEASE_SECONDS, connect, repository_of

ROOT = Path(__file__).parent.parent


class Target:
    def __init__(self, role, env):
        self.role = role
        self.port = free_port()
        self._env = env
        self.process = None
        self.output = ""

    def start(self, skew_seconds=0):
        env = self._env | {"TORTURE_SKEW": str(skew_seconds)}
        self.process = python("-m", "torture.target", self.role, self.port, env=env, cwd=ROOT)

    def stop(self):
        with self.process:
            self.output += self.process.output

    @property
    def exited(self):
        return self.process.popen.poll() is not None


class Effects:
    """What the processes did, read from a pipe as they do it."""

    def __init__(self, path):
        os.mkfifo(path)
        self._pipe = os.open(path, os.O_RDWR)
        self.nonces = defaultdict(list)
        self.takeovers = defaultdict(list)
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
                else:
                    (self.nonces if kind == "effect" else self.takeovers)[key].append(nonce)

    def close(self):
        if self._reader.is_alive():
            os.write(self._pipe, b"end - -\n")
            self._reader.join()


class Stage(ExitStack):
    async def start(self, store, sabotage):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="onceward-")))
        self.store = STORES[store](self)
        await self.store.start()
        #: The checker's own way to the store, past the relay.
        self.once = self.enter_context(Onceward(self.store.direct_url))
        self.keys_only = self.once.store.backend.keys_only
        if not self.keys_only:
            self.repository = repository_of(self.once)
            self.repository.declare()
            with closing(connect(self.store.direct_url)) as connection:
                connection.execute("CREATE TABLE ledger (key text, nonce text)")
        self.effects = self.enter_context(closing(Effects(self.folder / "effects")))

        env = {"ONCEWARD_TOKEN": TOKEN, "TORTURE_EFFECTS": str(self.folder / "effects")}
        roles = ["app", "proxy"] + ([] if self.keys_only else ["server", "worker"])
        self.targets = [Target(role, env) for role in ["upstream", *roles, *roles]]
        upstream = f"http://127.0.0.1:{self.targets[0].port}"
        env["TORTURE"] = json.dumps(
            {"url": self.store.url, "upstream": upstream, "sabotage": sabotage}
        )
        for target in self.targets:
            target.start()
            self.callback(target.stop)
        await self.until_listening()
        self.process_faults = [self.killed, self.paused_past_lease, self.killed, self.clock_skewed]
        self._turn = 0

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
        process = self._next_target().process
        process.signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(LEASE_SECONDS * chance.uniform(1.5, 2))
        finally:
            process.signal(signal.SIGCONT)
