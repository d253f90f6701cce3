"""Every endpoint, with every scope."""

import re
from datetime import timedelta

import pytest

from onceward._apps.server.api import Api, NoQuery
from onceward._core.tokens import SCOPES
from onceward.testing import Clock
from tests.apps.limits.world import populate, requests_about
from tests.support.metronome import http_at

pytest_plugins = ["tests.support.tenants"]

#: Written apart from the endpoints' own declarations. `admin` opens everything.
OPENS = {
    "ingest": r"POST /v1/(ingest|events/import|batch|b|import/?|track|segment/webhook"
    r"|identify|group|page|screen|alias)",
    "jobs": r"\w+ /v1/repositories/.*",
    "read": r"GET /v\d/.*|POST .*/(get\w*|list|search|events/consumers)",
    "metrics": r"GET /metrics",
    "admin": r".*",
}


@pytest.fixture
def client_with(tenant, shared_server):
    clients = []

    def make(*scopes, **options):
        _, secret = tenant.once.tokens.create(scopes=scopes, **options)
        clients.append(http_at(shared_server.address, secret))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


def test_every_endpoint_opens_to_its_scopes_alone(tenant, client_with):
    ids = populate(tenant.once, tenant.http, "mark")
    requests = {"GET /metrics": {}} | requests_about(ids)
    paths = tenant.http.get("/openapi.json").json()["paths"]
    described = {f"{m.upper()} {path}": paths[path][m] for path in paths for m in paths[path]}
    assert {"GET /metrics", *described} == set(requests)
    clients = {scope: client_with(scope) for scope in reversed(SCOPES)}
    for number, (operation, content) in enumerate(requests.items()):
        method, path = operation.split()
        sent = {"params" if method == "GET" else "json": content}
        allowed = {scope for scope in SCOPES if re.fullmatch(OPENS[scope], operation)}
        # The admin goes first, so the others' key has a reply that they must not be given.
        for scope, client in clients.items():
            key = {"Idempotency-Key": f"key-{number}"}
            reply = client.request(method, path.format(**ids), headers=key, **sent)
            assert reply.status_code == (200 if scope in allowed else 403), (operation, scope)
            assert scope in allowed or "--scope" in reply.json()["message"]
        if operation in described:
            assert {each["bearer"][0] for each in described[operation]["security"]} == allowed


def test_a_key_that_another_scope_used_replays_nothing_elsewhere(tenant, client_with):
    key, body = {"Idempotency-Key": "k"}, {"name": "Hidden", "messageId": "m"}
    assert tenant.http.post("/v1/customers", json={"name": "Hidden"}, headers=key).is_success
    reply = client_with("ingest").post("/v1/track", json=body, headers=key)
    assert (reply.status_code, "Hidden" in reply.text) == (409, False)


def test_scopes_add_up_and_a_token_expires(tenant, client_with):
    client = client_with("metrics", "read", expires_in=timedelta(days=2))
    assert [client.get(path).status_code for path in ("/metrics", "/v1/events")] == [200, 200]
    Clock(tenant.once).advance(timedelta(days=2))
    assert [client.get(path).status_code for path in ("/metrics", "/v1/events")] == [401, 401]


def test_an_endpoint_that_declares_no_scope_needs_admin():
    api = Api()
    api.get("/new", NoQuery)(lambda call, tx, query: None)
    assert api.endpoints[0].scopes == ("admin",)
