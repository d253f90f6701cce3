"""Sealing a store. The triggers that do it are made by `set_seal`, in the migrations."""

from collections.abc import Callable
from typing import TypeVar

from onceward._store.contract import Seal, Transaction
from onceward._store.postgres.schema import change_schema
from onceward._store.postgres.transaction import PostgresTransaction

R = TypeVar("R")

# Triggers do not stop a read, but the next connection meets the seal.
_END_SESSIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = 'onceward' AND datname = current_database() AND usename = current_user
AND state = 'idle'
"""


def get(tx: PostgresTransaction) -> Seal | None:
    rows = tx.sql.rows("SELECT note, draining FROM onceward.seal")
    return Seal(*rows[0]) if rows else None


def put(seal: Seal | None, tx: PostgresTransaction) -> None:
    note, draining = seal or (None, False)
    change_schema(tx.sql, lambda: tx.sql.rows("SELECT onceward.set_seal($1, $2)", note, draining))
    if seal and not draining:
        tx.sql.rows(_END_SESSIONS)


def write_past(work: Callable[[Transaction], R], tx: PostgresTransaction) -> R:
    tx.sql.script("SET LOCAL onceward.past_seal = on")
    return work(tx)
