"""What the mechanisms share: an org's view of the store, and checks of users' input."""

import inspect
import re
from collections.abc import Callable, Coroutine, Iterable
from functools import cached_property, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

from onceward._base.errors import InvalidInput
from onceward._base.waiting import Operation, keep, offer
from onceward._core.meter import Meter
from onceward._store.contract import Transaction
from onceward._store.store import Store

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

DEFAULT_ORG = "default"
MAX_PAGE = 10_000

_ORG = re.compile(r"[A-Za-z0-9._-]{1,64}")
_RECORD_ID = re.compile(r"[0-9a-f-]{36}")
_CURSOR = re.compile(r"[0-9]{1,18}")


class Mechanism:
    #: The org that this object acts for.
    org: str

    def __init__(self, org: str, store: Store, meter: Meter) -> None:
        self.org = org
        self._store = store
        self._meter = meter

    def _count_in_transaction(self, mechanism: str, outcome: str, times: int = 1) -> None:
        self._store.once_settled(lambda: self._meter.count(self.org, mechanism, outcome, times))


class Page(list[R]):
    """One page of a list. Pass `next` as `after` to get the page that follows."""

    __slots__ = ("next",)

    def __init__(self, items: Iterable[R] = (), next: str | None = None) -> None:
        super().__init__(items)
        #: None on the last page of a list that ends.
        self.next = next

    @property
    def items(self) -> list[R]:
        """The page's records as a plain list."""
        return list(self)


class StoreOperation(Operation[P, R_co], Protocol[P, R_co]):
    """An operation that can also be one part of a larger transaction."""

    def _within(self, tx: Transaction, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class reads(Generic[P, R]):
    """Offer a mechanism's method, which takes a transaction first, as an operation."""

    def __init__(self, method: Callable[Concatenate[Any, Transaction, P], R]) -> None:
        self._method = method

    @cached_property
    def _signatures(self) -> tuple[inspect.Signature, inspect.Signature]:
        """As callers see it, without the transaction: on the class, and on an instance."""
        whole = inspect.signature(self._method)
        own, _, *rest = whole.parameters.values()
        return whole.replace(parameters=[own, *rest]), whole.replace(parameters=rest)

    def __get__(self, instance: Mechanism | None, owner: type) -> StoreOperation[P, R]:
        method = self._method

        @wraps(method)
        def aio(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
            assert instance is not None
            run = instance._store.write if isinstance(self, writes) else instance._store.read
            return run(lambda tx: method(instance, tx, *args, **kwargs))

        vars(aio)["__signature__"] = self._signatures[instance is not None]
        operation = offer(aio)
        vars(operation)["_within"] = method.__get__(instance, owner)
        return keep(instance, cast("StoreOperation[P, R]", operation))


class writes(reads[P, R]):
    """The same, for a method that changes the store. If it raises, it changes nothing."""


def within(
    tx: Transaction, operation: StoreOperation[P, R], /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Run an operation as one part of a larger transaction."""
    return operation._within(tx, *args, **kwargs)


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
    """Make a page from up to `limit + 1` rows. An extra or empty one shows that there are more."""
    limit = sum(1 for _, document in rows[:limit] if document)
    more = len(rows) > limit
    return Page([decode(row[1]) for row in rows[:limit]], str(rows[limit - 1][0]) if more else None)
