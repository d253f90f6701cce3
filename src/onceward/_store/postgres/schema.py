"""Brings the tables up to this release, without holding up the processes that are using them."""

import time
from collections.abc import Callable

from onceward._base.errors import StoreUnavailable
from onceward._store.contract import Transient
from onceward._store.migrations import (
    OLDEST_COMPATIBLE,
    check_compatible,
    newest_version,
    pending_migrations,
)
from onceward._store.postgres.sql import Sql
from onceward._store.postgres.transaction import PostgresTransaction

_MIGRATION_WAIT_SECONDS = 3600.0
# Every caller queues behind a statement that waits to lock its table, so that gives up soon.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = '10s';
SELECT pg_advisory_xact_lock(8417, 0);
SET LOCAL lock_timeout = '200ms'
"""
_PAUSES_SECONDS = (0.2, 0.4, 0.8, 1.6, 3.2)


def bring_up_to_date(tx: PostgresTransaction) -> None:
    applied, known = tx.schema_version(), newest_version(__package__)
    if applied < known:
        change_schema(tx.sql, lambda: _migrate(tx))
    elif applied > known:
        oldest = tx.sql.value(
            "SELECT oldest FROM onceward.compatibility WHERE version = $1", applied
        )
        check_compatible(known, applied, oldest)


def change_schema(sql: Sql, change: Callable[[], object]) -> None:
    """Make the change in one transaction. It steps aside while another is using its tables."""
    patience_seconds, sql.patience_seconds = sql.patience_seconds, _MIGRATION_WAIT_SECONDS
    try:
        for pause in (*_PAUSES_SECONDS, None):
            try:
                sql.script(_BEGIN)
                change()
                sql.script("COMMIT")
                return
            except Transient as error:
                sql.script("ROLLBACK")
                if pause is None:
                    raise StoreUnavailable(
                        "Onceward has to change its tables, but a long transaction or a backup is "
                        "using them. Retry once that has ended."
                    ) from error
                time.sleep(pause)
    finally:
        sql.patience_seconds = patience_seconds


def _migrate(tx: PostgresTransaction) -> None:
    sql = tx.sql
    # An administrator may have made the schema for a role that cannot make one itself.
    if not sql.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'onceward'"):
        sql.script("CREATE SCHEMA onceward")
    sql.script("CREATE TABLE IF NOT EXISTS onceward.migrations (version integer PRIMARY KEY)")
    for version, script in pending_migrations(__package__, tx.schema_version()):
        sql.script(script)
        sql.change("INSERT INTO onceward.migrations VALUES ($1)", version)
    sql.change(
        "INSERT INTO onceward.compatibility VALUES ($1, $2) ON CONFLICT DO NOTHING",
        *(newest_version(__package__), OLDEST_COMPATIBLE),
    )
