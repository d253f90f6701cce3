"""Connections to PostgreSQL, none of which can hang."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import psycopg

from onceward._base.errors import StoreUnavailable
from onceward._base.forking import around_fork
from onceward._store.cipher import Cipher
from onceward._store.connections.base import UserConnection
from onceward._store.contract import (
    DistributingBackend,
    Distribution,
    FullBackend,
    JoinedKeys,
    JoiningBackend,
    Mode,
    Seal,
    Sealed,
    Transaction,
)
from onceward._store.postgres import seals
from onceward._store.postgres.distribution import distribute
from onceward._store.postgres.joined import Identity, PostgresJoinedKeys, has_uncommitted_claim
from onceward._store.postgres.schema import bring_up_to_date
from onceward._store.postgres.settings import location_of, read_url
from onceward._store.postgres.sql import Sql
from onceward._store.postgres.tracking import track_changes
from onceward._store.postgres.transaction import PostgresTransaction

R = TypeVar("R")


class PostgresBackend(FullBackend, JoiningBackend, DistributingBackend):
    single_writer = False

    def __init__(self, url: str, cipher: Cipher, *, past_seal: bool = False) -> None:
        self.cipher = cipher
        self._settings = read_url(url)
        self._past_seal = past_seal
        if past_seal:  # Sealing ends the sessions that have the usual name.
            self._settings["application_name"] = "onceward copy"
        self.location = location_of(self._settings)
        # The commit queues bound how many are in use, so the pool needs no limit of its own.
        self._idle: list[PostgresTransaction] = []
        self._inherited: list[PostgresTransaction] = []
        self._identity = Identity(self)
        around_fork(in_child=self._disown)

    def run(self, mode: Mode, work: Callable[[Transaction], R]) -> R:
        if self._past_seal and mode is not Mode.READ:
            return self._run(Mode.ALONE, partial(seals.write_past, work))
        return self._run(mode, work)

    def seal(self, seal: Seal | None) -> None:
        self._run(Mode.STATEMENTS, partial(seals.put, seal))

    def current_seal(self) -> Seal | None:
        return self._run(Mode.READ, seals.get)

    def track_changes(self, *, on: bool) -> None:
        self._run(Mode.STATEMENTS, lambda tx: track_changes(tx.sql, on))

    def distribute(self, parts: int | None, on_moved: Callable[[int], object]) -> Distribution:
        return self._run(Mode.STATEMENTS, partial(distribute, parts, on_moved))

    def _run(self, mode: Mode, work: Callable[[PostgresTransaction], R]) -> R:
        tx = self._take_idle() or self._connect()
        try:
            return tx.run(mode, work)
        except Sealed:  # Only a new connection would notice the seal before a read.
            tx.sql.close()
            raise
        finally:
            if tx.sql.is_idle:
                self._idle.append(tx)
            else:  # What broke this connection has probably broken the others.
                tx.sql.close()
                self.close()

    def join(self, connection: UserConnection) -> JoinedKeys:
        return PostgresJoinedKeys(connection, self._identity)

    def has_uncommitted_claim(self, tx: Transaction, id: bytes) -> bool:
        return has_uncommitted_claim(tx, id)

    def close(self) -> None:
        while tx := self._take_idle():
            tx.sql.close()

    def _take_idle(self) -> PostgresTransaction | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _disown(self) -> None:
        # Closing these would end the parent's sessions.
        self._inherited += self._idle
        self._idle = []

    def _connect(self) -> PostgresTransaction:
        try:
            connection = psycopg.connect(autocommit=True, **self._settings)
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            raise StoreUnavailable(
                f"Cannot reach {self.location}: {cause}. Check the URL and the server."
            ) from error
        tx = PostgresTransaction(Sql(connection), self.cipher)
        try:
            bring_up_to_date(tx)
            if not self._past_seal and (seal := seals.get(tx)) and not seal.draining:
                raise Sealed(seal.note)
        except BaseException:
            connection.close()
            raise
        return tx
