"""One implementation for blocking and async callers.

Logic is written once, as coroutines. Everything that they await asks `is_blocking()` and, under
`run_blocking`, waits on the calling thread instead of suspending. So no event loop is needed.
"""

import time
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_blocking = ContextVar("onceward_blocking", default=False)
is_blocking = _blocking.get


def run_blocking(coroutine: Coroutine[Any, Any, R]) -> R:
    """Run one of our coroutines to its end on this thread."""
    token = _blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: R = finished.value
        return result
    finally:
        _blocking.reset(token)
    coroutine.close()
    raise RuntimeError("A blocking call awaited something that needs an event loop.")


async def sleep(seconds: float) -> None:
    if is_blocking():
        time.sleep(seconds)
    else:
        import asyncio  # Slow to load, and blocking programs never need it.

        await asyncio.sleep(seconds)


class Operation(Protocol[P, R]):
    """Call it to block, or `await operation.aio(...)`."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def aio(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...


def offer(aio: Callable[P, Coroutine[Any, Any, R]]) -> Operation[P, R]:
    """A plain function that wraps `aio`, so `help()` and `inspect` show its signature."""

    @wraps(aio)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> R:
        return run_blocking(aio(*args, **kwargs))

    vars(blocking)["aio"] = aio
    return cast("Operation[P, R]", blocking)


class operation(Generic[P, R]):
    """Offer an `async def` method as an `Operation`."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type | None = None) -> Operation[P, R]:
        return offer(self._method.__get__(instance, owner))
