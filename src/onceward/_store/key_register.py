"""The ids of the encryption keys that a store's records are under.

A process that lacks one of them does nothing at all. Otherwise it would run new work, and store
the results unencrypted or under a key that no other process has.
"""

from collections.abc import Collection

from onceward._store.cipher import missing_keys
from onceward._store.contract import Transaction
from onceward._store.tables.activity import Tally

#: They are counters of the whole store, which every backend holds. Above zero means in use.
_ORG, _BUCKET = "", "encryption"


def keys_in_use(tx: Transaction) -> dict[str, int]:
    return {id: count for _, id, count in tx.activity.tallies(_ORG, [_BUCKET]) if count > 0}


def check_keys(tx: Transaction) -> None:
    if lacking := sorted(keys_in_use(tx).keys() - set(tx.cipher.key_ids)):
        raise missing_keys(lacking)


def register_key(tx: Transaction) -> None:
    if (id := tx.cipher.key_ids[0]) not in keys_in_use(tx):
        tx.activity.add([Tally(_ORG, _BUCKET, id, 1, None)])


def retire_keys(tx: Transaction, ids: Collection[str]) -> None:
    used = keys_in_use(tx)
    if gone := [Tally(_ORG, _BUCKET, id, -used[id], None) for id in ids if id in used]:
        tx.activity.add(gone)
