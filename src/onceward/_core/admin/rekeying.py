"""Puts all of a store's records under the first encryption key, a small batch at a time."""

from functools import partial
from typing import Any

from onceward._base.errors import ConfigurationError, NotFound
from onceward._core import audit
from onceward._core.jobs.stored import StoredRepository
from onceward._core.mechanism import DEFAULT_ORG
from onceward._core.meter import Meter
from onceward._store.contract import FullBackend, Mode, Transaction
from onceward._store.key_register import keys_in_use, register_key, retire_keys
from onceward._store.store import Store
from onceward._store.tables.contents import Rekeyed

REKEYED = "The records were put under the newest encryption key."


async def rekey(store: Store, meter: Meter, who: str | None, why: str) -> dict[str, int]:
    who, why = audit.signature(who, why)
    if not store.cipher.key_ids:
        raise ConfigurationError(
            "There is no key to encrypt with. Set ONCEWARD_ENCRYPTION_KEYS or encryption_keys= to "
            "the new key, followed by any old ones."
        )
    newest, *older = store.cipher.key_ids
    await store.write(register_key)
    if isinstance(store.backend, FullBackend):
        for record in await store.read(lambda tx: tx.jobs.repositories(None)):
            await StoredRepository(record.org, store, meter, record.id).strip_log()
    counts = {}
    for table in await store.read(lambda tx: tx.contents.encrypted_tables()):
        counts[table], after = await store.write(partial(_rekey_batch, table, None))
        while after is not None:
            records, after = await store.write(partial(_rekey_batch, table, after))
            counts[table] += records

    def finish(tx: Transaction) -> None:
        retire_keys(tx, older)
        records = str(sum(counts.values()))
        audit.record(tx, DEFAULT_ORG, "store.rekey", newest, who, why, records=records)

    await store.write(finish)
    return counts


def _rekey_batch(table: str, after: Any, tx: Transaction) -> Rekeyed:
    return tx.contents.rekey(table, after)


def forget_key(store: Store, key_id: str, who: str | None, why: str) -> None:
    """Let processes start without a key that is lost. The records under it stay refused."""
    who, why = audit.signature(who, why)

    def forget(tx: Transaction) -> None:
        if key_id not in (used := keys_in_use(tx)):
            known = ", ".join(used) or "none"
            raise NotFound(f"The store uses no key with the id {key_id!r:.40}. It uses: {known}.")
        retire_keys(tx, [key_id])
        audit.record(tx, DEFAULT_ORG, "store.forget_key", key_id, who, why)

    store.backend.run(Mode.ALONE, forget)  # The store itself would refuse, for want of that key.
