"""Connections to one server, each checked for durability before it is used."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

import hiredis
import redis

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._store.redis.cluster_replicas import ClusterReplicas
from onceward._store.redis.replicas import Replicas, count_replicas
from onceward._store.redis.settings import Address, Settings, show

#: A redis-py `Connection`, whose methods have no types.
Connection = Any

_pack: Callable[[Any], bytes] = hiredis.pack_command
_DURABLE = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
_OLDEST_MAJOR_VERSION = 7
_REPLICA_WAIT_SECONDS = 2.0


class Node:
    def __init__(self, address: Address, settings: Settings) -> None:
        self.address = address
        self.settings = settings
        # The commit queues bound how many are in use, so the pool needs no limit of its own.
        self.idle: list[Connection] = []
        reply_wait = settings.connection["socket_timeout"]
        self.replica_wait_ms = max(1, int(min(_REPLICA_WAIT_SECONDS, reply_wait / 2) * 1000))
        self._replicas = Replicas()
        self._record = f"{settings.prefix}:replicas"
        self._in_cluster = False
        self._cluster_replicas = ClusterReplicas(self._ask_other)

    def take(self) -> tuple[Connection, bool]:
        """A connection, and whether it lay idle and so may have gone stale."""
        try:
            return self.idle.pop(), True
        except IndexError:
            return self._connect(), False

    def ask(self, *command: str) -> Any:
        """The reply to one command, on a new connection."""
        connection = self._connect()
        try:
            reply = _ask(connection, *command)
        except redis.RedisError as error:
            connection.disconnect()
            raise self.unavailable(error) from error
        self.close()
        self.idle.append(connection)
        return reply

    def is_in_cluster(self) -> bool:
        self.idle.append(self.take()[0])
        return self._in_cluster

    def replicas(self, connection: Connection) -> Replicas:
        """Those that a write must reach. They are counted anew at least each second."""
        if not self.settings.relaxed and self._replicas.is_stale:
            try:
                cluster = self._cluster_replicas if self._in_cluster else None
                self._replicas = count_replicas(partial(_ask, connection), self._record, cluster)
            except BaseException:
                connection.disconnect()
                raise
        return self._replicas

    def unreplicated(self) -> StoreUnavailable:
        dismiss = "CLUSTER FORGET" if self._in_cluster else f"HSET {self._record} count 0"
        return StoreUnavailable(
            f"Redis at {show(self.address)} has a replica that is cut off or behind. If that took "
            "over, it would not know this key. Retry once it is back or, if it is gone for good, "
            f"run {dismiss}."
        )

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().disconnect()

    def unavailable(self, error: Exception) -> StoreUnavailable:
        cause = str(error).rstrip(". ")
        if isinstance(error, redis.exceptions.ReadOnlyError):
            advice = "Point the URL at the primary."
        elif isinstance(error, redis.exceptions.OutOfMemoryError):
            advice = "It is full: raise its maxmemory, or shorten the retention of keys."
        elif isinstance(error, redis.exceptions.AskError | redis.exceptions.TryAgainError):
            cause, advice = "a slot is moving to another node", "Retry shortly."
        elif isinstance(error, redis.AuthenticationError):
            cause, advice = "it refused the sign-in", "Check the user and password in the URL."
        else:
            advice = "Check the URL and the server."
        return StoreUnavailable(f"Cannot use Redis at {show(self.address)}: {cause}. {advice}")

    def _ask_other(self, entry: dict[bytes, Any], *command: str) -> Any:
        # A node with no name for itself is reached at our host.
        host = (entry[b"endpoint"] or b"").decode() or self.address[0]
        port = entry.get(b"tls-port" if self.settings.location.startswith("rediss") else b"port", 0)
        with closing(Node((host, port), self.settings)) as other:
            return other.ask(*command)

    def _connect(self) -> Connection:
        options = dict(self.settings.connection)
        kind = options.pop("connection_class", redis.Connection)
        host, port = self.address
        connection = kind(host=host, port=port, protocol=2, **options)
        try:
            connection.connect()
            self._identify(connection)
            if not self.settings.relaxed:
                self._check_durable(connection)
        except BaseException as error:
            connection.disconnect()
            if isinstance(error, redis.RedisError):
                raise self.unavailable(error) from None
            raise
        self._replicas = Replicas()  # The address may lead to another server now.
        return connection

    def _identify(self, connection: Connection) -> None:
        facts = _as_dict(_ask(connection, "HELLO", "2"))
        if int(facts["version"].partition(".")[0]) < _OLDEST_MAJOR_VERSION:
            raise ConfigurationError(
                f"{show(self.address)} runs Redis {facts['version']}. "
                f"Onceward needs Redis or Valkey {_OLDEST_MAJOR_VERSION} or later."
            )
        self._in_cluster = facts["mode"] == "cluster"

    def _check_durable(self, connection: Connection) -> None:
        try:
            actual = _as_dict(_ask(connection, "CONFIG", "GET", "*append*", "maxmemory-policy"))
        except redis.ResponseError as error:
            if str(error).startswith("BUSY"):
                raise
            actual = {}
        if not actual.keys() >= _DURABLE.keys():
            wanted = ", ".join(f"{name} {value}" for name, value in _DURABLE.items())
            raise ConfigurationError(
                f"Redis at {show(self.address)} does not answer CONFIG GET, so Onceward cannot "
                "tell whether it may forget keys. Allow that command (ACL +config|get; Redis 7 or "
                f"later), or see for yourself that it has {wanted}, and add ?durability=relaxed "
                "to the URL."
            )
        if wrong := [name for name, value in _DURABLE.items() if actual[name] != value]:
            changes = ", ".join(f"{name} {_DURABLE[name]} (now {actual[name]})" for name in wrong)
            raise ConfigurationError(
                f"Redis at {show(self.address)} may forget keys, and then work would run twice. "
                f"Set {changes}. To accept that risk, add ?durability=relaxed to the URL."
            )


def pack(words: Sequence[bytes | str | int]) -> bytes:
    # hiredis crashes the process if a signal's handler raises while it writes a number as text.
    texts = [b"%d" % word if isinstance(word, int) else word for word in words]
    return _pack(tuple(texts))


def _ask(connection: Connection, *command: bytes | str | int) -> Any:
    connection.send_packed_command([pack(command)])
    return connection.read_response()


def _as_dict(reply: list[Any]) -> dict[str, str]:
    pairs = zip(reply[::2], reply[1::2], strict=True)
    return {name.decode(): value.decode() for name, value in pairs if isinstance(value, bytes)}
