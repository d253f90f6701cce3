"""A FastAPI route that writes a row: with `transaction=`, and with a key table written by hand.

Both have the same engine, session dependency and row. `/count` tells how many rows there are.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import Depends, FastAPI, Header, HTTPException, Response
from pydantic import BaseModel
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from bench.subjects import read_spec


class Base(orm.DeclarativeBase):
    pass


class Charge(Base):
    __tablename__ = "charges"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    customer: orm.Mapped[str]
    amount: orm.Mapped[int]


class Key(Base):
    __tablename__ = "keys"
    key: orm.Mapped[str] = orm.mapped_column(primary_key=True)
    fingerprint: orm.Mapped[bytes]
    reply: orm.Mapped[str | None]
    #: Indexed, so that old keys can be deleted.
    created_at = orm.mapped_column(sa.DateTime, server_default=sa.func.now(), index=True)


class Order(BaseModel):
    customer: str
    amount: int
    currency: str
    description: str
    metadata: dict[str, str]


def _charge(session: orm.Session, order: Order) -> dict[str, int]:
    session.add(charge := Charge(customer=order.customer, amount=order.amount))
    session.flush()
    return {"charge": charge.id}


def _charge_with_key(session: orm.Session, order: Order, key: str) -> Response:
    fingerprint = hashlib.sha256(order.model_dump_json().encode()).digest()
    insert = sqlite.insert if session.get_bind().dialect.name == "sqlite" else postgresql.insert
    claim = insert(Key).values(key=key, fingerprint=fingerprint).on_conflict_do_nothing()
    if session.scalar(claim.returning(Key.key)):
        reply = json.dumps(_charge(session, order))
        session.execute(sa.update(Key).where(Key.key == key).values(reply=reply))
        session.commit()
    elif (first := session.get(Key, key)).fingerprint == fingerprint:
        reply = first.reply
    else:
        raise HTTPException(409)
    return Response(reply, 201, media_type="application/json")


def _shop(url: str) -> tuple[FastAPI, Callable[..., Any], bool]:
    on_sqlite, is_async = url.startswith("sqlite"), read_spec()["style"] == "async"
    options = {"pool_size": 8, "connect_args": {"timeout": 30} if on_sqlite else {}}
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), **options)
    if on_sqlite:
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    Base.metadata.create_all(engine)
    url = url.replace("postgresql:", "postgresql+asyncpg:").replace("sqlite:", "sqlite+aiosqlite:")
    sessions = orm.sessionmaker(engine)
    async_sessions = async_sessionmaker(create_async_engine(url, **options))

    def get_session() -> Any:
        with sessions() as session:
            yield session

    async def get_async_session() -> Any:
        async with async_sessions() as session:
            yield session

    app = FastAPI()

    @app.get("/count")
    def count() -> int:
        with sessions() as session:
            return session.scalar(sa.func.count(Charge.id))

    return app, get_async_session if is_async else get_session, is_async


def onceward(url: str) -> Any:
    from onceward import Onceward
    from onceward.fastapi import Idempotency

    app, get_session, is_async = _shop(url)
    idempotent = Idempotency(Onceward(url))
    idempotent.install(app)
    Session = Annotated[Any, Depends(idempotent(transaction=get_session, required=True))]

    def blocking(order: Order, session: Session):
        return _charge(session, order)

    async def awaiting(order: Order, session: Session):
        return await session.run_sync(_charge, order)

    app.post("/charges", status_code=201)(awaiting if is_async else blocking)
    return app


def by_hand(url: str) -> Any:
    app, get_session, is_async = _shop(url)
    Session = Annotated[Any, Depends(get_session)]

    def blocking(order: Order, session: Session, idempotency_key: Annotated[str, Header()]):
        return _charge_with_key(session, order, idempotency_key)

    async def awaiting(order: Order, session: Session, idempotency_key: Annotated[str, Header()]):
        return await session.run_sync(_charge_with_key, order, idempotency_key)

    app.post("/charges")(awaiting if is_async else blocking)
    return app
