"""Cancelling an ASGI request cannot stop a handler on a thread, so that one runs to its reply."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any

from starlette.types import Scope

log = logging.getLogger(__name__)

_MAX_ASYNC_ROUTES = 256


class Outlasting:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        #: Where the handler is known to be async, so that the cost of a task can be saved.
        self._async_routes: set[tuple[str, str]] = set()

    def run(
        self, request: Coroutine[Any, Any, None], scope: Scope, forget_client: Callable[[], None]
    ) -> Coroutine[Any, Any, None]:
        route = scope["method"], scope["path"]
        if route in self._async_routes:
            return request
        return self._run_apart(request, route, scope, forget_client)

    async def _run_apart(
        self,
        request: Coroutine[Any, Any, None],
        route: tuple[str, str],
        scope: Scope,
        forget_client: Callable[[], None],
    ) -> None:
        """Run it in a task of its own, and pass back what it sets in its context."""
        context = copy_context()
        work = asyncio.create_task(request, context=context)
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            if not work.done():
                forget_client()
                self._tasks.add(work)
                work.add_done_callback(self._outlasted)
                if not _blocks(scope.get("endpoint")):
                    asyncio.get_running_loop().call_soon(work.cancel)  # It must begin, to end.
                    await asyncio.wait([work])
            raise
        finally:
            if work.done():
                for variable, value in context.items():
                    variable.set(value)
        if inspect.iscoroutinefunction(scope.get("endpoint")):
            if len(self._async_routes) >= _MAX_ASYNC_ROUTES:
                self._async_routes.clear()
            self._async_routes.add(route)

    def _outlasted(self, work: asyncio.Task[None]) -> None:
        self._tasks.discard(work)
        if not work.cancelled() and work.exception():
            log.error("A request failed after it was cancelled", exc_info=work.exception())


def _blocks(endpoint: object) -> bool:
    """Whether the route's handler is a plain function, which the framework runs on a thread."""
    return inspect.isroutine(endpoint) and not inspect.iscoroutinefunction(endpoint)
