"""What a key needs from the user's connection, to commit with their rows.

Each library's own way to nest and end a transaction is used, so that its sessions and commit hooks
follow. The drivers' errors pass untranslated, since the user's retry loop expects them.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any, TypeVar

from onceward._base.errors import ConfigurationError

R = TypeVar("R")

#: Runs a statement in the backend's own style, and gives its rows and how many it changed.
Execute = Callable[[str, Sequence[object]], tuple[list[Any], int]]

_PLACEHOLDER = re.compile(r"[$?](\d+)|\?")


class UserConnection(ABC):
    """It carries a block of `once.atomic`, or the whole transaction of a request."""

    #: "sqlite" or "postgresql", if a store can share it.
    dialect: str
    is_async = False
    #: Whether the user has asked for a commit since `take_over`.
    user_has_committed = False
    _open: Any

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._overridden: list[tuple[object, str]] = []

    async def run(self, work: Callable[[Execute], R]) -> R:
        """The work may be started again, so it must do nothing but execute statements."""
        return await self._call(work, self._execute)

    async def notes(self) -> dict[object, object]:
        """A place for what has been checked, which lasts no longer than the connection does."""
        return {}

    async def enter(self) -> None:
        """Open a savepoint, or a transaction where the connection commits by itself."""
        self._open = self._block()
        await self._call(self._open.__enter__)

    async def leave(self, *, keep: bool) -> None:
        await self._call(self._open.__exit__, *exit_arguments(keep))

    @property
    def intact(self) -> bool:
        """False if the user is known to have ended the transaction since `enter`."""
        return True

    @property
    @abstractmethod
    def holds_other_work(self) -> bool:
        """Whether `end` would also end something that came before `take_over`."""

    @abstractmethod
    async def take_over(self) -> None:
        """Make all that follows one transaction, which only `end` commits."""

    async def flush(self) -> bool:
        """Send what the library holds back. False if the user wants it all rolled back."""
        return True

    @abstractmethod
    async def end(self, *, commit: bool) -> None:
        """End the transaction, and give the connection its own ways back."""

    async def return_to_pool(self) -> bool:
        """Call it after `end`. False if a pooled connection stays in use regardless."""
        return True

    def commit_on_close(self) -> None:  # noqa: B027
        """If `end` has cut a block of the user's short, let the rest of that still commit."""

    @abstractmethod
    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]: ...

    @abstractmethod
    def _block(self) -> AbstractContextManager[object]: ...

    async def _call(self, function: Callable[..., R], *arguments: object) -> R:
        return function(*arguments)

    def _override(self, owner: object, **methods: object) -> None:
        """Replace public methods on this one object, until `_restore`."""
        vars(owner).update(methods)
        self._overridden += [(owner, name) for name in methods]

    def _restore(self) -> None:
        while self._overridden:
            owner, name = self._overridden.pop()
            vars(owner).pop(name, None)

    @contextmanager
    def _begun(self, driver: Any) -> Iterator[None]:
        """sqlite3 begins only before a write. Without this, releasing a savepoint would commit."""
        begins = (
            self.dialect == "sqlite"
            and not driver.in_transaction
            and driver.isolation_level is not None
            and getattr(driver, "autocommit", None) is not True
        )
        if begins:
            self._execute("BEGIN", ())
        try:
            yield
        except Exception:
            if begins and self.intact:  # It holds nothing else, and its lock stops every writer.
                self._execute("ROLLBACK", ())
            raise

    def _begin_on_sqlite(self, driver: Any) -> None:
        if not driver.in_transaction:
            self._execute("BEGIN IMMEDIATE", ())


class Undo(Exception):
    """Shown to a library's transaction block to make it roll back."""


def exit_arguments(keep: bool) -> tuple[object, object, None]:
    return (None, None, None) if keep else (Undo, Undo(), None)


def is_outage(error: BaseException | None) -> bool:
    """Whether a driver's error, under whatever an ORM has wrapped it in, may pass by itself."""
    while error is not None:
        # The classes of a lost connection, a conflict, a full server and a shutdown.
        if str(getattr(error, "sqlstate", "")).startswith(("08", "40", "53", "57")):
            return True
        if type(error).__name__ in ("OperationalError", "InterfaceError"):  # Of PEP 249.
            return True
        error = error.__cause__
    return False


def rows_and_count(cursor: Any) -> tuple[list[Any], int]:
    return cursor.fetchall() if cursor.description else [], cursor.rowcount


def in_format_style(statement: str, parameters: Sequence[object]) -> tuple[str, Any]:
    if not parameters:
        return statement, None
    text, places = _reformat(statement)
    return text, [parameters[place] for place in places]


@lru_cache(maxsize=256)
def _reformat(statement: str) -> tuple[str, list[int]]:
    numbers = enumerate(_PLACEHOLDER.findall(statement))
    places = [int(number) - 1 if number else place for place, number in numbers]
    return _PLACEHOLDER.sub("%s", statement.replace("%", "%%")), places


def ended_early() -> ConfigurationError:
    return ConfigurationError(
        "The transaction ended inside once.atomic(), so the key could not be recorded with the "
        "work. Commit or roll back after the block."
    )


def other_database(location: str) -> ConfigurationError:
    return ConfigurationError(
        f"This connection is not to the store's database, {location}, so a key cannot commit with "
        "its rows. Give Onceward the URL of that database, or guard the work without a transaction."
    )


def second_database(name: object) -> ConfigurationError:
    return ConfigurationError(
        f"This request writes to a second database, {name}, which cannot commit with its key. "
        "Write there after the commit, or guard the route without transaction=."
    )
