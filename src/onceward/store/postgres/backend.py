"""Connections to PostgreSQL, none of which can hang."""

from collections.abc import Callable
from typing import TypeVar

import psycopg

from onceward.errors import StoreUnavailable
from onceward.forking import around_fork
from onceward.store.contract import Guest, Mode, Transaction
from onceward.store.links import Link
from onceward.store.migrations import pending_migrations
from onceward.store.postgres.guest import Identity, PostgresGuest
from onceward.store.postgres.settings import location_of, read_url
from onceward.store.postgres.sql import REPLY_WAIT_SECONDS, Sql
from onceward.store.postgres.transaction import PostgresTransaction

R = TypeVar("R")

_MIGRATION_WAIT_SECONDS = 3600.0


class PostgresBackend:
    single_writer = False
    keys_only = False

    def __init__(self, url: str) -> None:
        self._settings = read_url(url)
        self.location = location_of(self._settings)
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
            if tx.sql.is_idle:
                self._idle.append(tx)
            else:  # What broke this connection has probably broken the others.
                tx.sql.close()
                self.close()

    def guest(self, link: Link) -> Guest:
        return PostgresGuest(link, self._identity)

    def close(self) -> None:
        while tx := self._take_idle():
            tx.sql.close()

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
            connection = psycopg.connect(autocommit=True, **self._settings)
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            raise StoreUnavailable(
                f"Cannot reach {self.location}: {cause}. Check the URL and the server."
            ) from error
        tx = PostgresTransaction(Sql(connection))
        try:
            if pending_migrations(__package__, tx.schema_version()):
                tx.sql.patience_seconds = _MIGRATION_WAIT_SECONDS
                _migrate(tx)
                tx.sql.patience_seconds = REPLY_WAIT_SECONDS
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
