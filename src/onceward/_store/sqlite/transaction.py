"""The tables of one SQLite connection."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

from onceward._store.cipher import NO_KEYS, Cipher
from onceward._store.contract import Mode
from onceward._store.encrypted_keys import encrypted_keys
from onceward._store.sqlite.activity import SqliteActivity
from onceward._store.sqlite.consumers import SqliteConsumers
from onceward._store.sqlite.contents import SqliteContents
from onceward._store.sqlite.customers import SqliteCustomers
from onceward._store.sqlite.dead_letters import SqliteDeadLetters
from onceward._store.sqlite.events import SqliteEvents
from onceward._store.sqlite.jobs import SqliteJobs
from onceward._store.sqlite.keys import SqliteKeys
from onceward._store.sqlite.resources import SqliteResources
from onceward._store.sqlite.rows import SqliteIdRows, SqliteRows
from onceward._store.sqlite.sql import NOW, Sql
from onceward._store.sqlite.tokens import SqliteTokens

R = TypeVar("R")


class SqliteTransaction:
    def __init__(self, sql: Sql, cipher: Cipher = NO_KEYS) -> None:
        self.sql = sql
        self.cipher = cipher
        self._now: int | None = None
        self.keys = encrypted_keys(SqliteKeys(sql), cipher)
        self.events = SqliteEvents(sql, cipher, lambda: self.now)
        self.customers = SqliteCustomers(sql, cipher)
        self.resources = SqliteResources(sql, cipher)
        self.tokens = SqliteTokens(sql)
        self.activity = SqliteActivity(sql)
        self.dead_letters = SqliteDeadLetters(sql, cipher)
        self.consumers = SqliteConsumers(sql)
        self.jobs = SqliteJobs(sql, cipher)
        self.contents = SqliteContents(sql, cipher)
        self.rows = SqliteRows(sql)
        self.id_rows = SqliteIdRows(sql)

    def run(self, mode: Mode, work: Callable[[Self], R]) -> R:
        self._now = None
        # In a transaction that was left open, a write would seem to commit.
        if self.sql.connection.in_transaction:
            self.sql.connection.rollback()
        try:
            if mode is Mode.STATEMENTS:
                return work(self)
            # IMMEDIATE takes the write lock at once. A later upgrade could fail without waiting.
            self.sql.rows("BEGIN" if mode is Mode.READ else "BEGIN IMMEDIATE")
            result = work(self)
            self.sql.rows("COMMIT")
        except BaseException:
            self.sql.connection.rollback()
            raise
        return result

    @property
    def now(self) -> int:
        if self._now is None:
            self._now = int(self.sql.value(f"SELECT {NOW}"))
        return self._now

    def set_clock(self, offset_ms: int, frozen_at: int | None) -> None:
        self.sql.change(
            "UPDATE onceward_clock SET offset_ms = ?, frozen_at = ?", offset_ms, frozen_at
        )
        self._now = None

    def clock_setting(self) -> tuple[int, int | None]:
        [(offset_ms, frozen_at)] = self.sql.rows("SELECT offset_ms, frozen_at FROM onceward_clock")
        return offset_ms, frozen_at

    def schema_version(self) -> int:
        if not self.sql.rows("SELECT 1 FROM sqlite_master WHERE name = 'onceward_migrations'"):
            return 0
        return self.sql.value("SELECT max(version) FROM onceward_migrations") or 0

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.sql.rows("SAVEPOINT onceward")
        try:
            yield
        except Exception:
            if self.sql.connection.in_transaction:  # A full disk rolls back by itself.
                self.sql.rows("ROLLBACK TO onceward")
                self.sql.rows("RELEASE onceward")
            raise
        self.sql.rows("RELEASE onceward")
