"""Statements on one PostgreSQL connection, with the driver's errors translated."""

from typing import Any

import psycopg
from psycopg.types.array import ListBinaryDumper

from onceward.errors import ConfigurationError, StoreUnavailable
from onceward.store.contract import Transient

NOW = "(SELECT onceward.now())"


class Sql:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self._cursor = psycopg.RawCursor(connection)
        # By default a list travels as text, and escaping its bytes costs more than storing them.
        self._cursor.adapters.register_dumper(list, ListBinaryDumper)

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        self.change(statement, *parameters)
        return self._cursor.fetchall()

    def value(self, statement: str, *parameters: object) -> Any:
        rows = self.rows(statement, *parameters)
        return rows[0][0] if rows else None

    def change(self, statement: str, *parameters: object) -> int:
        """Run a write and say how many rows it changed."""
        try:
            return self._cursor.execute(statement, parameters, binary=True).rowcount
        except psycopg.Error as error:
            raise translate(error) from error

    def script(self, statements: str) -> Any:
        """Run several statements in one round trip, and give the last one's value, if any."""
        try:
            last = self._cursor.execute(statements).set_result(-1)
            return last.fetchall()[0][0] if last.description else None
        except psycopg.Error as error:
            raise translate(error) from error


def translate(error: psycopg.Error) -> Exception:
    cause = str(error).partition("\n")[0]
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return ConfigurationError(f"PostgreSQL refused: {cause}. Grant it the schema `onceward`.")
    message = f"PostgreSQL is unavailable: {cause}. Retry once it is back."
    if isinstance(error, psycopg.errors.QueryCanceled | psycopg.errors.ReadOnlySqlTransaction):
        return StoreUnavailable(message)
    if (error.sqlstate or "").startswith("XX"):  # The server's own faults, some of its disk's too.
        return StoreUnavailable(message)
    session_ended = error.diag.severity_nonlocalized == "FATAL"
    if session_ended or isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
        return Transient(message)
    return error
