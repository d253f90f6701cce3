"""Manual changes and counters on Redis. They are few, so one shard holds them all."""

from collections.abc import Sequence
from typing import Any

from onceward._store.redis.scripts import Script
from onceward._store.redis.shards import Shards
from onceward._store.tables.activity import Tally

_RECORD = Script("record_change", using=("now",), resendable=False)
_CHANGES = Script("changes")
_ADD = Script("add_tallies", using=("now",), resendable=False)
_TALLIES = Script("tallies")
_SWEEP = Script("sweep_tallies", using=("now",))


class RedisActivity:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def record(self, org: str, subject: bytes, document: bytes) -> None:
        self._call(_RECORD, document, changes_name(org, None), changes_name(org, subject))

    def changes(
        self, org: str, subject: bytes | None, before: int, limit: int
    ) -> list[tuple[int, bytes]]:
        newest, documents = self._call(_CHANGES, changes_name(org, subject), before, limit)
        return [(newest - place, document) for place, document in enumerate(documents)]

    def add(self, tallies: Sequence[Tally]) -> None:
        arguments: list[str | int] = []
        for tally in tallies:
            expiry = "" if tally.expires_at is None else tally.expires_at
            arguments += tallies_name(tally.org, tally.bucket), tally.name, tally.amount, expiry
        self._call(_ADD, *arguments)

    def tallies(self, org: str, buckets: Sequence[str]) -> list[tuple[str, str, int]]:
        hashes = self._call(_TALLIES, *[tallies_name(org, bucket) for bucket in buckets])
        return [
            (bucket, name.decode(), int(amount))
            for bucket, fields in zip(buckets, hashes, strict=True)
            for name, amount in zip(fields[::2], fields[1::2], strict=True)
        ]

    def sweep(self, limit: int) -> int:
        return int(self._call(_SWEEP, limit))

    def _call(self, script: Script, *arguments: bytes | str | int) -> Any:
        return self._shards.call(script, self._shards.all[0], *arguments)


# An org's name has no colon, so these cannot be confused.
def changes_name(org: str, subject: bytes | None) -> str:
    return f"changes:{org}" if subject is None else f"changes:{org}:{subject.hex()}"


def tallies_name(org: str, bucket: str) -> str:
    return f"tallies:{org}:{bucket}"
