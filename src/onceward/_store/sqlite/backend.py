"""Connections to an SQLite file, and transactions on them."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._base.forking import around_fork
from onceward._store.cipher import Cipher
from onceward._store.connections.base import UserConnection
from onceward._store.contract import (
    FileBackend,
    FullBackend,
    JoinedKeys,
    JoiningBackend,
    Mode,
    Seal,
    Sealed,
    Transaction,
)
from onceward._store.sqlite import seals
from onceward._store.sqlite.backup import copy_file
from onceward._store.sqlite.joined import SqliteJoinedKeys
from onceward._store.sqlite.rows import track_changes
from onceward._store.sqlite.schema import is_behind, migrate
from onceward._store.sqlite.sql import Locked, Sql, translate
from onceward._store.sqlite.transaction import SqliteTransaction

R = TypeVar("R")

LOCK_WAIT_SECONDS = 5.0
#: SQLite's own waiting backs off to 100 ms, which starves a process behind busy ones.
_LOCK_POLL_SECONDS = 0.005
#: Rarer checkpoints write a busy page back once for many commits.
_LOG_BYTES = 8 * 1024 * 1024
_LOG_CHECK_SECONDS = 0.01
#: The first with RETURNING.
_OLDEST_LIBRARY = (3, 35)
_PRAGMAS = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = FULL",
    "PRAGMA fullfsync = ON",  # Without it, macOS leaves a commit in the drive's cache.
    "PRAGMA secure_delete = ON",  # Or what was erased would stay in the file's free pages.
    "PRAGMA temp_store = MEMORY",
    "PRAGMA wal_autocheckpoint = 0",  # See `_checkpoint`.
    # A log that starts over is cut to this size, so a larger file is due for a checkpoint.
    f"PRAGMA journal_size_limit = {_LOG_BYTES}",
)
_WRITER_CACHE_KIB = 48_000


class SqliteBackend(FullBackend, JoiningBackend, FileBackend):
    single_writer = True

    def __init__(self, url: str, cipher: Cipher, *, past_seal: bool = False) -> None:
        self.cipher = cipher
        _check_library()
        self.path = _path_of(url)
        self.location = str(self.path)
        self._log = f"{self.path.resolve()}-wal"
        self._log_checked_at = 0.0
        self._past_seal = past_seal
        self._may_be_sealed = True
        self._writers: list[SqliteTransaction] = []
        self._readers: list[SqliteTransaction] = []
        self._in_use: set[object] = set()
        self._pid = os.getpid()
        self._forked_in_use = False
        self._reset()
        around_fork(before=self._pause, in_parent=self._resume, in_child=self._reset)

    def run(self, mode: Mode, work: Callable[[Transaction], R]) -> R:
        if self._past_seal and mode is not Mode.READ:
            return self._run(Mode.ALONE, partial(seals.write_past, work))
        # Triggers stop every write, but not a read, nor a claim that only finds its key.
        if not self._past_seal and (self._may_be_sealed or mode is Mode.READ):
            work = partial(self._unless_sealed, work)
        try:
            return self._run(mode, work)
        except Sealed:
            self._may_be_sealed = True
            raise

    def seal(self, seal: Seal | None) -> None:
        self._run(Mode.ALONE, partial(seals.put, seal))

    def current_seal(self) -> Seal | None:
        return self._run(Mode.READ, seals.get)

    def track_changes(self, *, on: bool) -> None:
        self._run(Mode.ALONE, lambda tx: track_changes(tx.sql, on))

    def _unless_sealed(self, work: Callable[[Transaction], R], tx: Transaction) -> R:
        if (seal := seals.get(cast(SqliteTransaction, tx))) and not seal.draining:
            raise Sealed(seal.note)
        self._may_be_sealed = False
        return work(tx)

    def _run(self, mode: Mode, work: Callable[[SqliteTransaction], R]) -> R:
        idle = self._readers if mode is Mode.READ else self._writers
        use, tx = object(), None
        try:
            with self._gate:
                self._in_use.add(use)
            tx = _take(idle)
            deadline = None
            while True:
                try:
                    tx = tx or self._connect(writer=idle is self._writers)
                    if mode is not Mode.READ and self._log_is_full():
                        self._checkpoint(tx)
                    return tx.run(mode, work)
                except Locked:
                    deadline = deadline or time.monotonic() + LOCK_WAIT_SECONDS
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.001)
        finally:
            try:
                if tx is not None:
                    idle.append(tx)
            finally:  # A signal's handler may raise after any call.
                self._in_use.discard(use)

    def join(self, connection: UserConnection) -> JoinedKeys:
        return SqliteJoinedKeys(connection, self.path, self.cipher)

    def has_uncommitted_claim(self, tx: Transaction, id: bytes) -> bool:
        return False  # SQLite shows only that someone is writing.

    def back_up(self, target: Path) -> None:
        copy_file(self.path, target)

    def close(self) -> None:
        self._pause()
        self._resume()

    def _log_is_full(self) -> bool:
        if (now := time.monotonic()) - self._log_checked_at < _LOG_CHECK_SECONDS:
            return False
        self._log_checked_at = now
        try:
            return os.stat(self._log).st_size > _LOG_BYTES
        except FileNotFoundError:
            return False

    def _checkpoint(self, writer: SqliteTransaction) -> None:
        """Copy the log into the file, while another connection holds the write lock.

        Before 3.51.3, SQLite can lose a commit that starts the log over just as a checkpoint
        begins (its "WAL-reset bug"). Its automatic checkpoints take no write lock, and its FULL
        ones go on without it if it is busy.
        """
        copier = _take(self._readers) or self._connect(writer=False)
        try:
            writer.run(Mode.ALONE, lambda _: copier.sql.rows("PRAGMA wal_checkpoint(PASSIVE)"))
        except Locked:
            self._log_checked_at = 0.0  # It is still due when the lock is tried again.
            raise
        finally:
            self._readers.append(copier)

    def _connect(self, *, writer: bool) -> SqliteTransaction:
        if self._forked_in_use:
            raise StoreUnavailable(
                "This process was forked while its parent was using the SQLite file, so it cannot "
                "lock that safely. Restart it, or load the application after the fork."
            )
        try:
            # O_EXCL, since closing a descriptor of a file in use would drop SQLite's locks on it.
            with self._creating, suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            connection = sqlite3.connect(
                self.path,
                timeout=_LOCK_POLL_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=1024,
            )
        except OSError as error:
            raise ConfigurationError(
                f"Cannot create the store {self.path}: {error.strerror}. Check its folder."
            ) from None
        except sqlite3.DatabaseError as error:
            raise translate(error) from error
        tx = SqliteTransaction(Sql(connection), self.cipher)
        try:
            for pragma in _PRAGMAS:
                tx.sql.rows(pragma)
            if writer:
                tx.sql.rows(f"PRAGMA cache_size = -{_WRITER_CACHE_KIB}")
            if is_behind(tx.sql, tx.schema_version()):
                tx.run(Mode.ALONE, migrate)
        except BaseException:
            connection.close()
            raise
        return tx

    def _pause(self) -> None:
        # A child must inherit no open connection. SQLite would believe that it holds the parent's
        # file locks, and another process could then delete the log from under it.
        self._gate.acquire()
        while self._in_use:
            time.sleep(0.001)
        self._close_idle()

    def _close_idle(self) -> None:
        for idle in (self._readers, self._writers):
            while idle:
                idle.pop().sql.connection.close()

    def _resume(self) -> None:
        self._gate.release()

    def _reset(self) -> None:
        self._gate = threading.Lock()
        self._creating = threading.Lock()
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._forked_in_use |= bool(self._in_use)
            self._in_use = set()
            if self._readers or self._writers:
                self._close_inherited()

    def _close_inherited(self) -> None:
        """After a fork in C, which did not pause us. New connections then take real locks.

        The last connection to close may delete the log, going by what the parent knew. One that
        is read-only cannot, so it closes last.
        """
        with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as last:
            with suppress(sqlite3.DatabaseError):
                last.execute("PRAGMA schema_version").fetchall()
            self._close_idle()


def _take(idle: list[SqliteTransaction]) -> SqliteTransaction | None:
    try:
        return idle.pop()
    except IndexError:
        return None


def _check_library() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_LIBRARY:
        needed, found = (
            ".".join(map(str, version))
            for version in (_OLDEST_LIBRARY, sqlite3.sqlite_version_info)
        )
        raise ConfigurationError(
            f"Onceward needs SQLite {needed} or later, and this Python uses {found}. "
            "Use a newer build of Python, or a postgresql:// store."
        )


def _path_of(url: str) -> Path:
    path = url.removeprefix("sqlite:///")
    if path.startswith("sqlite:") or "?" in path or path in ("", ":memory:"):
        raise ConfigurationError(
            f"{url!r} does not name a file, and keys must outlive the process. "
            "Use sqlite:///relative.db or sqlite:////absolute/path.db."
        )
    if path == url and Path(path).suffix not in (".db", ".sqlite", ".sqlite3"):
        raise ConfigurationError(
            "The store must be a URL, such as sqlite:///onceward.db or postgresql://host/database."
        )
    return Path(path).expanduser().absolute()
