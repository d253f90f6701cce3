"""`door` gives the same shop behind each of ASGI, WSGI, Django (both ways) and the proxy."""

import socket
from contextlib import ExitStack

import httpx
import pytest
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.test import override_settings
from flask_cors import CORS
from starlette.middleware.cors import CORSMiddleware

from onceward import Onceward, asgi, wsgi
from onceward._apps.proxy.forward import Forwarder
from onceward._apps.proxy.upstream import Upstream
from tests.http.hosts import AsgiHost, WsgiHost
from tests.http.shop import Shop, django_urls, fastapi_app, flask_app
from tests.support.django import configure_django

DOORS = ["asgi", "wsgi", "django", "django-async", "proxy"]


@pytest.fixture(scope="session")
def hosts():
    hosts = {
        "asgi": AsgiHost(date_header=False, server_header=False),
        "upstream": AsgiHost(),
        "wsgi": WsgiHost(),
    }
    yield hosts
    for host in hosts.values():
        host.stop()


@pytest.fixture
def once(sqlite_url):
    """The doors see no difference between stores, which have a suite of their own."""
    with Onceward(sqlite_url) as once:
        yield once


@pytest.fixture
def http():
    # A server drops its connection after an exception, so each request makes its own.
    limits = httpx.Limits(max_keepalive_connections=0)
    with httpx.Client(trust_env=False, verify=False, timeout=60, limits=limits) as client:
        yield client


class Door:
    def __init__(self, name, hosts, once, http, stack):
        self.name = name
        self.shop = Shop()
        self.host = hosts["wsgi" if name in ("wsgi", "django") else "asgi"]
        self.http = http
        self._upstream, self._once, self._stack = hosts["upstream"], once, stack
        self.configure()

    def configure(self, *, twice=False, origins=None, **options):
        """Start the application anew, as another worker would.

        `twice` lists the middleware twice, and `origins` puts a CORS middleware inside it.
        """
        options = {"once": self._once} | options
        layers = range(2 if twice else 1)
        if self.name == "asgi":
            app = self._fastapi(origins)
            for _ in layers:
                app.add_middleware(asgi.IdempotencyMiddleware, **options)
        elif self.name == "wsgi":
            app = flask_app(self.shop)
            if origins:
                CORS(app, origins=origins, supports_credentials=True)
            for _ in layers:
                app.wsgi_app = wsgi.IdempotencyMiddleware(app.wsgi_app, **options)
        elif self.name == "proxy":
            self._upstream.app = self._fastapi(origins)
            if twice:
                self._upstream.app.add_middleware(asgi.IdempotencyMiddleware, **options)
            forwarder = Forwarder(Upstream(self._upstream.address, 60), keep_host=True)
            app = asgi.IdempotencyMiddleware(forwarder, **options)
        else:
            app = self._django(options, len(layers), origins)
        self.host.app = app

    def _fastapi(self, origins):
        app = fastapi_app(self.shop)
        if origins:
            app.add_middleware(
                CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_credentials=True
            )
        return app

    def _django(self, options, layers, origins):
        configure_django()
        is_async = self.name == "django-async"
        self._stack.enter_context(
            override_settings(
                ONCEWARD=options,
                ALLOWED_HOSTS=["*"],
                MIDDLEWARE=["onceward.django.IdempotencyMiddleware"] * layers
                + (["corsheaders.middleware.CorsMiddleware"] if origins else []),
                CORS_ALLOWED_ORIGINS=origins or [],
                CORS_ALLOW_CREDENTIALS=True,
                ROOT_URLCONF=django_urls(self.shop, is_async=is_async),
            )
        )
        return ASGIHandler() if is_async else WSGIHandler()

    def post(self, path="/pay", key="k", method="POST", headers=(), **content):
        headers = httpx.Headers(headers)
        if key is not None:
            headers.update({"Idempotency-Key": key.encode()})
        return self.http.request(method, self.host.address + path, headers=headers, **content)

    def connect(self, path, *, length=0, sent=b""):
        """A client that the test can stall or hang up."""
        client = socket.create_connection(("127.0.0.1", self.host.port), timeout=30)
        client.sendall(
            f"POST {path} HTTP/1.1\r\nHost: shop\r\nIdempotency-Key: k\r\n"
            f"Content-Length: {length}\r\n\r\n".encode()
            + sent
        )
        return client


@pytest.fixture(params=DOORS)
def door(request, hosts, once, http):
    with ExitStack() as stack:
        door = Door(request.param, hosts, once, http, stack)
        yield door
        door.shop.gate.set()
