"""A handler that does what its request's script says, through each database library."""

import inspect
import os
import sqlite3
import threading
from contextlib import asynccontextmanager, closing, suppress

import psycopg
from sqlalchemy import orm

from onceward import current


class Base(orm.DeclarativeBase):
    pass


class Entry(Base):
    __tablename__ = "ledger"
    amount: orm.Mapped[int] = orm.mapped_column(primary_key=True, autoincrement=False)
    receipt: orm.Mapped[str]


class Declined(Exception):
    """Each application answers it with 402, in its own way."""


def connect(url):
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30, check_same_thread=False)
    return psycopg.connect(url)


def create_table(url):
    with closing(connect(url)) as connection:
        connection.execute("CREATE TABLE ledger (amount integer PRIMARY KEY, receipt text)")
        connection.commit()


def rows(url):
    with closing(connect(url)) as connection:
        return dict(connection.execute("SELECT amount, receipt FROM ledger ORDER BY 1").fetchall())


async def settled(value):
    return await value if inspect.isawaitable(value) else value


@asynccontextmanager
async def entered(block):
    if hasattr(block, "__aenter__"):
        async with block:
            yield
    else:
        with block:
            yield


class Writer:
    """Gives every session and connection one async face."""

    def __init__(self, connection, model=Entry):
        self.connection = connection
        self._model = model

    async def add(self, amount, receipt):
        if hasattr(self.connection, "add"):
            return self.connection.add(self._model(amount=amount, receipt=receipt))
        execute = getattr(self.connection, "exec_driver_sql", self.connection.execute)
        return await settled(execute(f"INSERT INTO ledger VALUES ({amount}, '{receipt}')"))

    async def call(self, method):
        if hasattr(self.connection, method):
            await settled(getattr(self.connection, method)())

    def block(self):
        return (getattr(self.connection, "begin", None) or self.connection.transaction)()


class Shop:
    def __init__(self, url):
        self.url = url
        self.runs = 0
        self.holding = threading.Semaphore(0)
        self.gate = threading.Event()
        #: The amounts that another connection saw, each time that a commit hook ran.
        self.seen_by_hooks = []

    def on_commit(self, *arguments):
        self.seen_by_hooks.append(list(rows(self.url)))

    def hold(self):
        self.holding.release()
        assert self.gate.wait(60)

    async def perform(self, script, writer, hold=None):
        """Gives the status, and the body or an iterator of its chunks."""
        self.runs += 1
        receipt, status = os.urandom(8).hex(), 201
        body = receipt.encode()
        for step in script.split(","):
            match step.split():
                case ["add", amount]:
                    await writer.add(int(amount), receipt)
                case ["commit" | "rollback" | "flush" | "close" as method]:
                    await writer.call(method)
                case ["clash", amount]:  # It is in the table already.
                    with suppress(Exception):
                        await writer.add(int(amount), receipt)
                        await writer.call("flush")
                case ["block", amount, *fails]:
                    with suppress(Declined):
                        async with entered(writer.block()):
                            await writer.add(int(amount), receipt)
                            if fails:
                                raise Declined
                case ["hold"]:
                    await settled((hold or self.hold)())
                case ["fail", "once"]:
                    status = 500 if self.runs == 1 else status
                case ["answer", number]:
                    status = int(number)
                case ["stream"]:
                    body = iter([body, body])
                case ["pad", size]:
                    body = body.ljust(int(size))
                case ["release"]:
                    current().release()
                case ["note"]:
                    await current().note.aio(receipt=receipt)
                case ["decline"]:
                    raise Declined
                case _:
                    raise RuntimeError(step)
        return status, body

    def perform_blocking(self, script, writer):
        try:
            self.perform(script, writer).send(None)
        except StopIteration as finished:
            return finished.value
        raise AssertionError("A blocking writer has awaited something.")
