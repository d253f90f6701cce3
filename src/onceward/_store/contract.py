"""What a backend offers: transactions over one table of atomic operations per mechanism.

Times are milliseconds since 1970 on the store's clock. Driver errors are translated inside the
backend, so that nothing above it knows a driver.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar, runtime_checkable

from onceward._base.errors import StoreUnavailable

if TYPE_CHECKING:
    from onceward._store.cipher import Cipher
    from onceward._store.connections.base import UserConnection
    from onceward._store.tables.activity import ActivityTable
    from onceward._store.tables.consumers import ConsumerTable
    from onceward._store.tables.contents import Contents
    from onceward._store.tables.customers import CustomerTable
    from onceward._store.tables.dead_letters import DeadLetterTable
    from onceward._store.tables.events import EventTable
    from onceward._store.tables.jobs import JobTable
    from onceward._store.tables.keys import Claim, Completion, KeyRecord, KeyTable
    from onceward._store.tables.resources import ResourceTable
    from onceward._store.tables.rows import IdRows, RowTable
    from onceward._store.tables.tokens import TokenTable

R = TypeVar("R")


class Mode(Enum):
    """What a piece of work needs from the store."""

    #: It only reads.
    READ = auto()
    #: Each call in it is atomic by itself and safe to resend, so BEGIN and COMMIT may be saved.
    STATEMENTS = auto()
    #: It needs one transaction, and takes its locks in a fixed order.
    GROUP = auto()
    #: It needs one transaction, and may wait for locks in any order.
    ALONE = auto()
    #: Several pieces of `ALONE` work in one transaction. It raises `Transient` instead of waiting,
    #: and they must then be run apart.
    SHARED = auto()


class Transient(StoreUnavailable):
    """A deadlock or a stale connection. The work is safe to run again at once."""


class Seal(NamedTuple):
    """Closes a store, as when its contents move to another."""

    #: What those who are refused are told.
    note: str
    #: Whether only new keys and jobs are held back, so that running work can end with its steps.
    draining: bool = False


class Sealed(StoreUnavailable):
    """A refusal by a `Seal`, with its note."""


class Transaction(Protocol):
    #: For whatever holds users' content.
    cipher: Cipher

    @property
    def keys(self) -> KeyTable: ...
    @property
    def events(self) -> EventTable: ...
    @property
    def customers(self) -> CustomerTable: ...
    @property
    def resources(self) -> ResourceTable: ...
    @property
    def tokens(self) -> TokenTable: ...
    @property
    def activity(self) -> ActivityTable: ...
    @property
    def dead_letters(self) -> DeadLetterTable: ...
    @property
    def consumers(self) -> ConsumerTable: ...
    @property
    def jobs(self) -> JobTable: ...
    @property
    def contents(self) -> Contents: ...
    @property
    def rows(self) -> RowTable: ...
    @property
    def id_rows(self) -> IdRows: ...

    @property
    def now(self) -> int:
        """The store's time. It stands still within a transaction."""

    def set_clock(self, offset_ms: int, frozen_at: int | None) -> None:
        """Make the store's time the real time plus an offset, or hold it at one moment."""

    def clock_setting(self) -> tuple[int, int | None]: ...

    def schema_version(self) -> int: ...

    def savepoint(self) -> AbstractContextManager[None]:
        """Undo the block's writes if it raises."""


class Backend(Protocol):
    """It holds keys. What more it can do, it says by implementing the protocols below."""

    #: Where the store is, without a password.
    location: str
    cipher: Cipher

    def run(self, mode: Mode, work: Callable[[Transaction], R]) -> R:
        """Run the work and make it durable, or raise within a bounded time."""

    def seal(self, seal: Seal | None) -> None:
        """Wait for writes in flight, and have the store itself refuse those of every process.

        None opens it again. Only a backend opened with `past_seal` can use a sealed store.
        """

    def current_seal(self) -> Seal | None: ...

    def track_changes(self, *, on: bool) -> None:
        """Have the store itself note each row that changes, or stop and forget the notes."""

    def close(self) -> None:
        """Drop idle connections. The next call opens new ones."""


@runtime_checkable
class FullBackend(Backend, Protocol):
    """It holds every table, in transactions that can roll back."""

    #: Whether writers take turns, so that all of them might as well share a commit.
    single_writer: bool


@runtime_checkable
class FileBackend(Backend, Protocol):
    """It is one file on this machine."""

    path: Path

    def back_up(self, target: Path) -> None:
        """Copy it from one snapshot. The copy appears whole or not at all, for its owner alone."""


class Distribution(NamedTuple):
    #: How many event ids this run took to the workers.
    moved: int
    parts_by_worker: dict[str, int]


@runtime_checkable
class DistributingBackend(Backend, Protocol):
    """It can spread its event ids over a cluster."""

    def distribute(self, parts: int | None, on_moved: Callable[[int], object]) -> Distribution:
        """Safe while the store is in use, and to run again."""


class JoinedKeys(Protocol):
    """Keys written on a user's connection, inside their transaction and outside group commit."""

    async def check(self) -> None:
        """Raise unless the connection leads to the store's own database."""

    async def claim(self, claim: Claim) -> KeyRecord | bool:
        """Answers as `KeyTable.claim` does."""

    async def finish(self, completion: Completion) -> bool: ...

    async def run(self, work: Callable[[KeyTable], R]) -> R:
        """The work may be started again, so it must do nothing but use the table."""

    async def try_lock(self, name: bytes, *, shared: bool) -> bool:
        """After a claim, take a lock of any name for the rest of the transaction."""

    def is_busy(self, error: Exception) -> bool:
        """Whether a driver's error means only that another transaction was in the way."""


@runtime_checkable
class JoiningBackend(Backend, Protocol):
    """Its database may hold the user's rows too, and a key can commit with them."""

    def join(self, connection: UserConnection) -> JoinedKeys: ...

    def has_uncommitted_claim(self, tx: Transaction, id: bytes) -> bool:
        """Whether some user's open transaction is known to hold this key."""
