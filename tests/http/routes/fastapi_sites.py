"""FastAPI applications, with their session dependencies written as people write them."""

import asyncio
from contextlib import closing
from typing import Annotated, Any

import psycopg_pool
import sqlalchemy
import sqlmodel
from fastapi import BackgroundTasks, Depends, FastAPI, Header, HTTPException
from sqlalchemy import event, orm
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from starlette.responses import Response, StreamingResponse

from onceward.fastapi import Idempotency
from tests.http.routes.ledger import Declined, Entry, Writer, connect, settled

POOL = {"pool_size": 2, "max_overflow": 0, "pool_timeout": 30}


class Row(sqlmodel.SQLModel, table=True):
    __tablename__ = "ledger"
    amount: int = sqlmodel.Field(primary_key=True)
    receipt: str


def engine_for(url, **options):
    arguments = {"timeout": 30} if url.startswith("sqlite") else {}
    url = url.replace("postgresql:", "postgresql+psycopg:")
    return sqlalchemy.create_engine(url, connect_args=arguments, **POOL, **options)


def async_engine_for(url, driver):
    url = url.replace("postgresql:", f"postgresql+{driver}:").replace(
        "sqlite:", "sqlite+aiosqlite:"
    )
    return create_async_engine(url, poolclass=sqlalchemy.AsyncAdaptedQueuePool, **POOL)


def session(shop, closers):
    sessions = orm.sessionmaker(engine := engine_for(shop.url))
    event.listen(sessions, "after_commit", shop.on_commit)
    closers.append(engine.dispose)

    def get_session():
        session = sessions()
        try:
            yield session
        finally:
            session.close()

    return get_session


def session_begin(shop, closers):
    sessions = orm.sessionmaker(engine := engine_for(shop.url))
    closers.append(engine.dispose)

    def get_session():
        with sessions.begin() as session:
            yield session

    return get_session


def sqlmodel_session(shop, closers):
    closers.append((engine := engine_for(shop.url)).dispose)

    def get_session():
        with sqlmodel.Session(engine) as session:
            yield session

    return get_session


def connection_begin(shop, closers):
    closers.append((engine := engine_for(shop.url)).dispose)

    def get_connection():
        with engine.begin() as connection:
            yield connection

    return get_connection


def async_session(shop, closers):
    sessions = async_sessionmaker(engine := async_engine_for(shop.url, "psycopg"))
    closers.append(engine.dispose)

    async def get_session():
        async with sessions() as session:
            try:
                yield session
                await session.commit()
            except Exception:
                await session.rollback()
                raise

    return get_session


def async_session_begin(shop, closers):
    sessions = async_sessionmaker(engine := async_engine_for(shop.url, "asyncpg"))
    closers.append(engine.dispose)

    async def get_session():
        async with sessions() as session, session.begin():
            yield session

    return get_session


def async_connection(shop, closers):
    closers.append((engine := async_engine_for(shop.url, "asyncpg")).dispose)

    async def get_connection():
        async with engine.connect() as connection:
            yield connection

    return get_connection


def psycopg_pooled(shop, closers):
    pool = psycopg_pool.ConnectionPool(shop.url, min_size=2, open=True)
    closers.append(pool.close)

    def get_connection():
        with pool.connection() as connection:
            yield connection

    return get_connection


def async_psycopg_transaction(shop, closers):
    settings = {"min_size": 2, "open": False, "kwargs": {"autocommit": True}}
    pool = psycopg_pool.AsyncConnectionPool(shop.url, **settings)
    closers.append(pool.close)

    async def get_connection():
        await pool.open()
        async with pool.connection() as connection, connection.transaction():
            yield connection

    return get_connection


def sqlite3_connection(shop, closers):
    def get_connection():
        with closing(connect(shop.url)) as connection:
            yield connection

    return get_connection


def build(dependency, shop, once, closers, **options):
    get_session = dependency(shop, closers)
    model = Row if dependency is sqlmodel_session else Entry
    is_async = dependency.__name__.startswith("async")
    app = FastAPI()

    def look_up_user(session):
        of_sqlalchemy = hasattr(session, "begin")
        lookup = session.scalar if of_sqlalchemy else session.execute
        return lookup(sqlalchemy.text("SELECT 1") if of_sqlalchemy else "SELECT 1")

    def check(token):
        if token == "revoked":
            raise HTTPException(401)
        return token.partition(".")[0] or None

    def user_id(session=Depends(get_session), token: str = Header("ann")):  # noqa: B008
        look_up_user(session)
        return check(token)

    async def async_user_id(session=Depends(get_session), token: str = Header("ann")):  # noqa: B008
        await look_up_user(session)
        return check(token)

    idempotent = Idempotency(once, caller=async_user_id if is_async else user_id)
    idempotent.install(app)
    Session = Annotated[Any, Depends(idempotent(transaction=get_session, **options))]
    app.add_exception_handler(Declined, lambda request, error: Response(status_code=402))

    def respond(status, body, background, later, writer):
        async def afterwards():
            shop.on_commit()
            await writer.add(later, "later")

        if later:
            background.add_task(afterwards)
        return (Response if isinstance(body, bytes) else StreamingResponse)(body, status)

    def blocking(do: str, session: Session, background: BackgroundTasks, later: int = 0):
        writer = Writer(session, model)
        return respond(*shop.perform_blocking(do, writer), background, later, writer)

    async def awaiting(do: str, session: Session, background: BackgroundTasks, later: int = 0):
        writer = Writer(session, model)
        reply = await shop.perform(do, writer, lambda: asyncio.to_thread(shop.hold))
        return respond(*reply, background, later, writer)

    app.post("/ledger")(awaiting if is_async else blocking)

    @app.delete("/pools")
    async def close_pools():
        """On the event loop that has opened them."""
        for close in closers:
            await settled(close())

    return app
