"""The tables of one PostgreSQL connection."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self, TypeVar

from onceward._base.errors import StoreUnavailable
from onceward._store.cipher import NO_KEYS, Cipher
from onceward._store.contract import Mode, Transient
from onceward._store.encrypted_keys import encrypted_keys
from onceward._store.postgres.activity import PostgresActivity
from onceward._store.postgres.consumers import PostgresConsumers
from onceward._store.postgres.contents import PostgresContents
from onceward._store.postgres.customers import PostgresCustomers
from onceward._store.postgres.dead_letters import PostgresDeadLetters
from onceward._store.postgres.events import PostgresEvents
from onceward._store.postgres.jobs import PostgresJobs
from onceward._store.postgres.keys import PostgresKeys
from onceward._store.postgres.resources import PostgresResources
from onceward._store.postgres.rows import PostgresIdRows, PostgresRows
from onceward._store.postgres.sql import NOW, Sql
from onceward._store.postgres.tokens import PostgresTokens

R = TypeVar("R")

# The timeouts free our locks if this process freezes or is cut off in mid-transaction.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '10s';
SET LOCAL statement_timeout = '10s';
SET LOCAL lock_timeout = {lock_wait_ms};
SELECT onceward.begin_transaction()
"""
#: Zero leaves the waiting to the statement's own timeout.
_LOCK_WAIT_MS = {Mode.GROUP: 0, Mode.ALONE: 0, Mode.SHARED: 20}


class PostgresTransaction:
    def __init__(self, sql: Sql, cipher: Cipher = NO_KEYS) -> None:
        self.sql = sql
        self.cipher = cipher
        self._now: int | None = None
        self.keys = encrypted_keys(PostgresKeys(sql), cipher)
        self.events = PostgresEvents(sql, cipher, lambda: self.now)
        self.customers = PostgresCustomers(sql, cipher)
        self.resources = PostgresResources(sql, cipher)
        self.tokens = PostgresTokens(sql)
        self.activity = PostgresActivity(sql)
        self.dead_letters = PostgresDeadLetters(sql, cipher)
        self.consumers = PostgresConsumers(sql)
        self.jobs = PostgresJobs(sql, cipher)
        self.contents = PostgresContents(sql, cipher)
        self.rows = PostgresRows(sql)
        self.id_rows = PostgresIdRows(sql)

    def run(self, mode: Mode, work: Callable[[Self], R]) -> R:
        self._now = None
        if mode is Mode.READ or mode is Mode.STATEMENTS:
            return work(self)
        try:
            self._now = self.sql.script(_BEGIN.format(lock_wait_ms=_LOCK_WAIT_MS[mode]))
            result = work(self)
        except Exception:
            with suppress(StoreUnavailable):
                self.sql.script("ROLLBACK")
            raise
        try:
            self.sql.script("COMMIT")
        except Transient as error:  # It may have committed, so the work must not run again.
            raise StoreUnavailable(*error.args) from error
        return result

    @property
    def now(self) -> int:
        if self._now is None:
            self._now = int(self.sql.value(f"SELECT {NOW}"))
        return self._now

    def set_clock(self, offset_ms: int, frozen_at: int | None) -> None:
        self.sql.change(
            "UPDATE onceward.clock SET offset_ms = $1, frozen_at = $2", offset_ms, frozen_at
        )
        self._now = None

    def clock_setting(self) -> tuple[int, int | None]:
        [(offset_ms, frozen_at)] = self.sql.rows("SELECT offset_ms, frozen_at FROM onceward.clock")
        return offset_ms, frozen_at

    def schema_version(self) -> int:
        if not self.sql.rows(
            "SELECT 1 FROM pg_tables WHERE schemaname = 'onceward' AND tablename = 'migrations'"
        ):
            return 0
        return self.sql.value("SELECT max(version) FROM onceward.migrations") or 0

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.sql.script("SAVEPOINT onceward")
        try:
            yield
        except StoreUnavailable:
            raise
        except Exception:
            self.sql.script("ROLLBACK TO onceward; RELEASE onceward")
            raise
        self.sql.script("RELEASE onceward")
