"""Keys on Redis. A group is one script call for each shard, with one packed argument a key.

lua/records.lua describes what is stored.
"""

import itertools
from collections.abc import Sequence
from operator import attrgetter
from struct import Struct
from typing import Any

from onceward._base.errors import OncewardError
from onceward._store.contract import Sealed
from onceward._store.redis.pipeline import Shard
from onceward._store.redis.records import FAILED, HEAD, UNFINISHED
from onceward._store.redis.scripts import Script
from onceward._store.redis.shards import Shards, or_raise
from onceward._store.tables.keys import (
    NEWEST,
    Claim,
    Completion,
    KeyFilter,
    KeyRecord,
    KeyRow,
    KeyScan,
    Lease,
    Position,
    Scanned,
)

_CLAIM, _FINISH, _AMEND = (
    Script(name, using=("now", "records"), replicated=(1,)) for name in ("claim", "finish", "amend")
)
# A replica that still has the claim would bring it back, so even "already gone" must be confirmed.
_RELEASE = Script("release", using=("now", "records"), replicated=(0, 1))
_RENEW, _GET, _FIND, _BROWSE, _COUNT, _SWEEP = (
    Script(name, using=("now", "records"))
    for name in ("renew", "get", "find", "browse", "count", "sweep")
)
_REWRITE, _NAMESAKES, _BROWSE_OPEN, _ORDER_OLD = (
    Script(name, using=("now", "records"))
    for name in ("rewrite", "namesakes", "browse_open", "order_old")
)

#: Keeps a script short, and within Lua's limit on the arguments of one command.
_KEYS_PER_CALL = 500

# Owners travel as 8 bytes, since Lua's numbers are doubles.
_pack_claim = Struct(">16sqqqdI").pack
_pack_lengths = Struct(">IIIH").pack
_pack_completion = Struct(">16sqd??BI").pack
_pack_lease = Struct(">16sqd").pack
_pack_rewrite = Struct(">16sqI").pack
#: As bytes, doubles that are not negative sort as they do as numbers.
_TIME = Struct(">d")
_pack_holder = Struct(">16sq").pack
#: Whether the lease has lapsed, the key's age, and the length of the details that follow.
_STANDING = Struct(">?dI")
_ID_BYTES = 16


class RedisKeys:
    """Where only some of a group's nodes fail, `claim` and `finish` give a `StoreUnavailable` in
    the place of each key on those, which a command raises to that key's caller alone.
    """

    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def claim(self, claims: Sequence[Claim]) -> list[KeyRecord | bool]:
        return [
            answer == 1 or _refusal(answer)
            for answer in self._scatter(_CLAIM, [_packed_claim(claim) for claim in claims])
        ]

    def finish(self, completions: Sequence[Completion]) -> list[bool]:
        packed = [_packed_completion(completion) for completion in completions]
        return [a == 1 if type(a) is int else a for a in self._scatter(_FINISH, packed)]

    def renew(self, leases: Sequence[Lease]) -> None:
        packed = [_pack_lease(lease.id, lease.owner, lease.lease_ms) for lease in leases]
        or_raise(self._scatter(_RENEW, packed))

    def amend(self, id: bytes, owner: int, details: bytes) -> bool:
        packed = _pack_holder(id, owner) + details
        return bool(self._shards.call(_AMEND, self._shards.of(id), packed))

    def rewrite(self, id: bytes, owner: int, outcome: bytes, details: bytes) -> bool:
        packed = _pack_rewrite(id, owner, len(details)) + details + outcome
        return bool(self._shards.call(_REWRITE, self._shards.of(id), packed))

    def release(self, id: bytes, owner: int) -> bool:
        return bool(or_raise(self.release_all([(id, owner)]))[0])

    def release_all(self, held: Sequence[tuple[bytes, int]]) -> list[bool]:
        answers = self._scatter(_RELEASE, [_pack_holder(*each) for each in held])
        return [a == 1 if type(a) is int else a for a in answers]

    def get(self, id: bytes) -> KeyRecord | None:
        shown = self._shards.call(_GET, self._shards.of(id), id)
        return None if shown is None else _record(shown)

    def find(self, org: str, id_prefix: bytes, limit: int) -> list[KeyRow]:
        rows = self._shards.call(_FIND, self._shards.of(id_prefix), org, id_prefix, limit)
        return [_row(row) for row in rows if row.startswith(id_prefix)]

    def namesakes(self, ids: Sequence[bytes]) -> list[bool]:
        return [answer != 0 for answer in self._scatter(_NAMESAKES, list(ids))]

    def browse(self, scan: KeyScan) -> Scanned:
        below = min(scan.below, (scan.until, b""))
        if scan.state in ("running", "unknown"):
            found, floor = self._unfinished(scan.org, scan.state), None
        else:
            found, floor = self._finished(scan, below)
        found = [row for row in found if (floor or (scan.since, b"")) <= row.position < below]
        found.sort(key=attrgetter("position"), reverse=True)
        rows = [(row.position, row) for row in found[: scan.limit]]
        return Scanned(rows, rows[-1][0] if len(rows) == scan.limit else floor)

    def _unfinished(self, org: str, state: KeyFilter) -> list[KeyRow]:
        rows: dict[bytes, KeyRow] = {}
        for skipped in itertools.count(0, _KEYS_PER_CALL):
            pages = self._shards.call_all(_BROWSE_OPEN, org, state, skipped, _KEYS_PER_CALL)
            rows |= {row.id: row for page in pages for row in map(_row, page)}
            if max(map(len, pages)) < _KEYS_PER_CALL:
                break
        return list(rows.values())

    def _finished(self, scan: KeyScan, below: Position) -> tuple[list[KeyRow], Position | None]:
        """What the shards found, and the position down to which every one of them has looked."""
        if scan.below == NEWEST:
            self._order_old(scan.org)
        top, bottom = _TIME.pack(below[0]) + below[1], _TIME.pack(scan.since)
        name = f"by_time:{scan.state}:{scan.org}"
        replies = self._shards.call_all(_BROWSE, name, top, bottom, scan.limit, *scan.needles)
        stop = max(reply[0] for reply in replies)
        floor = (int(_TIME.unpack_from(stop)[0]), stop[_TIME.size :]) if stop else None
        return [_row(row) for reply in replies for row in reply[1:]], floor

    def _order_old(self, org: str) -> None:
        shards = self._shards
        for shard, cursor in zip(shards.all, shards.call_all(_ORDER_OLD, org, 0), strict=True):
            while cursor != b"0":
                cursor = shards.call(_ORDER_OLD, shard, org, cursor)

    def count(self, org: str, state: KeyFilter, at_most: int = NEWEST[0]) -> int:
        return min(int(sum(self._shards.call_all(_COUNT, org, state))), at_most)

    def sweep(self, limit: int) -> int:
        swept = 0
        shards = self._shards.all
        # The shards share the limit, and those that use up their part share what is left.
        while shards and (left := limit - swept):
            asked, waiting = shards[:left], shards[left:]
            share = min(left // len(asked), _KEYS_PER_CALL)
            counts = or_raise(self._shards.send(_SWEEP, [(shard, [share]) for shard in asked]))
            swept += sum(counts)
            shards = waiting + [s for s, count in zip(asked, counts, strict=True) if count == share]
        return swept

    def _scatter(self, script: Script, items: list[bytes]) -> list[Any]:
        """The script's answer to each item. An item opens with its key's id."""
        shards = self._shards
        if len(items) == 1 or (len(shards.all) == 1 and 0 < len(items) <= _KEYS_PER_CALL):
            answers: list[Any] = shards.call(script, shards.of(items[0]), *items)
            return or_raise(answers) if len(items) == 1 else answers
        by_shard: dict[Shard, list[int]] = {}
        for place, item in enumerate(items):
            by_shard.setdefault(shards.of(item), []).append(place)
        batches = [
            (shard, places[start : start + _KEYS_PER_CALL])
            for shard, places in by_shard.items()
            for start in range(0, len(places), _KEYS_PER_CALL)
        ]
        calls = [(shard, [items[place] for place in places]) for shard, places in batches]
        answers = [None] * len(items)
        for (_, places), reply in zip(batches, shards.send(script, calls), strict=True):
            if isinstance(reply, OncewardError):
                reply = [type(reply)(*reply.args) for _ in places]
            for place, answer in zip(places, reply, strict=True):
                answers[place] = answer
        return answers


def _packed_claim(claim: Claim) -> bytes:
    org, label = claim.org.encode(), claim.label
    fingerprint, credentials = claim.fingerprint, claim.credentials
    head = _pack_claim(
        claim.id,
        claim.owner,
        claim.replaces_lapsed or 0,
        claim.replaces_done or 0,
        claim.lease_ms,
        len(claim.details),
    )
    lengths = _pack_lengths(len(label), len(fingerprint), len(credentials), len(org))
    return b"".join((head, claim.details, lengths, org, label, fingerprint, credentials))


def _packed_completion(done: Completion) -> bytes:
    steps, details = done.steps or b"", done.details or b""
    head = _pack_completion(
        done.id,
        done.owner,
        done.retention_ms,
        done.failed,
        done.details is not None,
        len(steps),
        len(details),
    )
    return b"".join((head, steps, details, done.outcome))


def _refusal(answer: Any) -> Any:
    if type(answer) is list:
        return Sealed(answer[0].decode())
    return _record(answer) if type(answer) is bytes else answer


def _record(shown: bytes) -> KeyRecord:
    lapsed, age_ms, details = _STANDING.unpack_from(shown)
    head_at = _STANDING.size + details
    owner, state, _, _, _, label, fingerprint, credentials, org = HEAD.unpack_from(shown, head_at)
    fingerprint_at = head_at + HEAD.size + org + label
    credentials_at = fingerprint_at + fingerprint
    outcome_at = credentials_at + credentials
    return KeyRecord(
        shown[fingerprint_at:credentials_at],
        shown[credentials_at:outcome_at],
        owner,
        None if state == UNFINISHED else shown[outcome_at:],
        lapsed,
        int(age_ms),
        shown[_STANDING.size : head_at],
    )


def _row(listed: bytes) -> KeyRow:
    id, shown = listed[:_ID_BYTES], listed[_ID_BYTES:]
    record = _record(shown)
    head_at = _STANDING.size + len(record.details)
    _, state, started_at, finished_at, ends_at, label, _, _, org = HEAD.unpack_from(shown, head_at)
    label_at = head_at + HEAD.size + org
    return KeyRow(
        id,
        shown[label_at : label_at + label],
        record.fingerprint,
        record.credentials,
        record.owner,
        record.lapsed,
        state == FAILED,
        int(started_at),
        None if state == UNFINISHED else int(finished_at),
        None if state == UNFINISHED else int(ends_at),
        record.details,
    )
