"""The routes that operators and their tools use."""

import asyncio
import logging
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from onceward import metrics
from onceward.console.app import console_routes
from onceward.errors import Forbidden, OncewardError, StoreUnavailable, Unauthorized
from onceward.instance import Onceward
from onceward.server.auth import by_header, identify
from onceward.server.settings import Settings

log = logging.getLogger(__name__)

#: A store that has gone silent is reported sooner than a request would give up on it.
_HEALTH_SECONDS = 5


def operator_routes(once: Onceward, settings: Settings) -> list[BaseRoute]:
    async def health(request: Request) -> Response:
        try:
            await asyncio.wait_for(once.store.read(lambda tx: tx.now), _HEALTH_SECONDS)
        except (OncewardError, TimeoutError) as error:
            return _unavailable(error)
        return JSONResponse({"status": "ok"})

    async def scrape(request: Request) -> Response:
        try:
            access = await by_header(once, settings, request.headers.get("authorization", ""))
            access.require("metrics")
            body = await asyncio.to_thread(metrics.exposition, once.org(access.org))
        except (Unauthorized, Forbidden) as error:
            refusal = {"code": error.code, "message": str(error)}
            return JSONResponse(refusal, error.status, {"www-authenticate": "Bearer"})
        except OncewardError as error:
            return _unavailable(error)
        return Response(body, media_type=metrics.CONTENT_TYPE)

    return [
        Route("/healthz", health),
        Route("/metrics", scrape),
        *console_routes(once, partial(identify, once, settings)),
    ]


def _unavailable(error: Exception) -> Response:
    # The cause may name hosts and files, which are for the log and not for whoever asks.
    log.warning("The store cannot be reached: %s", str(error) or "it did not answer in time.")
    failure = {"code": StoreUnavailable.code, "message": "The store cannot be reached."}
    return JSONResponse(failure, StoreUnavailable.status, {"retry-after": "1"})
