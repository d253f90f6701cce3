"""Serves a site from one child after another. The first dies at point 1, the next at 2, and so on.

A point is the start or the end of a step on the connection, the handler or a write to the client.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import ExitStack
from functools import partial

import anyio
import uvicorn
from sqlalchemy import orm
from werkzeug.serving import make_server

from onceward import Onceward
from onceward._store.connections import for_django, for_psycopg, for_sqlalchemy
from tests.http.routes import ledger
from tests.http.routes.sites import SITES

points_left = 0


def pass_point():
    global points_left
    if not (points_left := points_left - 1):
        os.kill(os.getpid(), signal.SIGKILL)


def between_points(step):
    async def watched(*arguments, **named):
        pass_point()
        result = await step(*arguments, **named)
        pass_point()
        return result

    return watched


def asgi_server(app, descriptor):
    async def watched(scope, receive, send):
        await app(scope, receive, between_points(send))

    (config := uvicorn.Config(watched, lifespan="off", ws="none", log_level="error")).load()
    return partial(uvicorn.Server(config).run, [socket.socket(fileno=descriptor)])


def wsgi_server(app, descriptor):
    def watched(environ, start_response):
        for chunk in app(environ, start_response):
            pass_point()
            yield chunk

    return make_server("127.0.0.1", 0, watched, fd=descriptor).serve_forever


if __name__ == "__main__":
    name, url, descriptor = sys.argv[1:]
    ledger.Shop.perform = between_points(ledger.Shop.perform)
    for kind in (
        for_sqlalchemy.SqlAlchemyConnection,
        for_psycopg.AsyncPsycopgConnection,
        for_django.DjangoConnection,
    ):
        for method in ("take_over", "run", "flush", "end"):
            setattr(kind, method, between_points(getattr(kind, method)))
    app = SITES[name](ledger.Shop(url), Onceward(url), ExitStack())
    serve = (asgi_server if name.startswith("fastapi") else wsgi_server)(app, int(descriptor))
    # What each child would otherwise do for itself, slowly.
    anyio.run(anyio.sleep, 0)
    orm.configure_mappers()
    gc.freeze()
    for points_left in range(1, 100):  # noqa: B007
        if not os.fork():
            serve()
        os.wait()
