"""Brings the tables up to this release, inside a transaction that the caller holds."""

import sqlite3

from onceward.store.migrations import pending_migrations
from onceward.store.sqlite.transaction import SqliteTransaction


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
