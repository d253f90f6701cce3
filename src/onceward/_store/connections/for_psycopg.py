"""A connection of psycopg 3, blocking or async."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from onceward._base.waiting import run_blocking
from onceward._store.connections.base import (
    Execute,
    UserConnection,
    exit_arguments,
    in_format_style,
    rows_and_count,
)

R = TypeVar("R")

_notes: WeakKeyDictionary[object, dict[object, object]] = WeakKeyDictionary()


class PsycopgConnection(UserConnection):
    dialect = "postgresql"
    _open_blocks = 0

    async def notes(self) -> dict[object, object]:
        return _notes.setdefault(self.connection, {})

    @property
    def holds_other_work(self) -> bool:
        return bool(self.connection.pgconn.transaction_status != TransactionStatus.IDLE)

    async def take_over(self) -> None:
        if self.connection.autocommit and not self.holds_other_work:
            await self._send("BEGIN")
        self._override(self.connection, **self._stand_ins(self.connection.transaction))

    async def end(self, *, commit: bool) -> None:
        self._restore()
        try:
            await self._end(commit)
        except psycopg.ProgrammingError as error:
            if error.sqlstate:
                raise
            # It is inside a `transaction()` block of the user's, which needs one to end.
            await self._send("COMMIT AND CHAIN" if commit else "ROLLBACK AND CHAIN")

    async def _end(self, commit: bool) -> None:
        self.connection.commit() if commit else self.connection.rollback()

    async def _keep(self) -> None:
        await self._send("SAVEPOINT onceward_committed")
        self.user_has_committed = True

    async def _discard(self) -> None:
        await self._send(
            "ROLLBACK TO onceward_committed" if self.user_has_committed else "ROLLBACK AND CHAIN"
        )

    async def _send(self, statement: str) -> None:
        await self.run(lambda execute: execute(statement, ()))

    def _stand_ins(self, real_block: Callable[..., Any]) -> dict[str, object]:
        @contextmanager
        def transaction(*arguments: object, **options: object) -> Iterator[object]:
            if not self.holds_other_work:  # Or the block would be the outermost, and commit.
                run_blocking(self._keep())
            with self._counted(), real_block(*arguments, **options) as block:
                yield block
            if not self._open_blocks:
                run_blocking(self._keep())

        return {
            "commit": lambda: run_blocking(self._keep()),
            "rollback": lambda: run_blocking(self._discard()),
            "transaction": transaction,
        }

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._open_blocks += 1
        try:
            yield
        finally:
            self._open_blocks -= 1

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        with psycopg.Cursor(self.connection, row_factory=tuple_row) as cursor:
            return rows_and_count(cursor.execute(*in_format_style(statement, parameters)))

    def _block(self) -> Any:
        return self.connection.transaction()


class _Unanswered(BaseException):
    """Stops blocking code at a statement that has yet to be awaited."""


class AsyncPsycopgConnection(PsycopgConnection):
    is_async = True

    async def run(self, work: Callable[[Execute], R]) -> R:
        # The backend's statements are blocking code. Starting it again with the replies so far
        # needs no thread, which could outlive a cancellation and write after the rollback.
        replies: list[tuple[list[Any], int]] = []

        def execute(statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
            if not unread:
                raise _Unanswered(statement, parameters)
            return unread.pop(0)

        while True:
            unread = replies.copy()
            try:
                return work(execute)
            except _Unanswered as stop:
                asked = stop.args
            async with psycopg.AsyncCursor(self.connection, row_factory=tuple_row) as cursor:
                await cursor.execute(*in_format_style(*asked))
                rows = await cursor.fetchall() if cursor.description else []
                replies.append((rows, cursor.rowcount))

    async def enter(self) -> None:
        self._open = self._block()
        await self._open.__aenter__()

    async def leave(self, *, keep: bool) -> None:
        await self._open.__aexit__(*exit_arguments(keep))

    async def _end(self, commit: bool) -> None:
        await (self.connection.commit() if commit else self.connection.rollback())

    def _stand_ins(self, real_block: Callable[..., Any]) -> dict[str, object]:
        @asynccontextmanager
        async def transaction(*arguments: object, **options: object) -> AsyncIterator[object]:
            if not self.holds_other_work:
                await self._keep()
            with self._counted():
                async with real_block(*arguments, **options) as block:
                    yield block
            if not self._open_blocks:
                await self._keep()

        return {"commit": self._keep, "rollback": self._discard, "transaction": transaction}
