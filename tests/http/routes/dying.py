"""Serves a site from one child after another. The first dies at point 1, the next at 2, and so on.

A point is the start or the end of a statement, the handler, the commit or a write to the client.
"""

import gc
import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack
from functools import partial

import anyio
import uvicorn
from sqlalchemy import orm
from werkzeug.serving import make_server

from onceward import Onceward
from tests.http.routes import ledger
from tests.http.routes.sites import SITES

POINTS = {
    "onceward._store.connections.base": {"run"},
    "onceward._store.connections.for_psycopg": {"run"},
    "onceward._http.routes.transaction": {"begin", "finish", "_record"},
    ledger.__name__: {"perform"},
    "uvicorn.protocols.http.httptools_impl": {"send"},
    "werkzeug.serving": {"write"},
}


def die_at(point):
    passed = set()  # A coroutine is called again each time that it resumes, and counts once.

    def watch(frame, event, argument):
        names = POINTS.get(frame.f_globals.get("__name__"), ())
        if event in ("call", "return") and frame.f_code.co_name in names:
            passed.add((frame, event))
            if len(passed) == point:
                os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(watch)
    sys.setprofile(watch)


def main(name, url, descriptor):
    app = SITES[name](ledger.Shop(url), Onceward(url), ExitStack())
    if name.startswith("fastapi"):
        (config := uvicorn.Config(app, lifespan="off", ws="none", log_level="error")).load()
        listener = socket.socket(fileno=int(descriptor))
        serve = partial(uvicorn.Server(config).run, [listener])
    else:
        serve = make_server("127.0.0.1", 0, app, fd=int(descriptor)).serve_forever
    # What each child would otherwise do for itself, slowly.
    anyio.run(anyio.sleep, 0)
    orm.configure_mappers()
    gc.freeze()
    for point in range(1, 200):
        if not os.fork():
            die_at(point)
            serve()
        os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
