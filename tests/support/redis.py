"""Durable Redis servers of our own. REDIS_SERVER names another program, such as Valkey's."""

import itertools
import os
import shutil
import tempfile
from contextlib import ExitStack

import redis

from tests.support.processes import Process, eventually, free_port, require

_SLOTS = 16384
_store_numbers = itertools.count()


class Redis:
    """`settings` are more words for its command line, and override the durable defaults."""

    def __init__(self, *settings):
        self._program = require(os.environ.get("REDIS_SERVER", "redis-server"), "redis-server")
        self._settings = settings
        self.folder = tempfile.mkdtemp(prefix="onceward-redis-")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, protocol=2, retry=None)
        self.start()

    def start(self):
        self.process = Process(
            *(self._program, "--bind", "127.0.0.1", "--port", self.port, "--dir", self.folder),
            *("--save", "", "--appendonly", "yes", "--appendfsync", "always", *self._settings),
        )
        self.process.wait_for_port(self.port)
        eventually(lambda: "Ready to accept connections" in self.process.output)

    def stop(self):
        """Stop as a crash would."""
        self.process.__exit__()
        self.client.connection_pool.disconnect()

    def command(self, *words):
        """The raw reply to a command."""
        return self.client.execute_command(words[0].lower().encode(), *words[1:])

    def new_store(self):
        return f"{self.url}?prefix=test-{next(_store_numbers)}"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)


class RedisCluster(ExitStack):
    """Three primaries, with a third of the slots each."""

    def __init__(self, *settings):
        super().__init__()
        self._settings = settings
        self.nodes = []
        try:
            for place in range(3):
                node = self._new_node()
                node.command("CLUSTER", "SET-CONFIG-EPOCH", place + 1)
                first, after = (_SLOTS * n // 3 for n in (place, place + 1))
                node.command("CLUSTER", "ADDSLOTSRANGE", first, after - 1)
                self._join(node)
            self.wait_until_whole()
        except BaseException:
            self.close()
            raise
        self.url, self.new_store = self.nodes[0].url, self.nodes[0].new_store

    def add_node(self):
        self._join(node := self._new_node())
        self.wait_until_whole()
        return node

    def add_replica(self, primary, *, synced=True):
        return self.follow(self.add_node(), primary, synced=synced)

    def follow(self, replica, primary, *, synced=True):
        replica.command("CLUSTER", "REPLICATE", primary.id)
        if synced:
            eventually(lambda: b"master_link_status:up" in replica.command("INFO", "replication"))
        eventually(lambda: all(b"slave" in n.command("CLUSTER", "NODES") for n in self.nodes))
        return replica

    def wait_until_whole(self):
        def is_whole(node):
            known = node.command("CLUSTER", "NODES")
            return b"cluster_state:ok" in node.command("CLUSTER", "INFO") and all(
                other.id in known for other in self.nodes
            )

        eventually(lambda: all(map(is_whole, self.nodes)), 60)

    def _new_node(self):
        bus_port = free_port()
        settings = "--cluster-enabled", "yes", "--cluster-port", bus_port, *self._settings
        node = self.enter_context(Redis(*settings, "--repl-diskless-sync-delay", 0))
        node.bus_port, node.id = bus_port, node.command("CLUSTER", "MYID")
        return node

    def _join(self, node):
        for other in self.nodes:
            node.command("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        self.nodes.append(node)
