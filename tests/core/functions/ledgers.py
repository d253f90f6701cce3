"""A table of the user's own, reached through each library that `once.atomic` accepts."""

import inspect
import sqlite3
from contextlib import asynccontextmanager, closing

import psycopg
import sqlalchemy
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

#: The store, then the library.
FLAVOURS = [
    "sqlite-driver",
    "sqlite-session",
    "sqlite-core",
    "sqlite-async_session",
    "postgres-driver",
    "postgres-async_driver",
    "postgres-session",
    "postgres-core",
    "postgres-async_session",
    "postgres-asyncpg_session",
    "postgres-asyncpg_core",
    "pgbouncer-driver",
]


class Base(orm.DeclarativeBase):
    pass


class Entry(Base):
    __tablename__ = "ledger"
    amount: orm.Mapped[int] = orm.mapped_column(primary_key=True)


def connect(url, **options):
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), **options)
    return psycopg.connect(url, prepare_threshold=None, **options)


def create(url):
    with closing(connect(url)) as connection:
        connection.execute("CREATE TABLE ledger (amount integer)")
        connection.commit()


def amounts(url):
    with closing(connect(url)) as connection:
        return [row[0] for row in connection.execute("SELECT amount FROM ledger ORDER BY 1")]


async def settled(value):
    return await value if inspect.isawaitable(value) else value


class Ledger:
    """Gives blocking and async connections one async face."""

    def __init__(self, connection):
        self.connection = connection

    @asynccontextmanager
    async def atomic(self, once, key="k", **options):
        block = once.atomic(self.connection, "transfer", key=key, **options)
        if inspect.iscoroutinefunction(self.connection.commit):
            async with block as attempt:
                yield attempt
        else:
            with block as attempt:
                yield attempt

    async def add(self, amount):
        connection = self.connection
        if hasattr(connection, "add"):
            connection.add(Entry(amount=amount))
        else:
            execute = getattr(connection, "exec_driver_sql", connection.execute)
            await settled(execute(f"INSERT INTO ledger VALUES ({amount})"))

    async def transfer(self, once, amount=5, key="k", **options):
        async with self.atomic(once, key, params={"amount": amount}, **options) as attempt:
            if not attempt.replayed:
                await self.add(amount)
                attempt.result = {"moved": amount}
        return attempt

    async def commit(self):
        await settled(self.connection.commit())

    async def rollback(self):
        await settled(self.connection.rollback())


@asynccontextmanager
async def open_ledger(url, library):
    engine = None
    if library == "driver":
        connection = connect(url)
        # Rows as dictionaries, which our statements must not inherit.
        connection.row_factory = (
            (lambda cursor, row: {"row": row})
            if url.startswith("sqlite")
            else psycopg.rows.dict_row
        )
    elif library == "async_driver":
        connection = await psycopg.AsyncConnection.connect(url, row_factory=psycopg.rows.dict_row)
    elif library.startswith("async"):
        driver = "asyncpg" if library.startswith("asyncpg") else "psycopg"
        url = url.replace("postgresql:", f"postgresql+{driver}:")
        engine = create_async_engine(url.replace("sqlite:", "sqlite+aiosqlite:"))
        connection = AsyncSession(engine) if "session" in library else await engine.connect()
    else:
        engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        connection = orm.Session(engine) if library == "session" else engine.connect()
    try:
        yield Ledger(connection)
    finally:
        await settled(connection.close())
        await settled(engine and engine.dispose())
