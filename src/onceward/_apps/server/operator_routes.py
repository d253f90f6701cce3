"""The routes that operators and their tools use."""

import asyncio
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from onceward._apps.console.app import console_routes
from onceward._apps.server.auth import by_header, identify
from onceward._apps.server.settings import Settings
from onceward._base.errors import OncewardError, StoreUnavailable
from onceward._core.instance import Onceward, internals
from onceward._http.environ import as_text
from onceward._http.replies import error_reply, fit_to_show
from onceward._integrations import prometheus as metrics

#: A store that has gone silent is reported sooner than a request would give up on it.
_HEALTH_SECONDS = 5


def operator_routes(once: Onceward, settings: Settings) -> list[BaseRoute]:
    async def health(request: Request) -> Response:
        try:
            await asyncio.wait_for(internals(once).store.read(lambda tx: tx.now), _HEALTH_SECONDS)
        except (OncewardError, TimeoutError) as error:
            return _refusal(StoreUnavailable(str(error) or "It did not answer in time."))
        return JSONResponse({"status": "ok"})

    async def alive(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def scrape(request: Request) -> Response:
        try:
            access = await by_header(once, settings, request.headers.get("authorization", ""))
            access.require("metrics")
            body = await asyncio.to_thread(metrics.exposition, once.org(access.org))
        except OncewardError as error:
            return _refusal(error)
        return Response(body, media_type=metrics.CONTENT_TYPE)

    return [
        Route("/healthz", health),
        Route("/livez", alive),
        Route("/metrics", scrape),
        *console_routes(once, partial(identify, once, settings)),
    ]


def _refusal(error: OncewardError) -> Response:
    reply = error_reply(fit_to_show(error))
    return Response(reply.body, reply.status, dict(as_text(reply.headers)))
