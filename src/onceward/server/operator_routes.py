"""The routes that operators and their tools use."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from onceward.errors import OncewardError
from onceward.instance import Onceward
from onceward.server.settings import Settings


def operator_routes(once: Onceward, settings: Settings) -> list[BaseRoute]:
    async def health(request: Request) -> Response:
        try:
            await once.store.read(lambda tx: tx.now)
        except OncewardError as error:
            failure = {"code": error.code, "message": "The store cannot be reached."}
            return JSONResponse(failure, 503, {"retry-after": "1"})
        return JSONResponse({"status": "ok"})

    return [Route("/healthz", health)]
