"""Script calls on their way to one node, sent together and answered together."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import redis
from redis.exceptions import AskError, MovedError, TryAgainError

from onceward._base.errors import OncewardError
from onceward._store.contract import Sealed
from onceward._store.redis.node import Connection, Node, pack
from onceward._store.redis.scripts import Script

#: redis-py 5 tells a Cluster's refusals apart only in its own Cluster client.
_REFUSALS: dict[str, Callable[[str], Exception]] = {
    "MOVED": MovedError,
    "ASK": AskError,
    "TRYAGAIN": TryAgainError,
    "SEALED": Sealed,
}


class Shard(NamedTuple):
    #: Opens the names in this shard. It is the one key that a script declares, and never exists:
    #: so a node whose slot is half moved redirects the script instead of running it on half.
    prefix: bytes
    slot: int


Call = tuple[Shard, Sequence[bytes | str | int]]


class Pipeline:
    def __init__(self, node: Node, script: Script, calls: list[Call], *, by_source: bool) -> None:
        self.node = node
        #: Whether it failed in a way that sending it again, on a new connection, safely mends.
        self.was_stale = False
        self._calls = calls
        self._may_resend = False
        self._failure: Exception | None = None
        source = script.source_past_seal if node.settings.past_seal else script.source
        command = (b"EVAL", source.text) if by_source else (b"EVALSHA", source.sha)
        packed = [pack((*command, 1, shard.prefix, *rest)) for shard, rest in calls]
        try:
            self._connection: Connection
            self._connection, self._may_resend = node.take()
            if self._may_resend and not script.resendable:  # So find a stale connection beforehand.
                self._connection.send_command("PING")
                self._connection.read_response()
                self._may_resend = False
            self._replicas = node.replicas(self._connection)
            self._confirms = script.replicated
            if self._confirms and self._replicas.needed and not self._replicas.are_missing:
                packed += self._confirmation()
            self._sent = len(packed)
            self._connection.send_packed_command([b"".join(packed)], check_health=False)
        except (redis.RedisError, OncewardError) as error:
            self._failure = error

    def replies(self) -> list[Any]:
        """A reply or an exception for each call."""
        if self._failure is None:
            try:
                replies = [self._reply() for _ in range(self._sent)]
                answers = self._confirmed(replies) if self._confirms else replies
            except (redis.RedisError, OncewardError) as error:
                self._connection.disconnect()
                self._failure = error
            else:
                self.node.idle.append(self._connection)
                return answers
        self.node.close()  # What broke this connection has probably broken the others.
        self.was_stale = self._may_resend and isinstance(self._failure, redis.ConnectionError)
        return [self._failure] * len(self._calls)

    def _reply(self) -> Any:
        try:
            return self._connection.read_response()
        except redis.ResponseError as refusal:
            return _classified(refusal)

    def _confirmation(self) -> list[bytes]:
        # WAIT covers the log up to this connection's last write, and a resent call writes nothing.
        shards = {shard for shard, _ in self._calls}
        marks = [pack((b"SET", shard.prefix + b"mark", b"")) for shard in shards]
        return [*marks, pack((b"WAIT", self._replicas.needed, self.node.replica_wait_ms))]

    def _confirmed(self, replies: list[Any]) -> list[Any]:
        """Unless every replica has them, an error stands in place of each write's answer."""
        answers = replies[: len(self._calls)]
        if not self._replicas.are_missing:
            reached = replies[-1] if self._replicas.needed else 0
            # A replica may have joined since they were counted, if this process was held up.
            needed = max(self._replicas.needed, self.node.replicas(self._connection).needed)
            if isinstance(reached, int) and reached >= needed:
                return answers

        def refused(answer: Any) -> Any:
            if isinstance(answer, list):
                return [refused(part) for part in answer]
            return self.node.unreplicated() if answer in self._confirms else answer

        return [refused(answer) for answer in answers]


def _classified(refusal: redis.ResponseError) -> Exception:
    code, _, rest = str(refusal).partition(" ")
    return _REFUSALS[code](rest) if code in _REFUSALS else refusal
