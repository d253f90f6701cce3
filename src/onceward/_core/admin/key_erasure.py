"""Removes what a caller's keys hold. Each key stays used, so nothing of theirs runs again."""

from functools import partial

from msgspec import Struct

from onceward._core.admin.key_listing import KeyQuery, scan_keys
from onceward._core.admin.key_records import key_of, state_of
from onceward._core.audit import entered_org
from onceward._core.keys.erasure import erase_key
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.keys import KeyRow

#: Few enough that live traffic hardly waits behind them.
_KEYS_PER_COMMIT = 50


class ErasedKeys(Struct):
    """What came of erasing a caller's keys."""

    #: How many keys held something, and now do not.
    erased: int = 0
    #: How many were running, and will store an outcome. Erase again once they have ended.
    running: int = 0


async def erase_keys(store: Store, org: str, caller: str | None, key: str | None) -> ErasedKeys:
    await _erase_in(store, entered_org(org), caller, key)
    return await _erase_in(store, org, caller, key)


async def _erase_in(store: Store, org: str, caller: str | None, key: str | None) -> ErasedKeys:
    result = ErasedKeys()
    batch: list[bytes] = []
    async for _, row in scan_keys(store, org, KeyQuery(text=caller or key)):
        if row and _is_named(row, caller, key):
            if state_of(row) == "running":
                result.running += 1
            else:
                batch.append(row.id)
        if len(batch) == _KEYS_PER_COMMIT:
            result.erased += await store.write(partial(_erase, org, batch))
            batch = []
    result.erased += await store.write(partial(_erase, org, batch))
    return result


def _is_named(row: KeyRow, caller: str | None, key: str | None) -> bool:
    found = key_of(row)
    return found.caller == caller if caller else found.key == key


def _erase(org: str, ids: list[bytes], tx: Transaction) -> int:
    return sum(erase_key(tx, org, id) for id in ids)
