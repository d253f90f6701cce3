"""One set of handlers, and the real FastAPI, Flask and Django applications that serve it."""

import asyncio
import gzip
import hashlib
import json
import threading
import time

import flask
from asgiref.sync import sync_to_async
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import re_path
from fastapi import FastAPI, Request
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.responses import Response, StreamingResponse

from onceward import current

JSON = {"content-type": "application/json"}


class Locked(Exception):
    """Means that nothing happened."""


class Shop:
    """Each handler gives a status, headers, and bytes or an iterator of them."""

    def __init__(self):
        self.runs = 0
        self.entered = threading.Event()
        self.gate = threading.Event()

    def handle(self, path, query, body):
        self.runs += 1
        self.entered.set()
        return getattr(self, path.split("/")[1], self.pay)(query, body)

    def pay(self, query, body):
        reply = {"run": self.runs, "sha": hashlib.sha256(body).hexdigest()}
        return int(query.get("status", 201)), JSON, json.dumps(reply).encode()

    def empty(self, query, body):
        return 204, {}, b""

    def created(self, query, body):
        return 201, {"location": "/pay/1", "etag": '"v1"', "x-name": "caf\xe9"}, b"\x00\xff"

    def zipped(self, query, body):
        return 200, {"content-encoding": "gzip"}, gzip.compress(b"run %d" % self.runs)

    def slow(self, query, body):
        assert self.gate.wait(60)
        return self.pay(query, body)

    def hog(self, query, body):
        """The async applications call this one on their event loop."""
        time.sleep(2.5)
        return self.pay(query, body)

    def crash(self, query, body):
        raise RuntimeError("secret cause")

    def busy(self, query, body):
        return int(query.get("status", 503)), {"x-should-retry": "true"}, b"later"

    def locked(self, query, body):
        raise Locked

    def release(self, query, body):
        current().release()
        return 503, {}, b"later"

    def whoami(self, query, body):
        def chunks():
            yield json.dumps([current().key, current().derive_key("bank")]).encode()

        return 200, JSON, chunks()

    def stream(self, query, body):
        def chunks():
            yield b"a,b\n"
            assert self.gate.wait(60)
            for row in range(5):
                time.sleep(0.01)  # Long enough for a server to notice that its client has left.
                yield b"%d,x\n" % row

        return 200, {"content-type": "text/csv"}, chunks()

    def broken(self, query, body):
        def chunks():
            yield b"half"
            raise RuntimeError("secret cause")

        return 200, {}, chunks()

    def big(self, query, body):
        return 200, {}, iter([b"x" * 2**16] * 32) if query.get("streamed") else b"x" * 2**21


def set_cookies(response, path):
    if path == "/created":
        response.set_cookie("session", "secret-cookie")
        response.set_cookie("theme", "dark")
    return response


def fastapi_app(shop, dependencies=()):
    app = FastAPI(dependencies=dependencies)

    @app.api_route("/{rest:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    async def everything(rest: str, request: Request):
        call = f"/{rest}", request.query_params, await request.body()
        status, headers, body = (
            shop.handle(*call) if rest == "hog" else await run_in_threadpool(shop.handle, *call)
        )
        kind = Response if isinstance(body, bytes) else StreamingResponse
        return set_cookies(kind(body, status, headers), call[0])

    return app


def flask_app(shop, decorate=lambda view: view):
    app = flask.Flask(__name__)

    @app.route("/<path:rest>", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    @decorate
    def everything(rest):
        request = flask.request
        status, headers, body = shop.handle(request.path, request.args, request.get_data())
        return set_cookies(flask.Response(body, status, headers), request.path)

    return app


def django_urls(shop, decorate=lambda view: view, *, is_async):
    def respond(request, status, headers, body):
        kind = HttpResponse if isinstance(body, bytes) else StreamingHttpResponse
        return set_cookies(kind(body, status=status, headers=headers), request.path_info)

    def view(request):
        return respond(request, *shop.handle(request.path_info, request.GET, request.read()))

    async def async_view(request):
        call = request.path_info, request.GET, request.read()
        await asyncio.sleep(0)
        status, headers, body = (
            shop.handle(*call) if call[0] == "/hog" else await sync_to_async(shop.handle)(*call)
        )
        body = body if isinstance(body, bytes) else iterate_in_threadpool(body)
        return respond(request, status, headers, body)

    patterns = [re_path("", decorate(async_view if is_async else view))]
    return type("Urls", (), {"urlpatterns": patterns})
