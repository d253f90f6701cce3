"""Chromium, signed in to the console of each store: directly, or through a proxy that ends TLS."""

import pytest
from playwright.sync_api import expect

from onceward import Onceward
from tests.apps.console.support import application
from tests.http.hosts import AsgiHost
from tests.support.browser import chromium, watched_page
from tests.support.nginx import tls_proxy
from tests.support.processes import TOKEN

FULL = [("sqlite", "direct"), ("postgres", "tls")]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    host = AsgiHost()
    with tls_proxy(host.address, tmp_path_factory.mktemp("nginx")) as proxy:
        host.addresses = {"direct": host.address, "tls": proxy.address}
        yield host
    host.stop()


def _signed_in(request, browser, host):
    store, way = request.param
    with Onceward(request.getfixturevalue(f"{store}_url")) as once:
        host.app = application(once)
        with watched_page(browser, base_url=host.addresses[way], ignore_https_errors=True) as page:
            page.goto("/")
            page.get_by_label("Token").fill(TOKEN)
            page.get_by_role("button", name="Sign in").click()
            expect(page).to_have_title("Overview · Onceward")
            yield once, page
            assert page.url.startswith(host.addresses[way])


@pytest.fixture(params=FULL, ids="-".join)
def console(request, browser, host):
    """The store and the browser's page."""
    yield from _signed_in(request, browser, host)


@pytest.fixture(params=[*FULL, ("redis", "tls")], ids="-".join)
def keys_console(request, browser, host):
    yield from _signed_in(request, browser, host)
