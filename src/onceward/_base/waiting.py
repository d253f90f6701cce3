"""One implementation for blocking and async callers.

Logic is written once, as coroutines. Everything that they await asks `is_blocking()` and, under
`run_blocking`, waits on the calling thread instead of suspending. So no event loop is needed.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])

_blocking = ContextVar("onceward_blocking", default=False)
is_blocking = _blocking.get


def run_blocking(coroutine: Coroutine[Any, Any, R]) -> R:
    """Run one of our coroutines to its end on this thread."""
    was_blocking = is_blocking()
    try:
        _blocking.set(True)
        coroutine.send(None)
    except StopIteration as finished:
        result: R = finished.value
        return result
    finally:
        _blocking.set(was_blocking)
    coroutine.close()
    raise RuntimeError("A blocking call awaited something that needs an event loop.")


async def sleep(seconds: float) -> None:
    if is_blocking():
        time.sleep(seconds)
    else:
        import asyncio  # Slow to load, and blocking programs never need it.

        await asyncio.sleep(seconds)


async def off_the_loop(work: Callable[[], R]) -> R:
    """Call a function that blocks, on a thread if an event loop is waiting."""
    if is_blocking():
        return work()
    import asyncio

    return await asyncio.to_thread(work)


def running_loop() -> AbstractEventLoop | None:
    """None for a blocking caller, who is spared the import of asyncio."""
    return None if is_blocking() else sys.modules["asyncio"].get_running_loop()


class Waiter:
    """One caller, on a loop or blocking, whom any thread may `wake` once."""

    __slots__ = ("future", "gate", "loop")

    def __init__(self, loop: AbstractEventLoop | None) -> None:
        self.loop = loop
        if loop:
            self.future: Future[None] = loop.create_future()
        else:
            self.gate = threading.Lock()
            self.gate.acquire()

    def block(self) -> None:
        self.gate.acquire()

    async def wait(self, seconds: float) -> None:
        """Until it is woken, or the time has passed."""
        if not self.loop:
            self.gate.acquire(timeout=seconds)
        elif not self.future.done():
            timer = self.loop.call_later(seconds, _resolve, [self.future])
            try:
                await self.future
            finally:
                timer.cancel()


def wake(waiters: Iterable[Waiter]) -> None:
    """Each loop is woken once, for all of its waiters."""
    by_loop: dict[AbstractEventLoop, list[Future[None]]] = {}
    for waiter in waiters:
        if waiter.loop:
            by_loop.setdefault(waiter.loop, []).append(waiter.future)
        else:
            waiter.gate.release()
    for loop, futures in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(_resolve, futures)


def _resolve(futures: list[Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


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


def keep(instance: object, method: F) -> F:
    """Put an operation on its instance, as `cached_property` does, since making one is slow."""
    if hasattr(instance, "__dict__"):
        vars(instance)[method.__name__] = method
    return method


class operation(Generic[P, R]):
    """Offer an `async def` method as an `Operation`."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type | None = None) -> Operation[P, R]:
        return keep(instance, offer(self._method.__get__(instance, owner)))
