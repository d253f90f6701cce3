"""Brings the tables up to this release, inside a transaction that the caller holds."""

import sqlite3

from onceward._store.migrations import (
    OLDEST_COMPATIBLE,
    check_compatible,
    newest_version,
    pending_migrations,
)
from onceward._store.sqlite.sql import Sql
from onceward._store.sqlite.transaction import SqliteTransaction


def is_behind(sql: Sql, applied: int) -> bool:
    """Whether a store at this version needs migrating. It raises if it is too new."""
    if applied > (known := newest_version(__package__)):
        oldest = sql.value("SELECT oldest FROM onceward_compatibility WHERE version = ?", applied)
        check_compatible(known, applied, oldest)
    return applied < known


def migrate(tx: SqliteTransaction) -> None:
    tx.sql.rows("CREATE TABLE IF NOT EXISTS onceward_migrations (version INTEGER PRIMARY KEY)")
    for version, script in pending_migrations(__package__, tx.schema_version()):
        statement = ""
        # One by one, since executescript() would commit and give up the lock.
        for line in script.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                tx.sql.rows(statement)
                statement = ""
        tx.sql.rows("INSERT INTO onceward_migrations VALUES (?)", version)
    tx.sql.rows(
        "INSERT OR IGNORE INTO onceward_compatibility VALUES (?, ?)",
        *(newest_version(__package__), OLDEST_COMPATIBLE),
    )
