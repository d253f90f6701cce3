"""A connection or session of SQLAlchemy, blocking or async.

While a request has it, the user's `commit()` only marks what their `rollback()` must leave alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from sqlalchemy.orm import SessionTransactionOrigin

from onceward._base.errors import ConfigurationError
from onceward._store.connections.base import (
    UserConnection,
    exit_arguments,
    in_format_style,
    second_database,
)

R = TypeVar("R")


class SqlAlchemyConnection(UserConnection):
    #: The savepoint that holds whatever has followed the user's last `commit()`.
    _uncommitted: Any = None
    _notes: dict[object, object] | None = None

    def __init__(self, connection: Any, run_sync: Callable[..., Any] | None = None) -> None:
        super().__init__(connection)
        self.is_async = run_sync is not None
        self.dialect = self._engine().dialect.name
        self._run_sync = run_sync
        self._was_in_block = self._is_in_block()

    async def notes(self) -> dict[object, object]:
        if self._notes is None:
            self._notes = await self._call(lambda: self._core().info)
        return self._notes

    @property
    def intact(self) -> bool:
        return bool(self._outer.is_active)

    @property
    def holds_other_work(self) -> bool:
        return bool(self.connection.in_transaction())

    async def take_over(self) -> None:
        await self._call(self._take_over)

    async def flush(self) -> bool:
        await self._call(self._flush)
        return True

    async def end(self, *, commit: bool) -> None:
        await self._call(self._end, commit)

    def commit_on_close(self) -> None:
        def close() -> None:
            self._restore()
            try:
                self.connection.commit()
            finally:
                self.connection.close()

        if self._was_in_block:
            self._override(self.connection, close=close)

    def _take_over(self) -> None:
        core = self._taken = self._core()
        pooled = core.connection
        if getattr(pooled.dbapi_connection, "autocommit", None) is True:
            raise ConfigurationError(
                "This engine commits each statement by itself, so a key cannot commit with your "
                'rows. Give transaction= a session without isolation_level="AUTOCOMMIT".'
            )
        if self.dialect == "sqlite":
            self._begin_on_sqlite(pooled.driver_connection)
        self._floor = core.get_nested_transaction()
        self._override(core, commit=self._keep, rollback=self._discard)
        self._override(self.connection, **self._stand_ins())

    def _stand_ins(self) -> dict[str, object]:
        return {"begin": lambda: _Block(self._keep, self._discard), "close": self._discard}

    def _keep(self) -> None:
        self._release_savepoints()
        self._uncommitted = self.connection.begin_nested()
        self.user_has_committed = True

    def _discard(self) -> None:
        if self._uncommitted is None:  # The key's claim goes too, and is made again at the end.
            self._end(commit=False)
            return self._take_over()
        self._uncommitted.rollback()
        self._uncommitted = self.connection.begin_nested()
        return None

    def _flush(self) -> None:
        self._release_savepoints()

    def _release_savepoints(self) -> None:
        while (savepoint := self._taken.get_nested_transaction()) is not self._floor:
            savepoint.commit()
        self._uncommitted = None

    def _end(self, commit: bool) -> None:
        self._restore()
        self._uncommitted = self._notes = None
        # Ended as a block is, so that a `with ….begin():` of the user's finds nothing left to do.
        if transaction := self.connection.get_transaction():
            transaction.__exit__(*exit_arguments(commit))

    def _is_in_block(self) -> bool:
        """Whether the user has begun the transaction themselves, and so means to commit it."""
        return self.holds_other_work

    def _engine(self) -> Any:
        return self.connection.engine

    def _core(self) -> Any:
        if not self.connection.in_transaction():
            self.connection.begin()
        return self.connection

    async def _call(self, function: Callable[..., R], *arguments: object) -> R:
        if self._run_sync is None:
            return function(*arguments)
        result: R = await self._run_sync(lambda _: function(*arguments))
        return result

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        core = self._core()
        if core.dialect.paramstyle in ("format", "pyformat"):
            statement, parameters = in_format_style(statement, parameters)
        result = core.exec_driver_sql(statement, tuple(parameters or ()))
        changed = result.rowcount
        return result.all() if result.returns_rows else [], changed

    @contextmanager
    def _block(self) -> Iterator[None]:
        driver = self._core().connection.driver_connection
        self._outer = self.connection.get_transaction()
        with self._begun(driver), self.connection.begin_nested():
            yield


class SqlAlchemySession(SqlAlchemyConnection):
    def _stand_ins(self) -> dict[str, object]:
        session, engine = self.connection, self._engine()
        real_begin, real_get_bind = session.begin, session.get_bind

        def begin(nested: bool = False) -> object:
            return real_begin(nested=True) if nested else _Block(self._keep, self._discard)

        def close() -> None:
            session.expunge_all()  # First, so that the user's objects keep what they have loaded.
            self._discard()

        def get_bind(mapper: object = None, *, clause: Any = None, **options: object) -> object:
            bind = real_get_bind(mapper, clause=clause, **options)
            if bind.engine is not engine and (clause is None or clause.is_dml):
                raise second_database(bind.engine.url)
            return bind

        return {
            "commit": self._keep,
            "rollback": self._discard,
            "begin": begin,
            "close": close,
            "get_bind": get_bind,
        }

    def _keep(self) -> None:
        if not self.connection.is_active:
            self.connection.connection()  # It raises, and names the flush that failed.
        self.connection.flush()
        super()._keep()  # The savepoint reaches the database only if the session is used again.
        if self.connection.expire_on_commit:
            self.connection.expire_all()

    def _discard(self) -> None:
        super()._discard()
        self.connection.expire_all()

    def _flush(self) -> None:
        if not self.connection.is_active:  # A flush has failed, and the user has let that pass.
            self._discard()
        self.connection.flush()
        super()._flush()

    def _release_savepoints(self) -> None:
        # On the connection, since the session would call `after_commit` listeners for each.
        super()._release_savepoints()
        while savepoint := self.connection.get_nested_transaction():
            savepoint.close()

    def _is_in_block(self) -> bool:
        transaction = self.connection.get_transaction()
        return bool(transaction) and transaction.origin is SessionTransactionOrigin.BEGIN

    def _engine(self) -> Any:
        return self.connection.get_bind().engine

    def _core(self) -> Any:
        return super()._core().connection()

    @contextmanager
    def _block(self) -> Iterator[None]:
        self.connection.flush()  # What was added before the block is no part of it.
        with super()._block():
            yield


def adapt_async(owner: Any) -> UserConnection:
    if hasattr(owner, "sync_session"):
        return SqlAlchemySession(owner.sync_session, owner.run_sync)
    return SqlAlchemyConnection(owner.sync_connection, owner.run_sync)


def adapt_scoped(registry: Any) -> UserConnection:
    session = registry()
    return adapt_async(session) if hasattr(session, "sync_session") else SqlAlchemySession(session)


class _Block:
    """What `begin()` gives while the transaction is a request's."""

    is_active = True

    def __init__(self, commit: Callable[[], None], rollback: Callable[[], None]) -> None:
        self.commit = commit
        self.rollback = self.close = rollback

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if kind is not None:
            return self.rollback()
        try:
            return self.commit()
        except Exception:
            self.rollback()
            raise
