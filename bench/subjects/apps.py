"""One small application, bare and behind each middleware. `/count` tells how often it ran."""

import json
from typing import Any

_charges: list[None] = []


def _charge(body: bytes) -> bytes:
    order = json.loads(body)
    order.pop("lines", None)  # A large order has a small reply.
    _charges.append(None)  # Unlike `+= 1`, this is safe among threads.
    return json.dumps({"charge": len(_charges), **order}).encode()


def starlette(url: str) -> Any:
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.routing import Route

    async def charge(request: Request) -> Response:
        return Response(_charge(await request.body()), 201, media_type="application/json")

    async def count(request: Request) -> Response:
        return Response(str(len(_charges)))

    return Starlette(routes=[Route("/charges", charge, methods=["POST"]), Route("/count", count)])


def onceward_asgi(url: str) -> Any:
    """With nothing set, so each key is also bound to the request's credentials."""
    from onceward import Onceward
    from onceward.asgi import IdempotencyMiddleware

    return IdempotencyMiddleware(starlette(url), once=Onceward(url))


def onceward_asgi_caller(url: str) -> Any:
    """Where callers are named, a new key is also looked for in other scopes."""
    from onceward import Onceward
    from onceward.asgi import IdempotencyMiddleware

    return IdempotencyMiddleware(starlette(url), once=Onceward(url), caller=lambda request: "ann")


def flask(url: str) -> Any:
    import flask

    app = flask.Flask(__name__)
    json_type = {"Content-Type": "application/json"}
    app.post("/charges", endpoint="charge")(lambda: (_charge(flask.request.data), 201, json_type))
    app.get("/count", endpoint="count")(lambda: str(len(_charges)))
    return app


def onceward_wsgi(url: str) -> Any:
    from onceward import Onceward
    from onceward.wsgi import IdempotencyMiddleware

    return IdempotencyMiddleware(flask(url), once=Onceward(url))


def django(url: str, middleware: tuple[str, ...] = ()) -> Any:
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpRequest, HttpResponse
    from django.urls import path

    def charge(request: HttpRequest) -> HttpResponse:
        return HttpResponse(_charge(request.body), "application/json", 201)

    settings.configure(
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=(
            path("charges", charge),
            path("count", lambda request: HttpResponse(str(len(_charges)))),
        ),
        # CommonMiddleware gives replies a length.
        MIDDLEWARE=["django.middleware.common.CommonMiddleware", *middleware],
        ONCEWARD={"url": url},
    )
    return get_wsgi_application()


def onceward_django(url: str) -> Any:
    return django(url, ("onceward.django.IdempotencyMiddleware",))


def onceward_server(url: str) -> Any:
    from onceward._apps.server.app import create_app
    from onceward._apps.server.settings import Settings

    return create_app(Settings(url=url, token="test-token"))


def fastapi_idempotency_key(url: str) -> Any:
    """It turns on WAL and leaves `synchronous` at FULL. It has no PostgreSQL store.

    It answers before it stores the reply, where we store first. That is left in its favour.
    """
    from fastapi_idempotency_key import IdempotencyMiddleware, RedisBackend, SQLiteBackend

    if url.startswith("redis"):
        backend = RedisBackend(redis_url=url, max_connections=256)
    else:
        backend = SQLiteBackend(url.removeprefix("sqlite:///"))
    return IdempotencyMiddleware(starlette(url), backend=backend)


def idemkit(url: str) -> Any:
    """One tenant, which spares it a callback. Its local cache is off, as it is by default."""
    from idemkit import HttpConfig, IdempotencyMiddleware

    from bench.subjects.functions import idemkit_backend

    config = HttpConfig(scope_mode="single_tenant")
    return IdempotencyMiddleware(starlette(url), backend=idemkit_backend(url), config=config)
