"""Ingest as a careful team would first write it: FastAPI, pydantic, a unique index on the id.

Each batch is one statement and one commit. It checks no token and forgets no id.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

import asyncpg
from fastapi import FastAPI
from pydantic import AwareDatetime, BaseModel, Field
from pydantic_core import to_json

_TABLE = """CREATE TABLE events (
    transaction_id text PRIMARY KEY, customer_id text, event_type text, at text, properties text
)"""


class Event(BaseModel):
    transaction_id: str = Field(min_length=1, max_length=128)
    customer_id: str
    event_type: str
    timestamp: AwareDatetime
    properties: dict[str, Any] | None = None


class Sqlite:
    """One connection, used on the event loop or from one thread."""

    def __init__(self, in_thread: bool) -> None:
        self._writer = ThreadPoolExecutor(1) if in_thread else None

    async def open(self, url: str) -> None:
        self._db = sqlite3.connect(url.removeprefix("sqlite:///"), check_same_thread=False)
        self._db.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; {_TABLE}")

    async def insert(self, rows: list[tuple[str, ...]]) -> int:
        if self._writer:
            return await asyncio.wrap_future(self._writer.submit(self._insert, rows))
        return self._insert(rows)

    def _insert(self, rows: list[tuple[str, ...]]) -> int:
        with self._db:
            insert = "INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?)"
            return self._db.executemany(insert, rows).rowcount

    async def count(self) -> int:
        await self.insert([])  # Waits for the writer.
        return self._db.execute("SELECT count(*) FROM events").fetchone()[0]


class Postgres:
    """asyncpg, with a batch sent as arrays, and no reset query when a connection is given back."""

    async def open(self, url: str) -> None:
        async def no_reset(connection: object) -> None:
            pass

        self._pool = await asyncpg.create_pool(url, min_size=8, max_size=8, reset=no_reset)
        await self._pool.execute(_TABLE.replace("PRIMARY", 'COLLATE "C" PRIMARY'))

    async def insert(self, rows: list[tuple[str, ...]]) -> int:
        status = await self._pool.execute(
            """INSERT INTO events
            SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[])
            ON CONFLICT DO NOTHING""",
            *zip(*rows, strict=True),
        )
        return int(status.split()[-1])

    async def count(self) -> int:
        return await self._pool.fetchval("SELECT count(*) FROM events")


def with_a_writer_thread(url: str) -> FastAPI:
    return application(url, in_thread=True)


def application(url: str, in_thread: bool = False) -> FastAPI:
    table = Sqlite(in_thread) if url.startswith("sqlite") else Postgres()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await table.open(url)
        yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/v1/ingest")
    async def ingest(events: list[Event]) -> dict[str, int]:
        accepted = await table.insert([_row(event) for event in events])
        return {"accepted": accepted, "duplicates": len(events) - accepted}

    app.get("/count")(table.count)
    return app


def _row(event: Event) -> tuple[str, ...]:
    at, properties = event.timestamp.isoformat(), to_json(event.properties).decode()
    return event.transaction_id, event.customer_id, event.event_type, at, properties
