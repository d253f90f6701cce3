"""Keys on a user's PostgreSQL connection."""

import sys
from base64 import b64encode
from collections.abc import Callable
from typing import Any, TypeVar, cast

from onceward._base.waiting import is_blocking
from onceward._store.connections.base import Execute, UserConnection, other_database
from onceward._store.contract import Backend, Mode, Transaction, Transient
from onceward._store.encrypted_keys import encrypted_keys
from onceward._store.key_register import check_keys
from onceward._store.postgres.keys import PostgresKeys
from onceward._store.postgres.sql import Sql
from onceward._store.postgres.transaction import PostgresTransaction
from onceward._store.tables.keys import Claim, Completion, KeyRecord, KeyTable

R = TypeVar("R")

#: Needs no privilege, and is the same through any pooler or host name, and in any encoding.
_IDENTITY = """
SELECT convert_to(extract(epoch FROM pg_postmaster_start_time()) || current_database(), 'UTF8')
"""
#: The lock that `claim_keys` takes on a key's id.
_IS_FREE = "SELECT pg_try_advisory_xact_lock_shared(hashtextextended($1, 8417))"
_LOCK = "SELECT pg_try_advisory_xact_lock{}(hashtextextended($1, 8418))"
#: Notes on a connection whether its last claim won, so that the next may take the quick way.
_WAS_NEW = "onceward.was_new"


class Identity:
    """Tells the store's database from any other, until its server restarts."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.known: bytes | None = None

    async def refresh(self) -> bytes | None:
        if is_blocking():
            self.known = self._read()
        else:
            self.known = await sys.modules["asyncio"].to_thread(self._read)
        return self.known

    def _read(self) -> bytes:
        def read(tx: Transaction) -> bytes:
            check_keys(tx)  # Work on a user's connection passes no other check.
            return bytes(cast(PostgresTransaction, tx).sql.value(_IDENTITY))

        try:
            return self.backend.run(Mode.READ, read)
        except Transient:  # The restart that changed it has also broken our idle connections.
            return self.backend.run(Mode.READ, read)


def has_uncommitted_claim(tx: Transaction, id: bytes) -> bool:
    return not cast(PostgresTransaction, tx).sql.value(_IS_FREE, b64encode(id).decode())


class _UsersSql(Sql):
    def __init__(self, execute: Execute) -> None:
        self._execute = execute

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        return self._execute(statement, parameters)[0]


class PostgresJoinedKeys:
    def __init__(self, connection: UserConnection, identity: Identity) -> None:
        self._connection = connection
        self._identity = identity

    async def check(self) -> None:
        identity = self._identity
        if self._connection.dialect == "postgresql":
            # Ours comes first, since connecting makes the tables, which their snapshot must see.
            ours = identity.known or await identity.refresh()
            # This also begins their transaction, unless their connection commits by itself.
            theirs = bytes(await self._value(_IDENTITY))
            if theirs == ours or theirs == await identity.refresh():
                return
        raise other_database(identity.backend.location)

    async def claim(self, claim: Claim) -> KeyRecord | bool:
        notes = await self._connection.notes()
        record = await self.run(lambda keys: keys.claim([claim])[0], notes.get(_WAS_NEW) is True)
        notes[_WAS_NEW] = record is True
        return record

    async def finish(self, completion: Completion) -> bool:
        return await self.run(lambda keys: keys.finish([completion])[0])

    async def run(self, work: Callable[[KeyTable], R], expects_new: bool = False) -> R:
        return await self._connection.run(
            lambda execute: work(
                encrypted_keys(
                    PostgresKeys(_UsersSql(execute), expects_new), self._identity.backend.cipher
                )
            )
        )

    async def try_lock(self, name: bytes, *, shared: bool) -> bool:
        return bool(await self._value(_LOCK.format("_shared" if shared else ""), name.hex()))

    def is_busy(self, error: Exception) -> bool:
        return False  # A claim never waits for a lock.

    async def _value(self, statement: str, *parameters: object) -> Any:
        return await self._connection.run(lambda execute: execute(statement, parameters)[0][0][0])
