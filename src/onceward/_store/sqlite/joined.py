"""Keys on a user's SQLite connection.

Their transaction may hold the file's one write lock, so no connection of ours is involved.
"""

import os
import sqlite3
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from onceward._base.errors import StoreUnavailable
from onceward._store.cipher import Cipher
from onceward._store.connections.base import Execute, UserConnection, other_database
from onceward._store.encrypted_keys import encrypted_keys, with_hidden_details
from onceward._store.key_register import check_keys
from onceward._store.sqlite.keys import SqliteKeys
from onceward._store.sqlite.schema import is_behind, migrate
from onceward._store.sqlite.sql import Sql
from onceward._store.sqlite.transaction import SqliteTransaction
from onceward._store.tables.keys import Claim, Completion, KeyRecord, KeyTable

R = TypeVar("R")

#: Changes nothing, but waits for the write lock. After a read, SQLite would fail without waiting.
_LOCK = "DELETE FROM onceward_migrations WHERE 0"
_UP_TO_DATE = "onceward.up_to_date"
_SAFE_CHECKPOINTS = (3, 51, 3)
#: Not for ever, so that the log stays bounded once Onceward has been closed.
_PUT_OFF_CHECKPOINTS = "PRAGMA wal_autocheckpoint = 250000"


class _UsersSql(Sql):
    def __init__(self, execute: Execute) -> None:
        self._execute = execute

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        return self._execute(statement, parameters)[0]

    def change(self, statement: str, *parameters: object) -> int:
        return self._execute(statement, parameters)[1]


class SqliteJoinedKeys:
    def __init__(self, connection: UserConnection, path: Path, cipher: Cipher) -> None:
        self._cipher = cipher
        self._connection = connection
        self._path = path

    async def check(self) -> None:
        if self._connection.dialect == "sqlite":
            files = await self._connection.run(lambda execute: execute("PRAGMA database_list", ()))
            try:
                if os.path.samefile(files[0][0][2], self._path):
                    return await self._leave_checkpoints_to_us()
            except FileNotFoundError:
                pass
        raise other_database(str(self._path))

    async def _leave_checkpoints_to_us(self) -> None:
        """Theirs take no write lock, and so can meet the bug that `SqliteBackend` avoids."""
        if sqlite3.sqlite_version_info < _SAFE_CHECKPOINTS:
            await self._connection.run(lambda execute: execute(_PUT_OFF_CHECKPOINTS, ()))

    async def claim(self, claim: Claim) -> KeyRecord | bool:
        try:
            return await self._connection.run(
                partial(_claim, claim, self._cipher, await self._connection.notes())
            )
        except Exception as error:
            if _code(error) == sqlite3.SQLITE_BUSY_SNAPSHOT:
                raise StoreUnavailable(
                    "Another connection has written since this transaction first read, so SQLite "
                    "will not let it write. Roll back and retry, or start with BEGIN IMMEDIATE."
                ) from error
            if self.is_busy(error):
                return False  # The writer in our way may be the first attempt.
            raise

    async def finish(self, completion: Completion) -> bool:
        return await self.run(lambda keys: keys.finish([completion])[0])

    async def run(self, work: Callable[[KeyTable], R]) -> R:
        return await self._connection.run(
            lambda execute: work(encrypted_keys(SqliteKeys(_UsersSql(execute)), self._cipher))
        )

    async def try_lock(self, name: bytes, *, shared: bool) -> bool:
        return True  # A claim has the lock on the whole file.

    def is_busy(self, error: Exception) -> bool:
        return _code(error) & 0xFF == sqlite3.SQLITE_BUSY


def _claim(
    claim: Claim, cipher: Cipher, notes: dict[object, object], execute: Execute
) -> KeyRecord | bool:
    sql = _UsersSql(execute)
    table = SqliteKeys(sql)
    keys = encrypted_keys(table, cipher)
    try:
        if notes.get(_UP_TO_DATE):
            return table.insert([with_hidden_details(cipher, claim)]) == 1 or keys.claim([claim])[0]
    except Exception as error:
        # The transaction that made the tables may have rolled back.
        if _code(error) != sqlite3.SQLITE_ERROR:
            raise
    if is_behind(sql, _lock_and_read_version(sql)):
        migrate(SqliteTransaction(sql))
    else:
        check_keys(SqliteTransaction(sql, cipher))
        notes[_UP_TO_DATE] = True
    return keys.claim([claim])[0]


def _lock_and_read_version(sql: Sql) -> int:
    try:
        sql.change(_LOCK)
    except Exception as error:
        if _code(error) != sqlite3.SQLITE_ERROR:  # Which here means "no such table".
            raise
        return 0
    return int(sql.value("SELECT max(version) FROM onceward_migrations") or 0)


def _code(error: BaseException | None) -> int:
    """SQLite's own code for an error, under whatever an ORM has wrapped it in."""
    while error is not None and not hasattr(error, "sqlite_errorcode"):
        error = error.__cause__
    return getattr(error, "sqlite_errorcode", 0)
