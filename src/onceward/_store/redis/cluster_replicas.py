"""The replicas of one primary in a Cluster.

The primary lists them even while their links are down, but it hears of a new one only by gossip,
seconds after that has its copy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from onceward._base.errors import OncewardError

Ask = Callable[..., Any]

_CANNOT_TAKE_OVER = {b"fail", b"fail?", b"handshake", b"noaddr", b"nofailover"}


class _Member(NamedTuple):
    id: bytes
    flags: set[bytes]
    primary: bytes
    has_slots: bool


class ClusterReplicas:
    def __init__(self, ask_other: Callable[..., Any]) -> None:
        #: Takes a node's entry in CLUSTER SHARDS, and a command for that node.
        self._ask_other = ask_other
        self._syncs_accounted_for = ""

    def count(self, ask: Ask, linked: int, syncs: str) -> tuple[int, bool]:
        """How many a write must reach, and whether some node has yet to find its primary.

        `syncs` changes whenever a replica connects.
        """
        members = _members(ask)
        [myself] = [member.id for member in members if b"myself" in member.flags]
        primaries = {member.id for member in members if member.has_slots} | {myself}
        strays = [member for member in members if not {member.id, member.primary} & primaries]
        replicas = [member for member in members if member.primary == myself]
        if syncs != self._syncs_accounted_for:
            unlisted = [stray for stray in strays if self._follows(ask, stray, myself)]
            # Until gossip lists them, they are asked each time.
            self._syncs_accounted_for = "" if unlisted else syncs
            replicas += unlisted
        if replicas and all(b"nofailover" in replica.flags for replica in replicas):
            return 0, bool(strays)
        # WAIT cannot name replicas, so it has to count them all.
        return max(linked, len(replicas)), bool(strays)

    def _follows(self, ask: Ask, stray: _Member, primary: bytes) -> bool:
        if stray.flags & _CANNOT_TAKE_OVER or not (entry := _entries(ask).get(stray.id)):
            return False
        try:
            as_it_says = _members(lambda *command: self._ask_other(entry, *command))
        except OncewardError:  # It is down, as a primary is that has just been replaced.
            return False
        return any(each.id == stray.id and each.primary == primary for each in as_it_says)


def _members(ask: Ask) -> list[_Member]:
    lines = [line.split() for line in ask("CLUSTER", "NODES").splitlines()]
    return [
        _Member(words[0], set(words[2].split(b",")), words[3], len(words) > 8) for words in lines
    ]


def _entries(ask: Ask) -> dict[bytes, dict[bytes, Any]]:
    nodes = [_pairs(node) for shard in ask("CLUSTER", "SHARDS") for node in _pairs(shard)[b"nodes"]]
    return {node[b"id"]: node for node in nodes}


def _pairs(reply: list[Any]) -> dict[bytes, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))
