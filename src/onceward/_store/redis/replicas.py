"""Which replicas could take a primary's place, and so must have a key before its work starts."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from redis.exceptions import NoPermissionError, ReadOnlyError

from onceward._base.errors import ConfigurationError
from onceward._store.redis.scripts import Script

Ask = Callable[..., Any]

_REMEMBER = Script("replicas")
_FRESH_SECONDS = 1.0


class Replicas(NamedTuple):
    needed: int = 0
    online: int = 0
    counted_at: float = float("-inf")

    @property
    def are_missing(self) -> bool:
        return self.online < self.needed

    @property
    def is_stale(self) -> bool:
        return self.are_missing or time.monotonic() - self.counted_at > _FRESH_SECONDS


def count_replicas(ask: Ask, record: str, *, in_cluster: bool) -> Replicas:
    """`record` names the hash in which a single server keeps its count."""
    try:
        lines = ask("INFO", "replication", "commandstats").decode().splitlines()
    except NoPermissionError:
        raise ConfigurationError(
            "Redis does not answer INFO, so Onceward cannot tell whether a replica could take over "
            "without the latest keys. Allow that command (ACL +info)."
        ) from None
    facts = dict(line.split(":", 1) for line in lines if ":" in line)
    links = [_fields(facts[f"slave{n}"]) for n in range(int(facts["connected_slaves"]))]
    # A replica that has just reconnected is listed twice.
    online = len({(link["ip"], link["port"]) for link in links if link["state"] == "online"})
    syncing = sum(link["state"] != "online" for link in links)
    if in_cluster:
        needed = _needed_in_cluster(ask, online, syncing)
    elif facts["role"] != "master":
        raise ReadOnlyError("it is a replica")
    else:
        # Replicas send PSYNC, and tools that fetch a backup send SYNC.
        syncs = _fields(facts.get("cmdstat_psync", "calls=0"))["calls"]
        if syncing or facts["repl_backlog_active"] == "0":
            syncs = "0"
        history = facts["master_replid"], facts["master_replid2"]
        needed = ask("EVAL", _REMEMBER.source.text, 1, record, online, syncs, *history)
    return Replicas(needed, online, time.monotonic())


def _needed_in_cluster(ask: Ask, online: int, syncing: int) -> int:
    nodes = [line.split()[:4] for line in ask("CLUSTER", "NODES").splitlines()]
    [myself] = [id for id, _, flags, _ in nodes if b"myself" in flags]
    replicas = {id: flags for id, _, flags, primary in nodes if primary == myself}
    if replicas and all(b"nofailover" in flags for flags in replicas.values()):
        return 0
    # WAIT cannot name replicas, so it has to count them all. One that is still fetching its first
    # copy has nothing to take over with.
    empty = len(replicas.keys() & _nodes_with_no_copy(ask)) if syncing else 0
    return max(online, len(replicas) - min(syncing, empty))


def _nodes_with_no_copy(ask: Ask) -> set[bytes]:
    nodes = [_pairs(node) for shard in ask("CLUSTER", "SHARDS") for node in _pairs(shard)[b"nodes"]]
    return {node[b"id"] for node in nodes if not node[b"replication-offset"]}


def _pairs(reply: list[Any]) -> dict[bytes, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


def _fields(text: str) -> dict[str, str]:
    return dict(field.split("=", 1) for field in text.split(","))
