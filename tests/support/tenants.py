"""One server per module and store, in which each test has an org of its own."""

import uuid
from types import SimpleNamespace

import pytest

from onceward import Onceward
from tests.support.metronome import http_at, sdk_at
from tests.support.processes import serve


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def shared_server(request, tmp_path_factory):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path_factory.mktemp('store')}/onceward.db"
    else:
        url = request.getfixturevalue("postgres").new_database()
    with serve(url) as server, Onceward(url) as once:
        server.url, server.once = url, once
        yield server
        assert "Traceback" not in server.output, server.output


@pytest.fixture
def new_tenant(shared_server):
    clients = []

    def make():
        once = shared_server.once.org(uuid.uuid4().hex)
        _, token = once.tokens.create("tester")
        sdk, http = sdk_at(shared_server.address, token), http_at(shared_server.address, token)
        clients.extend([sdk, http])
        return SimpleNamespace(once=once, token=token, sdk=sdk, http=http)

    yield make
    for client in clients:
        client.close()


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


@pytest.fixture
def customer_id(tenant):
    return tenant.once.customers.create("Acme", ingest_aliases=["acme"]).id
