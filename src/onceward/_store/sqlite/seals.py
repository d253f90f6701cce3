"""Sealing a store with triggers, which bind a user's own connection too."""

from collections.abc import Callable
from typing import TypeVar

from onceward._store.contract import Seal, Transaction
from onceward._store.sqlite.sql import SEALED
from onceward._store.sqlite.transaction import SqliteTransaction

R = TypeVar("R")

_TRIGGERS = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB 'onceward_seal_*'"
_TABLES = """
SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'onceward_*'
AND name NOT IN ('onceward_seal', 'onceward_migrations', 'onceward_compatibility')
"""
_REFUSE = """
CREATE TRIGGER "onceward_seal_{event}_{table}" BEFORE {event} ON "{table}"
WHEN {case} AND (SELECT NOT passing FROM onceward_seal) BEGIN SELECT RAISE(ABORT, {message}); END
"""


def get(tx: SqliteTransaction) -> Seal | None:
    rows = tx.sql.rows("SELECT note, draining FROM onceward_seal")
    return Seal(rows[0][0], bool(rows[0][1])) if rows else None


def put(seal: Seal | None, tx: SqliteTransaction) -> None:
    sql = tx.sql
    sql.change("DELETE FROM onceward_seal")
    for (trigger,) in sql.rows(_TRIGGERS):
        sql.change(f'DROP TRIGGER "{trigger}"')
    if seal is None:
        return
    sql.change("INSERT INTO onceward_seal (note, draining) VALUES (?, ?)", *seal)
    message = sql.value("SELECT quote(?)", SEALED + seal.note)
    case = "new.org NOT GLOB '*/steps'" if seal.draining else "true"
    for (table,) in [("onceward_claims",)] if seal.draining else sql.rows(_TABLES):
        for event in ["INSERT"] if seal.draining else ["INSERT", "UPDATE", "DELETE"]:
            sql.change(_REFUSE.format(event=event, table=table, case=case, message=message))


def write_past(work: Callable[[Transaction], R], tx: SqliteTransaction) -> R:
    tx.sql.change("UPDATE onceward_seal SET passing = 1")
    result = work(tx)
    tx.sql.change("UPDATE onceward_seal SET passing = 0")
    return result
