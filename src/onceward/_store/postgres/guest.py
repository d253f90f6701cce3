"""Keys on a user's PostgreSQL connection."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from onceward._base.waiting import is_blocking
from onceward._store.contract import Backend, Mode, Transient
from onceward._store.links import Execute, Link, other_database
from onceward._store.postgres.keys import PostgresKeys
from onceward._store.postgres.sql import Sql
from onceward._store.postgres.transaction import PostgresTransaction
from onceward._store.tables.keys import Claim, Completion, KeyRecord

R = TypeVar("R")

#: Needs no privilege, and is the same through any pooler or host name.
_IDENTITY = "SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database()"


class Identity:
    """Tells the store's database from any other, until its server restarts."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.known: str | None = None

    async def refresh(self) -> str | None:
        if is_blocking():
            self.known = self._read()
        else:
            self.known = await sys.modules["asyncio"].to_thread(self._read)
        return self.known

    def _read(self) -> str:
        def read(tx: object) -> str:
            return str(cast(PostgresTransaction, tx).sql.value(_IDENTITY))

        try:
            return self.backend.run(Mode.READ, read)
        except Transient:  # The restart that changed it has also broken our idle connections.
            return self.backend.run(Mode.READ, read)


class _GuestSql(Sql):
    def __init__(self, execute: Execute) -> None:
        self._execute = execute

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        return self._execute(statement, parameters)[0]


class PostgresGuest:
    def __init__(self, link: Link, identity: Identity) -> None:
        self._link = link
        self._identity = identity

    async def check(self) -> None:
        identity = self._identity
        if self._link.dialect == "postgresql":
            # Ours comes first, since connecting makes the tables, which their snapshot must see.
            ours = identity.known or await identity.refresh()
            # This also begins their transaction, unless their connection commits by itself.
            theirs = await self._link.run(lambda execute: _GuestSql(execute).value(_IDENTITY))
            if theirs == ours or theirs == await identity.refresh():
                return
        raise other_database(identity.backend.location)

    async def claim(self, claim: Claim) -> KeyRecord | bool:
        return await self._run(lambda keys: keys.claim([claim])[0])

    async def finish(self, completion: Completion) -> bool:
        return await self._run(lambda keys: keys.finish([completion])[0])

    async def _run(self, work: Callable[[PostgresKeys], R]) -> R:
        return await self._link.run(lambda execute: work(PostgresKeys(_GuestSql(execute))))
