"""Connections to PostgreSQL, none of which can hang."""

from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from onceward.errors import ConfigurationError, StoreUnavailable
from onceward.forking import around_fork
from onceward.store.contract import Guest, Mode, Transaction
from onceward.store.links import Link
from onceward.store.migrations import pending_migrations
from onceward.store.postgres.guest import Identity, PostgresGuest
from onceward.store.postgres.sql import Sql
from onceward.store.postgres.transaction import PostgresTransaction

R = TypeVar("R")

REPLY_WAIT_SECONDS = 10.0
_MIGRATION_WAIT_SECONDS = 3600.0
_DEFAULTS: dict[str, Any] = {"connect_timeout": 5, "application_name": "onceward"}


class _BoundedConnection(psycopg.Connection[Any]):
    """Gives up on a server that has gone silent, which no server-side timeout can do."""

    patience_seconds = REPLY_WAIT_SECONDS

    def wait(self, gen: PQGen[R], interval: float = 0.1, timeout: float | None = None) -> R:
        try:
            return super().wait(gen, interval, self.patience_seconds)
        except Exception:
            if self.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.pgconn.finish()
            raise StoreUnavailable(
                "PostgreSQL did not answer in time. Retry once it is back."
            ) from None


class PostgresBackend:
    single_writer = False
    keys_only = False

    def __init__(self, url: str) -> None:
        try:
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:  # Its message may quote the password.
            raise ConfigurationError(
                "The PostgreSQL URL is not valid. Write postgresql://user:password@host/database, "
                "with special characters percent-encoded."
            ) from None
        host, port, database = (self._settings.get(name, "") for name in ("host", "port", "dbname"))
        self.location = f"postgresql://{host}{port and f':{port}'}/{database}"
        # The lanes bound how many connections are in use, so the pool needs no limit of its own.
        self._idle: list[PostgresTransaction] = []
        self._inherited: list[PostgresTransaction] = []
        self._identity = Identity(self)
        around_fork(in_child=self._disown)

    def run(self, mode: Mode, work: Callable[[Transaction], R]) -> R:
        tx = self._take_idle() or self._connect()
        try:
            return tx.run(mode, work)
        finally:
            if tx.sql.connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                self._idle.append(tx)
            else:  # What broke this connection has probably broken the others.
                tx.sql.connection.close()
                self.close()

    def guest(self, link: Link) -> Guest:
        return PostgresGuest(link, self._identity)

    def close(self) -> None:
        while tx := self._take_idle():
            tx.sql.connection.close()

    def _take_idle(self) -> PostgresTransaction | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _disown(self) -> None:
        # Closing these would end the parent's sessions.
        self._inherited += self._idle
        self._idle = []

    def _connect(self) -> PostgresTransaction:
        try:
            connection = _BoundedConnection.connect(
                autocommit=True, prepare_threshold=None, **self._settings
            )
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            raise StoreUnavailable(
                f"Cannot reach {self.location}: {cause}. Check the URL and the server."
            ) from error
        tx = PostgresTransaction(Sql(connection))
        try:
            if pending_migrations(__package__, tx.schema_version()):
                connection.patience_seconds = _MIGRATION_WAIT_SECONDS
                _migrate(tx)
                connection.patience_seconds = REPLY_WAIT_SECONDS
        except BaseException:
            connection.close()
            raise
        return tx


def _migrate(tx: PostgresTransaction) -> None:
    tx.sql.script("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(8417, 0)")
    # An administrator may have made the schema for a role that cannot make one itself.
    if not tx.sql.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'onceward'"):
        tx.sql.script("CREATE SCHEMA onceward")
    tx.sql.script("CREATE TABLE IF NOT EXISTS onceward.migrations (version integer PRIMARY KEY)")
    for version, script in pending_migrations(__package__, tx.schema_version()):
        tx.sql.script(script)
        tx.sql.change("INSERT INTO onceward.migrations VALUES ($1)", version)
    tx.sql.script("COMMIT")
