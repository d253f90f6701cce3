"""One org can neither read nor change what is another's, whatever ids it knows."""

import re

import httpx
import pytest

from onceward._apps.console.app import console_routes
from tests.apps.limits.world import populate, requests_about
from tests.support.metronome import http_at
from tests.support.processes import serve

pytest_plugins = ["tests.support.tenants"]

SECRET = "confidential"
READS = re.compile(r"^GET|/(get|list|search|getEditHistory)$")


@pytest.fixture
def ids(tenant):
    return populate(tenant.once, tenant.http, SECRET)


def send(http, operation, ids, headers=None):
    method, path = operation.split()
    content = {"params" if method == "GET" else "json": requests_about(ids)[operation]}
    return http.request(method, path.format(**ids), headers=headers, **content)


def test_every_operation_is_tried(tenant, ids):
    paths = tenant.http.get("/openapi.json").json()["paths"]
    served = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert served == requests_about(ids).keys()


def test_no_operation_reaches_another_org(tenant, new_tenant, ids):
    def all_that_the_owner_sees():
        reads = filter(READS.search, requests_about(ids))
        return [send(tenant.http, read, ids).text for read in reads], tenant.once.jobs.list()

    before, other = all_that_the_owner_sees(), new_tenant()
    for operation in requests_about(ids):
        # The owner's own keys, which would replay its replies if keys were shared.
        for headers in ({}, {"Idempotency-Key": f"{SECRET}-{operation.split()[1]}"}):
            reply = send(other.http, operation, ids, headers)
            assert SECRET not in reply.text, operation
            assert "idempotent-replayed" not in reply.headers, operation
            assert reply.status_code in (200, 404) or "CustomerNotFound" in reply.text, reply.text
    assert all_that_the_owner_sees() == before
    # The same requests do work for the owner, so the org is what they failed on.
    for operation in requests_about(ids):
        assert send(tenant.http, operation, ids).status_code == 200, operation


def test_a_customer_of_its_own_opens_no_record_of_another_org(new_tenant, ids):
    other = new_tenant()
    mixed = ids | {"customer_id": other.once.customers.create("Own").id}
    for operation, body in requests_about(mixed).items():
        if ids["contract_id"] in str(body) or ids["alert_id"] in str(body):
            assert "has the id" in send(other.http, operation, mixed).json()["message"]


def test_no_operation_works_without_a_token(shared_server, ids):
    with httpx.Client(base_url=shared_server.address) as stranger:
        for operation in requests_about(ids):
            for headers in ({}, {"Authorization": "Bearer guess"}):
                assert send(stranger, operation, ids, headers).status_code == 401, operation
        assert stranger.get("/metrics").status_code == 401


def test_metrics_and_the_console_show_only_the_tokens_org(tenant, new_tenant, ids):
    other, key = new_tenant(), f"{SECRET}-/v1/customers"
    paths = {route.path for route in console_routes(other.once, None)}
    pages = sorted(paths)
    queries = ["event", "letter", "job", ids["customer_id"], ids["contract_id"]]

    def all_pages(http, token):
        assert http.post("/console/sign-in", data={"token": token}).status_code == 303
        replies = [http.get(page) for page in [*pages, "/metrics"]]
        replies += [http.get("/console/search", params={"q": text}) for text in queries]
        return "".join(reply.text for reply in replies)

    own, foreign = all_pages(tenant.http, tenant.token), all_pages(other.http, other.token)
    for private in (SECRET, tenant.once.org_name, ids["repository"]):
        assert (private in own, private in foreign) == (True, False)

    csrf = re.search(r'name="csrf" value="(\w+)"', foreign)[1]
    form = {"csrf": csrf, "why": "test", "force": "on", "result": "1"}
    for action in ("release", "resolve"):
        page = f"/console/key/{action}"
        assert tenant.http.get(page, params={"key": key}).status_code == 200
        assert other.http.get(page, params={"key": key}).status_code == 404
        assert other.http.post(page, params={"key": key}, data=form).status_code == 404
    assert tenant.once.keys.get(key).state == "done"


def test_a_store_fault_is_told_to_the_log_and_not_to_strangers(postgres):
    url = postgres.new_database()
    database = url.rpartition("/")[2]
    with serve(url) as server, http_at(server.address, "guess") as stranger:
        postgres.drop_database(url)
        reply = stranger.get("/v1/customers")
        assert reply.status_code == 503
        assert (database in reply.text, database in server.output) == (False, True)
