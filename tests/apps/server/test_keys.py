"""Idempotency-Key on the server's own endpoints."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import httpx
import pytest

from tests.support.metronome import ALERT, BALANCE, JAN, event, http_at
from tests.support.processes import TOKEN, free_port, python, serve

pytest_plugins = ["tests.support.tenants"]

ACME = {"name": "Acme", "ingest_aliases": ["acme"]}


def post(http, path, body, key="k"):
    return http.post(path, json=body, headers={"Idempotency-Key": key})


def replayed(reply):
    return reply.headers.get("idempotent-replayed") == "true"


def assert_replay(again, first):
    assert (again.status_code, again.content) == (first.status_code, first.content)
    assert (replayed(first), replayed(again)) == (False, True)


def test_every_post_replays_and_refuses_a_mismatch(tenant, customer_id):
    http, owner = tenant.http, {"customer_id": customer_id}
    start = owner | {"starting_at": JAN}
    contract = owner | {"contract_id": tenant.sdk.v1.contracts.create(**start).data.id}
    alert = tenant.sdk.v1.alerts.create(**ALERT).data.id
    requests = {
        "/v1/ingest": [event("t1")],
        "/v1/events/search": {"transactionIds": ["t1"]},
        "/v1/customers": {"name": "New"},
        f"/v1/customers/{customer_id}/setIngestAliases": {"ingest_aliases": ["a"]},
        "/v1/contracts/create": start,
        "/v2/contracts/edit": contract | {"add_credits": [BALANCE]},
        "/v1/contracts/get": contract,
        "/v2/contracts/get": contract,
        "/v2/contracts/getEditHistory": contract,
        "/v1/contracts/list": owner,
        "/v2/contracts/list": owner,
        "/v1/contracts/customerCommits/create": owner | BALANCE | {"type": "PREPAID"},
        "/v1/contracts/customerCredits/create": owner | BALANCE,
        "/v1/contracts/customerCommits/list": owner,
        "/v1/contracts/customerCredits/list": owner,
        "/v1/alerts/create": ALERT,
        "/v1/customer-alerts/get": owner | {"alert_id": alert},
        "/v1/alerts/archive": {"id": alert},
        "/v1/customers/archive": {"id": customer_id},
    }
    for path, body in requests.items():
        first = post(http, path, body, key=path)
        assert first.status_code == 200, first.text
        assert_replay(post(http, path, body, key=path), first)
        mismatch = post(http, "/v1/customers", {"name": "Other"}, key=path)
        assert (mismatch.status_code, mismatch.json()["code"]) == (409, "idempotency_key_reused")
        assert mismatch.headers["x-should-retry"] == "false"

    def count(kind, parent):
        return len(tenant.once.resources.list(kind, parent=parent).items)

    assert [customer.name for customer in tenant.once.customers.list().items] == ["New"]
    assert [count(kind, customer_id) for kind in ("contract", "commit", "credit")] == [2, 1, 1]
    assert (count("contract_edit", contract["contract_id"]), count("alert", None)) == (1, 2)


def test_bodies_and_keys_compare_by_value(tenant):
    def create(threshold, key="k"):
        text = json.dumps(dict(reversed(ALERT.items())), indent=2).replace("500", threshold)
        return tenant.http.post("/v1/alerts/create", content=text, headers={"Idempotency-Key": key})

    first = post(tenant.http, "/v1/alerts/create", ALERT)
    assert_replay(create("5.00e2", key='"k"'), first)
    assert create("500.0000000000000000001").status_code == 409
    assert create("500", key="K").json() != first.json()


@pytest.mark.parametrize("key", ["", "k" * 256])
def test_a_key_of_the_wrong_length_is_refused(tenant, key):
    reply = post(tenant.http, "/v1/customers", ACME, key)
    assert (reply.status_code, reply.json()["code"]) == (400, "idempotency_key_invalid")
    assert tenant.once.customers.list().items == []


def test_a_keys_spellings_agree_and_two_keys_are_refused(tenant):
    def create(*keys):
        lines = [("Idempotency-Key", key) for key in keys]
        return tenant.http.post("/v1/customers", json={"name": "Acme"}, headers=lines)

    first = create("k")
    for keys in (['"k";p=1'], ["k", "k"], ["k, k"]):
        assert_replay(create(*keys), first)
    for keys in (["k", "other"], ["k,other"]):
        refusal = create(*keys)
        assert (refusal.status_code, refusal.json()["error"]["type"]) == (400, "idempotency_error")


def test_a_validation_failure_is_not_stored(tenant, customer_id):
    contract = tenant.sdk.v1.contracts.create(customer_id=customer_id, starting_at=JAN).data.id
    edit = {"customer_id": customer_id, "contract_id": contract}
    for path, bad, good in [
        ("/v1/customers", {"name": 7}, {"name": "Seven"}),
        # These two are found out only inside the transaction.
        ("/v1/ingest", [event("t", timestamp="2001-01-01T00:00:00Z")], [event("t")]),
        ("/v2/contracts/edit", edit | {"remove_overrides": [{"id": "x"}]}, edit),
    ]:
        replies = [post(tenant.http, path, body, key=path) for body in (bad, bad, good)]
        assert [reply.status_code for reply in replies] == [400, 400, 200]
        assert not any(map(replayed, replies))


def test_a_404_and_a_409_are_stored(tenant, customer_id):
    missing = [post(tenant.http, "/v1/customers/archive", {"id": "x"}, "a") for _ in range(2)]
    assert missing[0].status_code == 404
    assert_replay(missing[1], missing[0])

    conflict = post(tenant.http, "/v1/customers", ACME, "b")
    assert conflict.status_code == 409
    tenant.once.customers.set_ingest_aliases(customer_id, [])
    assert_replay(post(tenant.http, "/v1/customers", ACME, "b"), conflict)
    assert post(tenant.http, "/v1/customers", ACME, "c").status_code == 200


def test_concurrent_duplicates_on_two_servers_run_once(shared_server, tenant):
    with serve(shared_server.url) as second, ThreadPoolExecutor(50) as threads:

        def create(number):
            address = (shared_server, second)[number % 2].address
            return post(tenant.http, f"{address}/v1/customers", {"name": "A"}, f"k{number // 50}")

        replies = list(threads.map(create, range(200)))
    assert {reply.status_code for reply in replies} == {200}
    assert sum(not replayed(reply) for reply in replies) == 4
    stored = {customer.id for customer in tenant.once.customers.list().items}
    assert len(stored) == 4
    assert {reply.json()["data"]["id"] for reply in replies} == stored


def test_a_key_lasts_24_hours(url, clock):
    clock.freeze()
    with serve(url) as server, http_at(server.address, TOKEN) as http:
        first = post(http, "/v1/customers", {"name": "A"})
        clock.advance(timedelta(hours=24, milliseconds=-1))
        assert_replay(post(http, "/v1/customers", {"name": "A"}), first)
        clock.advance(timedelta(milliseconds=2))
        later = post(http, "/v1/customers", {"name": "A"})
    assert later.json()["data"]["id"] != first.json()["data"]["id"]


#: Called once the customer is written, and before that commits.
BEFORE_COMMIT = "onceward._apps.server.endpoints.customers._shown"
AFTER_COMMIT = "onceward._apps.server.dispatch.send_reply"
FAIL = "lambda *arguments: 1 / 0"
KILL = "lambda *arguments: os.kill(os.getpid(), 9)"


@contextmanager
def faulty_server(url, token, function, fault):
    script = f"""
import os, unittest.mock, onceward._apps.cli
unittest.mock.patch({function!r}, {fault}).start()
onceward._apps.cli.main()
"""
    port = free_port()
    arguments = "serve", "--store", url, "--port", port
    with (
        python("-c", script, *arguments) as server,
        http_at(f"http://127.0.0.1:{port}", token) as http,
    ):
        yield server.wait_for_port(port), http


def test_a_500_is_stored_and_its_work_undone(shared_server, tenant):
    with faulty_server(shared_server.url, tenant.token, BEFORE_COMMIT, FAIL) as (_, http):
        failed = post(http, "/v1/customers", ACME)
    assert (failed.status_code, failed.headers["x-should-retry"]) == (500, "false")
    assert "division" not in failed.text
    assert_replay(post(tenant.http, "/v1/customers", ACME), failed)
    assert tenant.once.customers.list().items == []
    assert post(tenant.http, "/v1/customers", ACME, "new").status_code == 200


@pytest.mark.parametrize("moment", [BEFORE_COMMIT, AFTER_COMMIT])
def test_after_a_kill_a_retry_gets_the_first_result_or_a_first_run(shared_server, tenant, moment):
    with faulty_server(shared_server.url, tenant.token, moment, KILL) as (server, http):
        with pytest.raises(httpx.TransportError):
            post(http, "/v1/customers", ACME)
        assert server.popen.wait() == -signal.SIGKILL
    retry = post(tenant.http, "/v1/customers", ACME)
    assert (retry.status_code, replayed(retry)) == (200, moment == AFTER_COMMIT)
    assert [c.id for c in tenant.once.customers.list().items] == [retry.json()["data"]["id"]]
