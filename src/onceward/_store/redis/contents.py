"""Work across a Redis store, whose only encrypted records are keys."""

from collections.abc import Sequence

from onceward._store.cipher import Cipher
from onceward._store.encrypted_keys import change_details
from onceward._store.redis.scripts import Script
from onceward._store.redis.shards import Shards
from onceward._store.tables.contents import Rekeyed

_SCAN = Script("scan_contents", using=("now", "records"))
_SWAP = Script("swap_contents", using=("now", "records"))
_CHANGES = Script("count_changes")


class RedisContents:
    def __init__(self, shards: Shards, cipher: Cipher) -> None:
        self._shards = shards
        self._cipher = cipher

    def encrypted_tables(self) -> Sequence[str]:
        return ["keys"]

    def rekey(self, table: str, after: tuple[int, bytes] | None) -> Rekeyed:
        number, cursor = after or (0, b"0")
        shard, renew = self._shards.all[number], self._cipher.renewed
        cursor, *found = self._shards.call(_SCAN, shard, cursor)
        swaps: list[bytes] = []
        for id, outcome, details in found:
            renewed = renew(outcome, id), change_details(renew, details, id)
            if renewed != (outcome, details):
                swaps += id, outcome, details, *renewed
        changed = self._shards.call(_SWAP, shard, *swaps) if swaps else 0
        number += cursor == b"0"
        return Rekeyed(changed, (number, cursor) if number < len(self._shards.all) else None)

    def count_rows(self, table: str) -> int | None:
        return self._shards.call(_CHANGES, self._shards.all[0]) if table == "changes" else None
