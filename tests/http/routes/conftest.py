"""`site` is an application with one route under `transaction=`, on a real server."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import fastapi
import pytest
from packaging.version import Version

from onceward import Onceward
from onceward._core.instance import internals
from tests.http.routes import ledger
from tests.http.routes.sites import SITES, on_each_store
from tests.support.processes import eventually


class Site:
    def __init__(self, name, url, once, hosts, http, stack):
        self.name = name
        self.once = once
        self.shop = ledger.Shop(url)
        self.host = hosts["asgi" if name.startswith("fastapi") else "wsgi"]
        self._http = http
        self._stack = stack
        stack.callback(self._close_pools)
        self.host.app = None

    def start(self, **options):
        self._close_pools()
        self.host.app = SITES[self.name](self.shop, self.once, self._stack, **options)

    def _close_pools(self):
        if self.name.startswith("fastapi") and self.host.app:
            self._http.delete(f"{self.host.address}/pools").raise_for_status()

    def post(self, script, key="k", token="ann", **query):
        if self.host.app is None:
            self.start()
        headers = {"token": token} | ({"idempotency-key": key} if key else {})
        address = f"{self.host.address}/ledger"
        return self._http.post(address, params={"do": script, **query}, headers=headers)

    def until_waiting(self, duplicates):
        waiters = internals(self.once).engine._waiters
        eventually(lambda: sum(map(len, list(waiters.values()))) == duplicates)

    @property
    def closes_dependencies_early(self):
        return Version(fastapi.__version__) < Version("0.118")

    @property
    def rows(self):
        return ledger.rows(self.shop.url)

    @property
    def amounts(self):
        return list(self.rows)


@pytest.fixture(params=on_each_store(SITES))
def site(request, hosts, http):
    name, _, store = request.param.rpartition("-")
    url = request.getfixturevalue(f"{store}_url")
    ledger.create_table(url)
    with Onceward(url) as once, ExitStack() as stack:
        once.sweep()
        site = Site(name, url, once, hosts, http, stack)
        yield site
        site.shop.gate.set()
        hosts["wsgi"].until_idle()


@pytest.fixture
def background():
    with ThreadPoolExecutor(12) as pool:
        yield pool.submit
