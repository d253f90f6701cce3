"""Which node holds each shard, and the sending of scripts to them.

A single server has one shard. A Cluster has a fixed number, each in one slot, because a script may
touch only one. A group goes to all of its nodes before any reply is read, so it costs one round
trip. redis-py's own Cluster client is not used: it resends writes that may have been applied, and
costs more for each command than we spend on a key.
"""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import MovedError, NoScriptError, ReadOnlyError

from onceward._base.errors import ConfigurationError, OncewardError, StoreUnavailable
from onceward._store.contract import Sealed
from onceward._store.migrations import check_compatible
from onceward._store.redis.node import Node
from onceward._store.redis.pipeline import Call, Pipeline, Shard
from onceward._store.redis.scripts import Script
from onceward._store.redis.settings import Address, Settings

FORMAT_VERSION = 2
#: The oldest format whose code can go on using a store in this one.
_OLDEST_COMPATIBLE = 2
#: Part of the format. More would spread over more nodes, but cost more script calls a group.
_CLUSTER_SHARDS = 16
_MAX_TRIES = 5
_FORMAT = Script("format")


class Shards:
    """An open store. Threads share it without a lock, since a stale route only costs a redirect."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._nodes: dict[Address, Node] = {}
        seed = self._node(settings.seed)
        self._in_cluster = seed.is_in_cluster()
        self._suspect: Node | None = None
        self._format = _shard(settings.prefix, "format")
        tags = _spread_tags() if self._in_cluster else ["0"]
        self.all = [_shard(settings.prefix, tag) for tag in tags]
        self._homes = dict.fromkeys([self._format, *self.all], seed)
        try:
            if self._in_cluster:
                self._learn_routes(seed)
                self._check_every_node()
            self.version = self._check_format()
        except BaseException:
            self.close()
            raise

    def of(self, id: bytes) -> Shard:
        return self.all[id[0] % len(self.all)]

    def call(self, script: Script, shard: Shard, *arguments: bytes | str | int) -> Any:
        return or_raise(self.send(script, [(shard, arguments)]))[0]

    def call_all(self, script: Script, *arguments: bytes | str | int) -> list[Any]:
        return or_raise(self.send(script, [(shard, arguments) for shard in self.all]))

    def send(self, script: Script, calls: Sequence[Call]) -> list[Any]:
        """The reply to each call, or one of our errors in its place."""
        if self._suspect:
            self._look_for_failover(self._suspect)
        replies: list[Any] = [None] * len(calls)
        places: Sequence[int] = range(len(calls))
        by_source = False
        for _ in range(_MAX_TRIES):
            by_node: dict[Node, list[int]] = {}
            for place in places:
                by_node.setdefault(self._homes[calls[place][0]], []).append(place)
            pipelines = [
                Pipeline(node, script, [calls[place] for place in its], by_source=by_source)
                for node, its in by_node.items()
            ]
            places = again = []
            for pipeline, its in zip(pipelines, by_node.values(), strict=True):
                for place, reply in zip(its, pipeline.replies(), strict=True):
                    if isinstance(reply, Exception):
                        if isinstance(reply, NoScriptError):
                            by_source = True
                        if self._is_worth_resending(reply, pipeline, calls[place][0]):
                            again.append(place)
                        if not isinstance(reply, OncewardError):
                            reply = pipeline.node.unavailable(reply)
                    replies[place] = reply
            if not again:
                break
        return replies

    def close(self) -> None:
        for node in list(self._nodes.values()):
            node.close()

    def _is_worth_resending(self, error: Exception, pipeline: Pipeline, shard: Shard) -> bool:
        if isinstance(error, MovedError):
            self._homes[shard] = self._node((error.host or pipeline.node.address[0], error.port))
            return True
        if isinstance(error, NoScriptError) or pipeline.was_stale:
            return True
        if isinstance(error, ReadOnlyError):  # After a failover the name leads somewhere else.
            pipeline.node.close()
        if self._in_cluster and not isinstance(error, redis.ResponseError | Sealed):
            self._suspect = pipeline.node
        return False

    def _node(self, address: Address) -> Node:
        return self._nodes.setdefault(address, Node(address, self._settings))

    def _learn_routes(self, informant: Node) -> None:
        for first, last, *servers in informant.ask("CLUSTER", "SLOTS"):
            # A node with no name for itself is reached at the host that we asked.
            primary, *_ = [
                self._node((host.decode() if host else informant.address[0], port))
                for host, port, *_ in servers
            ]
            self._homes.update({s: primary for s in self._homes if first <= s.slot <= last})

    def _look_for_failover(self, suspect: Node) -> None:
        """A dead node redirects nobody, so ask another who has its slots now."""
        self._suspect = None
        informants = [node for node in list(self._nodes.values()) if node is not suspect]
        for node in sorted(informants, key=lambda node: not node.idle)[:2]:
            with suppress(StoreUnavailable):
                return self._learn_routes(node)
        return None

    def _check_every_node(self) -> None:
        for node in self._nodes.values():
            with suppress(StoreUnavailable):  # It is checked when it is next connected to.
                node.idle.append(node.take()[0])

    def _check_format(self) -> int:
        ours = f"{FORMAT_VERSION} {len(self.all)} {_OLDEST_COMPATIBLE}"
        version, shards, *oldest = map(int, self.call(_FORMAT, self._format, ours).split()[:3])
        check_compatible(FORMAT_VERSION, version, max(oldest, default=None))
        if shards != len(self.all):
            raise ConfigurationError(
                "The store's data was moved between a single server and a Cluster, which lay keys "
                "out differently. Move it back, and use `onceward copy`."
            )
        return version


def _shard(prefix: str, tag: str) -> Shard:
    name = f"{prefix}:{{{tag}}}:".encode()
    return Shard(name, key_slot(name))


def _spread_tags() -> list[str]:
    """A hash tag in each equal stretch of the slots, so that nodes get equal shares."""
    tags: dict[int, str] = {}
    for tag in map(str, itertools.count()):
        tags.setdefault(key_slot(tag.encode()) * _CLUSTER_SHARDS // REDIS_CLUSTER_HASH_SLOTS, tag)
        if len(tags) == _CLUSTER_SHARDS:
            break
    return [tags[stretch] for stretch in sorted(tags)]


def or_raise(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, OncewardError):
            raise reply
    return replies
