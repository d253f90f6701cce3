"""A connection of the standard library's sqlite3."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from onceward._base.errors import ConfigurationError
from onceward._store.connections.base import UserConnection, ended_early, rows_and_count

log = logging.getLogger(__name__)


class Sqlite3Connection(UserConnection):
    dialect = "sqlite"

    @property
    def intact(self) -> bool:
        return bool(self.connection.in_transaction)

    @property
    def holds_other_work(self) -> bool:
        return self.intact

    async def take_over(self) -> None:
        self._begin_on_sqlite(self.connection)
        # Its methods cannot be replaced, so an early commit can only be refused.
        self.connection.set_authorizer(_refuse_commit)

    async def end(self, *, commit: bool) -> None:
        self.connection.set_authorizer(None)
        if self.connection.in_transaction:
            self.connection.execute("COMMIT" if commit else "ROLLBACK")

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        cursor = self.connection.cursor()
        cursor.row_factory = None
        return rows_and_count(cursor.execute(statement, parameters))

    @contextmanager
    def _block(self) -> Iterator[None]:
        connection = self.connection
        with self._begun(connection):
            outermost = not connection.in_transaction
            connection.execute("SAVEPOINT onceward_atomic")
            try:
                yield
                self._release()
            except Exception:
                with suppress(ConfigurationError):
                    self._release(undo=True, outermost=outermost)
                raise

    def _release(self, *, undo: bool = False, outermost: bool = False) -> None:
        connection = self.connection
        try:
            if undo:
                connection.execute("ROLLBACK" if outermost else "ROLLBACK TO onceward_atomic")
            if not outermost:
                connection.execute("RELEASE onceward_atomic")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_ERROR":
                raise
            # The savepoint is gone. Rows written since then must not commit without their key.
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            raise ended_early() from None


def _refuse_commit(action: int, operation: str | None, *rest: object) -> int:
    if action != sqlite3.SQLITE_TRANSACTION or operation == "BEGIN":
        return sqlite3.SQLITE_OK
    # All that the driver will say is "not authorized".
    log.error("Under transaction=, the guard ends the transaction. Remove this %s.", operation)
    return sqlite3.SQLITE_DENY
