"""What the mechanisms share: an org's view of the store, and checks of users' input."""

import inspect
import re
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from msgspec import Struct

from onceward.errors import InvalidInput
from onceward.meter import Meter
from onceward.store.contract import Transaction
from onceward.store.store import Store
from onceward.waiting import Operation

P = ParamSpec("P")
R = TypeVar("R")

DEFAULT_ORG = "default"
MAX_PAGE = 10_000

_ORG = re.compile(r"[A-Za-z0-9._-]{1,64}")
_RECORD_ID = re.compile(r"[0-9a-f-]{36}")
_CURSOR = re.compile(r"[0-9]{1,18}")


class Mechanism:
    def __init__(self, org: str, store: Store, meter: Meter) -> None:
        self.org = org
        self._store = store
        self._meter = meter

    def _count_in_transaction(self, mechanism: str, outcome: str, times: int = 1) -> None:
        self._store.once_settled(lambda: self._meter.count(self.org, mechanism, outcome, times))


class Page(Struct, Generic[R]):
    items: list[R]
    #: Pass it as `after` for the next page. None on the last.
    next: str | None


class StoreOperation(Operation[P, R]):
    """An operation that can also be one part of a larger transaction, through `within`."""

    __slots__ = ("within",)

    def __init__(
        self,
        within: Callable[Concatenate[Transaction, P], R],
        run: Callable[[Callable[[Transaction], R]], Coroutine[Any, Any, R]],
    ) -> None:
        def aio(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
            return run(lambda tx: within(tx, *args, **kwargs))

        super().__init__(aio)
        self.within = within


class reads(Generic[P, R]):
    """Offer a mechanism's method, which takes a transaction first, as an operation."""

    def __init__(self, method: Callable[Concatenate[Any, Transaction, P], R]) -> None:
        self._method = method
        self.__doc__ = method.__doc__

    def __get__(self, instance: Mechanism | None, owner: type) -> StoreOperation[P, R]:
        if instance is None:
            return self  # type: ignore[return-value]
        store = instance._store
        run = store.write if isinstance(self, writes) else store.read
        return StoreOperation(self._method.__get__(instance, owner), run)


class writes(reads[P, R]):
    """The same, for a method that changes the store. If it raises, it changes nothing."""


def check_org(org: str) -> str:
    if not isinstance(org, str) or not _ORG.fullmatch(org):
        raise InvalidInput(f"An org's name is 1 to 64 letters, digits or . _ -, not {org!r}.")
    return org


def check_text(name: str, value: object, max_length: int) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be a string, not {type(value).__name__}.")
    if not 1 <= len(value) <= max_length:
        raise InvalidInput(f"{name} must have 1 to {max_length} characters, not {len(value)}.")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidInput(f"{name} holds a lone surrogate, so it is not valid text.") from None
    return value


def check_texts(name: str, values: object, max_length: int, max_count: int) -> list[str]:
    """The distinct strings of a list, in order."""
    if not isinstance(values, list | tuple | set | frozenset):
        raise InvalidInput(f"{name} must be a list of strings, not {type(values).__name__}.")
    if len(values) > max_count:
        raise InvalidInput(f"{name} may hold {max_count:,} entries, not {len(values):,}.")
    checked = (check_text(f"{name}[{at}]", value, max_length) for at, value in enumerate(values))
    return list(dict.fromkeys(checked))


def is_async(function: Callable[..., Any]) -> bool:
    """Whether a user's function, or callable object, is an `async def`."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def is_record_id(id: object) -> bool:
    """Whether this could be the UUID of a customer or a resource."""
    return isinstance(id, str) and _RECORD_ID.fullmatch(id) is not None


def check_limit(limit: int) -> int:
    if not isinstance(limit, int) or not 1 <= limit <= MAX_PAGE:
        raise InvalidInput(f"limit must be from 1 to {MAX_PAGE:,}, not {limit!r}.")
    return limit


def position_of(cursor: str | None) -> int:
    if not cursor:
        return 0
    if not isinstance(cursor, str) or not _CURSOR.fullmatch(cursor):
        raise InvalidInput("The cursor is not one of ours. Pass it exactly as a reply gave it.")
    return int(cursor)


def page_of(rows: list[tuple[int, bytes]], limit: int, decode: Callable[[bytes], R]) -> Page[R]:
    """Make a page from up to `limit + 1` rows. The extra one shows that there are more."""
    more = len(rows) > limit
    return Page([decode(row[1]) for row in rows[:limit]], str(rows[limit - 1][0]) if more else None)
