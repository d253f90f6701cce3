"""The routes whose effects are rows in the store's own database, and commit with their keys."""

import asyncio
import secrets
import sqlite3
import threading
from contextlib import closing
from typing import Annotated

import psycopg
import sqlalchemy
from fastapi import Depends, FastAPI, Header
from sqlalchemy import orm
from starlette.responses import JSONResponse

from onceward import OncewardError
from onceward.fastapi import Idempotency
from torture.routes import key_of, refusal

# PostgreSQL reports a file size limit, which stands for a full disk, as an internal error.
_OUTAGES = sqlite3.OperationalError, psycopg.OperationalError, psycopg.errors.InternalError_


def connect(url, autocommit=True):
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        connection.execute("PRAGMA synchronous = FULL")
        return connection
    return psycopg.connect(
        url, autocommit=autocommit, connect_timeout=5, target_session_attrs="primary"
    )


def atomic(once, url):
    local = threading.local()
    mark, begin = ("?", "BEGIN IMMEDIATE") if url.startswith("sqlite") else ("%s", "BEGIN")

    def transfer(key):
        connection = getattr(local, "connection", None) or connect(url)
        local.connection = None
        try:
            connection.execute(begin)
            with once.atomic(connection, "transfer", key=key, wait=1) as attempt:
                if not attempt.replayed:
                    nonce = secrets.token_hex(6)
                    connection.execute(f"INSERT INTO ledger VALUES ({mark}, {mark})", (key, nonce))
                    attempt.result = {"nonce": nonce}
            connection.execute("COMMIT")
        except BaseException:
            connection.close()
            raise
        local.connection = connection
        return attempt.result

    async def app(scope, receive, send):
        try:
            reply = JSONResponse(await asyncio.to_thread(transfer, key_of(scope)))
        except OncewardError as error:
            reply = refusal(error)
        except _OUTAGES:
            reply = _database_down()
        await reply(scope, receive, send)

    return app


def read_ledger(url):
    with closing(connect(url)) as connection:
        return connection.execute("SELECT key, nonce FROM ledger").fetchall()


def transactional(once, url):
    """A FastAPI route with `transaction=`, whose handler commits, as most do."""
    if url.startswith("sqlite"):
        engine = sqlalchemy.create_engine(url)
    else:  # SQLAlchemy's own URLs cannot list several hosts as libpq's do.
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://", creator=lambda: connect(url, autocommit=False)
        )

    def get_session():
        with orm.Session(engine) as session:
            yield session

    app, idempotent = FastAPI(), Idempotency(once)
    idempotent.install(app)
    for kind in (sqlalchemy.exc.OperationalError, sqlalchemy.exc.InternalError):
        app.add_exception_handler(kind, lambda request, error: _database_down())

    @app.post("/payout")
    def payout(
        session: Annotated[orm.Session, Depends(idempotent(transaction=get_session, wait=1))],
        idempotency_key: Annotated[str, Header()],
    ):
        row = {"key": idempotency_key, "nonce": secrets.token_hex(6)}
        session.execute(sqlalchemy.text("INSERT INTO ledger VALUES (:key, :nonce)"), row)
        session.commit()
        return row

    return app


def _database_down():
    return JSONResponse({"code": "database_down"}, 503)


def routes(once, url):
    return {"/transfer": atomic(once, url), "/payout": transactional(once, url)}
