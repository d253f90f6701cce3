"""The server's routes, put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import cache

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from onceward._apps.server import openapi
from onceward._apps.server.admission import Admission
from onceward._apps.server.dispatch import Dispatcher
from onceward._apps.server.endpoints import (
    alerts,
    balances,
    contracts,
    customers,
    feed,
    ingest,
    jobs,
    segment,
)
from onceward._apps.server.job_runner import running_jobs
from onceward._apps.server.operator_routes import operator_routes
from onceward._apps.server.settings import Settings
from onceward._core.instance import Onceward
from onceward._http.replies import error_fields

_MODULES = (ingest, segment, jobs, customers, feed, contracts, balances, alerts)


class _Server(Starlette):
    #: Endpoints with fixed paths. They handle their own errors, so they need no middleware.
    direct: dict[tuple[str, str], ASGIApp]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.direct.get((scope.get("method", ""), scope.get("path", "")))
        await (app or super().__call__)(scope, receive, send)


def create_app(settings: Settings) -> Starlette:
    days = settings.event_retention_days
    once = Onceward(settings.url, event_retention=None if days is None else timedelta(days=days))
    admission = Admission()
    endpoints = [endpoint for module in _MODULES for endpoint in module.api.endpoints]
    description = cache(lambda: openapi.document(endpoints))

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with running_jobs(once, settings):
            yield
        await asyncio.to_thread(once.close)

    served = {(e.method, e.path): Dispatcher(e, once, settings, admission) for e in endpoints}
    app = _Server(
        routes=[
            *(Route(path, serve, methods=[method]) for (method, path), serve in served.items()),
            Route("/openapi.json", lambda request: JSONResponse(description())),
            *operator_routes(once, settings),
        ],
        exception_handlers={404: _no_such_endpoint, 405: _no_such_endpoint},
        lifespan=lifespan,
    )
    app.direct = {route: serve for route, serve in served.items() if "{" not in route[1]}
    app.state.once = once
    return app


async def _no_such_endpoint(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    # A POST that only a GET's path pattern matches is a part of Metronome's API that we lack.
    status = 404 if request.method == "POST" else error.status_code
    message = (
        f"Onceward has no {request.method} {request.scope['path'][:200]}. It serves only part of "
        "Metronome's API: /openapi.json lists what there is."
    )
    code = "not_found" if status == 404 else "method_not_allowed"
    return JSONResponse(error_fields(status, code, message), status, error.headers)
