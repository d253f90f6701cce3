"""Statements on one SQLite connection, with the driver's errors translated."""

import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._store.contract import Sealed

NOW = "(SELECT now FROM onceward_now)"
#: Opens the message of the triggers that seal a store.
SEALED = "Sealed: "

#: Each row count is a prepared statement of its own, so the counts are kept few.
_ROWS_PER_STATEMENT = 100


class Sql:
    """The driver lets go of the GIL at every row that it sends or fetches, and a busy event loop
    is slow to hand it back. So a statement takes many rows at once, in place of `{rows}`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self._cursor = connection.cursor()
        self._cursor.row_factory = None

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        try:
            return self._cursor.execute(statement, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise translate(error) from error

    def value(self, statement: str, *parameters: object) -> Any:
        rows = self.rows(statement, *parameters)
        return rows[0][0] if rows else None

    def change(self, statement: str, *parameters: object) -> int:
        """Run a write that gives no rows, and say how many it changed."""
        try:
            return self._cursor.execute(statement, parameters).rowcount
        except sqlite3.DatabaseError as error:
            raise translate(error) from error

    def rows_for(
        self, statement: str, rows: Sequence[Sequence[object]], *first: object
    ) -> list[Any]:
        """Run with `{rows}` as VALUES. `first` are ?1, ?2 and so on, which must precede them."""
        if len(rows) == 1:  # A lone caller would feel the cost of splitting.
            return self.rows(_with_values(statement, 1, len(rows[0])), *first, *rows[0])
        found = []
        for text, parameters in _expand(statement, rows, first):
            found += self.rows(text, *parameters)
        return found

    def change_for(self, statement: str, rows: Sequence[Sequence[object]], *first: object) -> int:
        if len(rows) == 1:
            return self.change(_with_values(statement, 1, len(rows[0])), *first, *rows[0])
        changed = 0
        for text, parameters in _expand(statement, rows, first):
            changed += self.change(text, *parameters)
        return changed


def _expand(
    statement: str, rows: Sequence[Sequence[object]], first: tuple[object, ...]
) -> list[tuple[str, Sequence[object]]]:
    parts = (rows[at : at + _ROWS_PER_STATEMENT] for at in range(0, len(rows), _ROWS_PER_STATEMENT))
    return [
        (_with_values(statement, len(part), len(part[0])), (*first, *chain.from_iterable(part)))
        for part in parts
    ]


@lru_cache(maxsize=2048)
def _with_values(statement: str, count: int, width: int) -> str:
    row = f"({','.join('?' * width)})"
    return statement.replace("{rows}", f"VALUES {','.join([row] * count)}")


class Locked(StoreUnavailable):
    """Another connection holds the file's one write lock."""


def translate(error: sqlite3.DatabaseError) -> Exception:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
            return Locked(
                "The SQLite file is locked by another open transaction. If that is your own, "
                "commit it first, or use once.atomic() to join it."
            )
        case sqlite3.SQLITE_CONSTRAINT if str(error).startswith(SEALED):
            return Sealed(str(error).removeprefix(SEALED))
        case sqlite3.SQLITE_NOTADB:
            return ConfigurationError("The store's file is not an SQLite database. Check its path.")
        case (
            sqlite3.SQLITE_FULL
            | sqlite3.SQLITE_IOERR
            | sqlite3.SQLITE_CANTOPEN
            | sqlite3.SQLITE_READONLY
            | sqlite3.SQLITE_CORRUPT
        ):
            return StoreUnavailable(f"SQLite cannot use its file: {error}. Check the disk.")
    return error
