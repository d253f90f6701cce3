"""The user's own connection, whatever its library, as one small interface.

Each library's own way to nest a transaction is used, so that its sessions and commit hooks follow
a rollback. The drivers' errors pass untranslated, since the user's retry loop expects them.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

from onceward._base.errors import ConfigurationError

R = TypeVar("R")

#: Runs a statement in the backend's own style, and gives its rows and how many it changed.
Execute = Callable[[str, Sequence[object]], tuple[list[Any], int]]

_PLACEHOLDER = re.compile(r"\$(\d+)|\?")


class _Undo(Exception):
    """Shown to a library's transaction block to make it roll back."""


def ended_early() -> ConfigurationError:
    return ConfigurationError(
        "The transaction ended inside once.atomic(), so the key could not be recorded with the "
        "work. Commit or roll back after the block."
    )


class Link:
    #: "sqlite" or "postgresql", if a store can share it.
    dialect: str
    is_async = False
    _open: Any

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def run(self, work: Callable[[Execute], R]) -> R:
        """The work may be started again, so it must do nothing but execute statements."""
        return await self._call(work, self._execute)

    async def enter(self) -> None:
        """Open a savepoint, or a transaction where the connection commits by itself."""
        self._open = self._block()
        await self._call(self._open.__enter__)

    async def leave(self, *, keep: bool) -> None:
        await self._call(self._open.__exit__, *_exit_arguments(keep))

    @property
    def intact(self) -> bool:
        """False if the user is known to have ended the transaction since `enter`."""
        return True

    async def _call(self, function: Callable[..., R], *arguments: object) -> R:
        return function(*arguments)

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        raise NotImplementedError

    def _block(self) -> AbstractContextManager[object]:
        raise NotImplementedError

    @contextmanager
    def _begun(self, driver: Any) -> Iterator[None]:
        """sqlite3 begins only before a write. Without this, releasing a savepoint would commit."""
        begins = (
            self.dialect == "sqlite"
            and not driver.in_transaction
            and driver.isolation_level is not None
            and getattr(driver, "autocommit", None) is not True
        )
        if begins:
            self._execute("BEGIN", ())
        try:
            yield
        except Exception:
            if begins and self.intact:  # It holds nothing else, and its lock stops every writer.
                self._execute("ROLLBACK", ())
            raise


class _Sqlite(Link):
    dialect = "sqlite"

    @property
    def intact(self) -> bool:
        return bool(self._connection.in_transaction)

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        cursor = self._connection.cursor()
        cursor.row_factory = None
        return _reply(cursor.execute(statement, parameters))

    @contextmanager
    def _block(self) -> Iterator[None]:
        connection = self._connection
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
        connection = self._connection
        try:
            if undo:
                connection.execute("ROLLBACK" if outermost else "ROLLBACK TO onceward_atomic")
            if not outermost:
                connection.execute("RELEASE onceward_atomic")
        except connection.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_ERROR":
                raise
            # The savepoint is gone. Rows written since then must not commit without their key.
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            raise ended_early() from None


class _Psycopg(Link):
    dialect = "postgresql"

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        psycopg = sys.modules["psycopg"]
        with psycopg.RawCursor(self._connection, row_factory=psycopg.rows.tuple_row) as cursor:
            return _reply(cursor.execute(statement, parameters))

    def _block(self) -> Any:
        return self._connection.transaction()


class _Unanswered(BaseException):
    """Stops blocking code at a statement that has yet to be awaited."""


class _AsyncPsycopg(_Psycopg):
    is_async = True

    async def run(self, work: Callable[[Execute], R]) -> R:
        # The backend's statements are blocking code. Starting it again with the replies so far
        # needs no thread, which could outlive a cancellation and write after the rollback.
        psycopg = sys.modules["psycopg"]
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
            cursor = psycopg.AsyncRawCursor(self._connection, row_factory=psycopg.rows.tuple_row)
            async with cursor:
                await cursor.execute(*asked)
                rows = await cursor.fetchall() if cursor.description else []
                replies.append((rows, cursor.rowcount))

    async def enter(self) -> None:
        self._open = self._block()
        await self._open.__aenter__()

    async def leave(self, *, keep: bool) -> None:
        await self._open.__aexit__(*_exit_arguments(keep))


class _Django(Link):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self.dialect = connection.vendor

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        with self._connection.cursor() as cursor:
            cursor.execute(*_in_format_style(statement, parameters))
            return _reply(cursor)

    @contextmanager
    def _block(self) -> Iterator[None]:
        atomic = sys.modules["django.db.transaction"].atomic
        with self._begun(self._connection.connection), atomic(self._connection.alias):
            yield


class _SqlAlchemy(Link):
    def __init__(self, owner: Any) -> None:
        super().__init__(owner)
        self._is_session = hasattr(owner, "flush")
        self.dialect = (owner.get_bind() if self._is_session else owner).dialect.name

    @property
    def intact(self) -> bool:
        return bool(self._outer.is_active)

    def _core(self) -> Any:
        return self._connection.connection() if self._is_session else self._connection

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        core = self._core()
        if core.dialect.paramstyle in ("format", "pyformat"):
            statement, parameters = _in_format_style(statement, parameters)
        result = core.exec_driver_sql(statement, tuple(parameters or ()))
        changed = result.rowcount
        return result.all() if result.returns_rows else [], changed

    @contextmanager
    def _block(self) -> Iterator[None]:
        owner = self._connection
        if self._is_session:
            owner.flush()  # What was added before the block is no part of it.
        driver = self._core().connection.driver_connection
        self._outer = owner.get_transaction()
        with self._begun(driver), owner.begin_nested():
            yield


class _AsyncSqlAlchemy(_SqlAlchemy):
    is_async = True

    def __init__(self, owner: Any) -> None:
        super().__init__(owner.sync_session if hasattr(owner, "flush") else owner.sync_connection)
        self._run_sync = owner.run_sync

    async def _call(self, function: Callable[..., R], *arguments: object) -> R:
        result: R = await self._run_sync(lambda _: function(*arguments))
        return result


#: Looked up among loaded modules, since whoever has such a connection has imported its library.
_KINDS: list[tuple[str, str, Callable[[Any], Link]]] = [
    ("sqlite3", "Connection", _Sqlite),
    ("psycopg", "Connection", _Psycopg),
    ("psycopg", "AsyncConnection", _AsyncPsycopg),
    ("sqlalchemy.orm", "Session", _SqlAlchemy),
    ("sqlalchemy.orm", "scoped_session", lambda scoped: _SqlAlchemy(scoped())),
    ("sqlalchemy", "Connection", _SqlAlchemy),
    ("sqlalchemy.ext.asyncio", "AsyncSession", _AsyncSqlAlchemy),
    ("sqlalchemy.ext.asyncio", "async_scoped_session", lambda scoped: _AsyncSqlAlchemy(scoped())),
    ("sqlalchemy.ext.asyncio", "AsyncConnection", _AsyncSqlAlchemy),
    ("django.utils.connection", "ConnectionProxy", _Django),
    ("django.db.backends.base.base", "BaseDatabaseWrapper", _Django),
]


def link_to(connection: object) -> Link:
    for module, name, link in _KINDS:
        if isinstance(connection, getattr(sys.modules.get(module), name, ())):
            return link(connection)
    kind = type(connection)
    raise ConfigurationError(
        "once.atomic() takes a sqlite3, psycopg or Django connection, or a SQLAlchemy session or "
        f"connection, not {kind.__module__}.{kind.__qualname__}."
    )


def other_database(location: str) -> ConfigurationError:
    return ConfigurationError(
        f"This connection is not to the store's database, {location}, so a key cannot commit with "
        "its rows. Give Onceward the URL of that database, or use @once.idempotent."
    )


def _reply(cursor: Any) -> tuple[list[Any], int]:
    return cursor.fetchall() if cursor.description else [], cursor.rowcount


def _exit_arguments(keep: bool) -> tuple[object, object, None]:
    return (None, None, None) if keep else (_Undo, _Undo(), None)


def _in_format_style(statement: str, parameters: Sequence[object]) -> tuple[str, Any]:
    if not parameters:
        return statement, None
    numbers = enumerate(_PLACEHOLDER.findall(statement))
    ordered = [parameters[int(number) - 1 if number else place] for place, number in numbers]
    return _PLACEHOLDER.sub("%s", statement.replace("%", "%%")), ordered
