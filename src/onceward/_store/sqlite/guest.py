"""Keys on a user's SQLite connection.

Their transaction may hold the file's one write lock, so no connection of ours is involved.
"""

import os
import sqlite3
from functools import partial
from pathlib import Path
from typing import Any

from onceward._base.errors import StoreUnavailable
from onceward._store.links import Execute, Link, other_database
from onceward._store.sqlite.keys import SqliteKeys
from onceward._store.sqlite.schema import is_behind, migrate
from onceward._store.sqlite.sql import Sql
from onceward._store.sqlite.transaction import SqliteTransaction
from onceward._store.tables.keys import Claim, Completion, KeyRecord

#: Changes nothing, but waits for the write lock. After a read, SQLite would fail without waiting.
_LOCK = "DELETE FROM onceward_migrations WHERE 0"


class _GuestSql(Sql):
    def __init__(self, execute: Execute) -> None:
        self._execute = execute

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        return self._execute(statement, parameters)[0]

    def change(self, statement: str, *parameters: object) -> int:
        return self._execute(statement, parameters)[1]


class SqliteGuest:
    def __init__(self, link: Link, path: Path) -> None:
        self._link = link
        self._path = path

    async def check(self) -> None:
        if self._link.dialect == "sqlite":
            files = await self._link.run(lambda execute: execute("PRAGMA database_list", ())[0])
            try:
                if os.path.samefile(files[0][2], self._path):
                    return
            except FileNotFoundError:
                pass
        raise other_database(str(self._path))

    async def claim(self, claim: Claim) -> KeyRecord | bool:
        try:
            return await self._link.run(partial(_claim, claim))
        except Exception as error:
            if (code := _code(error)) == sqlite3.SQLITE_BUSY_SNAPSHOT:
                raise StoreUnavailable(
                    "Another connection has written since this transaction first read, so SQLite "
                    "will not let it write. Roll back and retry, or start with BEGIN IMMEDIATE."
                ) from error
            if code & 0xFF == sqlite3.SQLITE_BUSY:
                return False  # The writer in our way may be the first attempt.
            raise

    async def finish(self, completion: Completion) -> bool:
        return await self._link.run(
            lambda execute: SqliteKeys(_GuestSql(execute)).finish([completion])[0]
        )


def _claim(claim: Claim, execute: Execute) -> KeyRecord | bool:
    sql = _GuestSql(execute)
    try:
        sql.change(_LOCK)
        version = sql.value("SELECT max(version) FROM onceward_migrations") or 0
    except Exception as error:
        if _code(error) != sqlite3.SQLITE_ERROR:  # Which here means "no such table".
            raise
        version = 0
    # Asked every time, because the transaction that made the tables may have rolled back.
    if is_behind(sql, version):
        migrate(SqliteTransaction(sql))
    return SqliteKeys(sql).claim([claim])[0]


def _code(error: BaseException | None) -> int:
    """SQLite's own code for an error, under whatever an ORM has wrapped it in."""
    while error is not None and not hasattr(error, "sqlite_errorcode"):
        error = error.__cause__
    return getattr(error, "sqlite_errorcode", 0)
