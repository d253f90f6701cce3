"""Which replicas could take a primary's place, and so must have a key before its work starts."""

import time
from typing import NamedTuple

from redis.exceptions import NoPermissionError, ReadOnlyError

from onceward._base.errors import ConfigurationError
from onceward._store.redis.cluster_replicas import Ask, ClusterReplicas
from onceward._store.redis.scripts import Script

_REMEMBER = Script("replicas")
_FRESH_SECONDS = 1.0
#: While a node may become a replica at any moment, as a failed primary does when it returns.
_WATCHFUL_SECONDS = 0.05


class Replicas(NamedTuple):
    needed: int = 0
    online: int = 0
    fresh_until: float = float("-inf")

    @property
    def are_missing(self) -> bool:
        return self.online < self.needed

    @property
    def is_stale(self) -> bool:
        return self.are_missing or time.monotonic() > self.fresh_until


def count_replicas(ask: Ask, record: str, cluster: ClusterReplicas | None) -> Replicas:
    """`record` names the hash in which a single server keeps its count."""
    asked_at = time.monotonic()
    try:
        lines = ask("INFO", "replication", "commandstats").decode().splitlines()
    except NoPermissionError:
        raise ConfigurationError(
            "Redis does not answer INFO, so Onceward cannot tell whether a replica could take over "
            "without the latest keys. Allow that command (ACL +info)."
        ) from None
    facts = dict(line.split(":", 1) for line in lines if ":" in line)
    links = [_fields(facts[f"slave{n}"]) for n in range(int(facts["connected_slaves"]))]
    # One that has just reconnected is listed twice. A tool that fetches a backup has no port.
    states = [((link["ip"], link["port"]), link["state"]) for link in links if link["port"] != "0"]
    online = len({address for address, state in states if state == "online"})
    # One that is fetching its copy counts too: it can take over before it has the later writes.
    linked = len(dict(states))
    # Replicas send PSYNC, and those tools send SYNC.
    syncs = _fields(facts.get("cmdstat_psync", "calls=0"))["calls"]
    expects_more = False
    if cluster:
        needed, expects_more = cluster.count(ask, linked, facts["master_replid"] + syncs)
    elif facts["role"] != "master":
        raise ReadOnlyError("it is a replica")
    else:
        if facts["repl_backlog_active"] == "0":
            syncs = "0"
        history = facts["master_replid"], facts["master_replid2"]
        needed = ask("EVAL", _REMEMBER.source.text, 1, record, linked, syncs, *history)
    seconds = _WATCHFUL_SECONDS if expects_more else _FRESH_SECONDS
    return Replicas(needed, online, asked_at + seconds)


def _fields(text: str) -> dict[str, str]:
    return dict(field.split("=", 1) for field in text.split(","))
