"""`api` gives the same shop behind each middleware, each guard on a route, and the proxy."""

import socket
from contextlib import ExitStack

import httpx
import pytest

from onceward import Onceward
from tests.http.guards import MIDDLEWARES, ROUTES, TRANSACTIONS, Builder, framework_of, is_asgi
from tests.http.hosts import AsgiHost, WsgiHost
from tests.http.shop import Shop

GUARDS = MIDDLEWARES + ROUTES + TRANSACTIONS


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
    """The guards see no difference between stores, which have a suite of their own."""
    with Onceward(sqlite_url) as once:
        yield once


@pytest.fixture
def http():
    # A server drops its connection after an exception, so each request makes its own.
    limits = httpx.Limits(max_keepalive_connections=0)
    with httpx.Client(trust_env=False, verify=False, timeout=60, limits=limits) as client:
        yield client


class Api:
    def __init__(self, name, hosts, once, http, stack):
        self.name = name
        self.framework = framework_of(name)
        self.is_transaction = name in TRANSACTIONS
        #: Flask and Django make their page for an exception after a view's guard has returned.
        self.sees_error_page = name in MIDDLEWARES or self.framework == "fastapi"
        self.shop = Shop()
        self.host = hosts["asgi" if is_asgi(name) else "wsgi"]
        self.http = http
        self._upstream, self._once, self._stack = hosts["upstream"], once, stack
        self.configure()

    def configure(self, *, twice=False, origins=None, **options):
        """Start the application anew, as another worker would.

        `twice` applies the guard twice, and `origins` adds a CORS middleware.
        """
        options = {"once": self._once} | options
        around = self._upstream, self._stack, 2 if twice else 1, origins
        self.host.app = Builder(self.name, self.shop, *around, options).build()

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


@pytest.fixture(params=GUARDS)
def api(request, hosts, once, http):
    with ExitStack() as stack:
        api = Api(request.param, hosts, once, http, stack)
        yield api
        api.shop.gate.set()
        hosts["wsgi"].until_idle()
