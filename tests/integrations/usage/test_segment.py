"""Segment's endpoints, called by its own library and as its webhook destination calls them."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import httpx
import pytest
from segment.analytics import Client

from onceward import Onceward
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._integrations.segment.delivery import DELIVER, Delivery
from onceward._store.contract import Mode
from onceward._store.store import Command
from tests.integrations.usage.events import NOON, event, ids, stamp
from tests.support.processes import TOKEN, serve


def track(id, **fields):
    call = {"type": "track", "messageId": id, "event": "api_call", "timestamp": stamp()}
    return call | {"userId": "ann", "context": {"groupId": "acme"}} | fields


def counts(reply):
    assert reply.status_code == 200, reply.text
    return [reply.json()[name] for name in ("accepted", "duplicates", "skipped", "dead_letters")]


@pytest.mark.parametrize("zipped", [False, True])
def test_segments_library_loses_nothing_to_a_bad_call(tenant, zipped):
    errors = []
    client = Client(
        tenant.token,
        host=tenant.server.address,
        gzip=zipped,
        on_error=lambda error, batch: errors.append(error),
    )

    def send(id, properties=None, timestamp=NOON, **context):
        client.track("ann", "api_call", properties, context, timestamp, message_id=id)

    tenant.once.events.ingest([event("ingested")])
    client.identify("ann", {"plan": "pro"})
    send("good", {"gb": 0.1, "big": 2**70, "note": "\0😀"}, groupId=42)
    send("good", groupId="acme")
    send("ingested", groupId="acme")
    send("no group")
    send("nan", {"gb": float("nan")}, groupId="acme")
    send("surrogate", {"note": "\ud83d"}, groupId="acme")
    send("old", timestamp=NOON - timedelta(days=40), groupId="acme")
    client.shutdown()

    assert errors == []
    _, good = tenant.once.events.feed()
    assert (good.transaction_id, good.customer_id, good.event_type) == ("good", "42", "api_call")
    assert good.properties == {"gb": Decimal("0.1"), "big": 2**70, "note": "\0😀"}
    letters = {letter.id: letter for letter in tenant.once.events.dead_letters()}
    assert set(letters) == {"no group", "nan", "surrogate", "old"}
    assert letters["no group"].reason == "The call has no context.groupId."
    assert "34 days" in letters["old"].reason
    assert '"gb":NaN' in letters["nan"].body
    assert json.loads(letters["surrogate"].body)["properties"] == {"note": "\ud83d"}


def test_a_resent_batch_adds_no_event_and_no_dead_letter(tenant):
    calls = [
        track("a", context={"ip": "::1"}),
        track("b", context={"groupId": "own"}, timestamp=None, properties=[]),
        *(track(None), track("x" * 129), track("c", properties=[1]), track("d", event="")),
        *(track("e", timestamp="2027-01-01T00:00:00"), 5, {"type": "page"}),
    ]
    body = {"batch": calls, "context": {"groupId": "outer"}}

    assert counts(tenant.http.post("/v1/batch", json=body)) == [2, 0, 1, 6]
    assert counts(tenant.http.post("/v1/batch", json=body)) == [0, 2, 1, 6]

    assert [one.customer_id for one in tenant.once.events.feed()] == ["outer", "own"]
    listed = tenant.http.get("/v1/events/dead-letters").json()["dead_letters"]
    assert [letter["id"] for letter in listed] == ["", "e", "d", "c", "", ""]


def test_the_webhook_takes_one_call_or_an_array(tenant):
    assert counts(tenant.http.post("/v1/segment/webhook", json=track("a"))) == [1, 0, 0, 0]
    both = [track("a"), track("b")]
    assert counts(tenant.http.post("/v1/segment/webhook", json=both)) == [1, 1, 0, 0]
    assert counts(tenant.http.post("/v1/track", json=track("c", type=None))) == [1, 0, 0, 0]
    assert counts(tenant.http.post("/v1/identify", json={"userId": "ann"})) == [0, 0, 1, 0]
    assert ids(tenant.once.events.feed()) == ["a", "b", "c"]


@pytest.mark.parametrize("path", ["/v1/import/", "/v1/import", "/v1/b"])
def test_the_java_ruby_and_csharp_libraries_have_paths_of_their_own(tenant, path):
    url, body = tenant.server.address + path, {"batch": [track("a")], "sentAt": stamp()}
    assert counts(httpx.post(url, json=body, auth=(tenant.token, ""))) == [1, 0, 0, 0]
    assert counts(httpx.post(url, json=body | {"writeKey": tenant.token})) == [0, 1, 0, 0]


def test_the_write_key_may_be_in_the_body_and_is_never_kept(tenant):
    def post(**options):
        return httpx.post(f"{tenant.server.address}/v1/track", **options)

    assert counts(post(json=track("a", writeKey=tenant.token, event=None))) == [0, 0, 0, 1]
    assert tenant.token not in tenant.once.events.dead_letters()[0].body
    padded = gzip.compress(json.dumps(track("b", writeKey=tenant.token, pad="x" * 2**20)).encode())
    assert post(content=padded, headers={"content-encoding": "gzip"}).status_code == 413
    for refused in (
        post(json=track("b")),
        post(content=b"{"),
        post(json=track("b", writeKey="wrong")),
        post(json=track("b", writeKey=["wrong"])),
        post(json=track("b"), auth=("wrong", "")),
        post(json=track("b"), headers={"authorization": "Basic ???"}),
    ):
        assert (refused.status_code, refused.json()["code"]) == (401, "unauthorized")


@pytest.mark.parametrize(
    "body", [b"{", b"5", b'{"batch": 1}', b"[" * 5000 + b"]" * 5000, b"[%b0]" % (b"0," * 10_000)]
)
def test_a_body_that_holds_no_calls_is_refused(tenant, body):
    assert tenant.http.post("/v1/batch", content=body).status_code == 400


def test_a_shared_context_cannot_multiply_a_body_without_limit(tenant):
    body = {"batch": [{}] * 10_000, "context": {"padding": "x" * 100_000}}
    assert tenant.http.post("/v1/batch", json=body).status_code == 413


def test_the_customer_field_is_a_setting(sqlite_url, local):
    with serve(sqlite_url, "--segment-customer-field", "userId") as server:
        httpx.post(f"{server.address}/v1/track", json=track("a"), auth=(TOKEN, ""))
    assert [one.customer_id for one in local.events.feed()] == ["ann"]


def test_events_and_dead_letters_commit_together(url, once):
    def delivery(calls):
        return Delivery("default", calls, "context.groupId", "track")

    def deliver_then_fail(tx, items):
        DELIVER.apply(tx, items)
        raise RuntimeError("lost")

    calls = [track(f"{n}", timestamp=stamp(days=-40 * (n % 2))) for n in range(200)]
    with pytest.raises(RuntimeError):
        run_blocking(
            internals(once).store.submit(Command(deliver_then_fail, Mode.GROUP), delivery(calls))
        )
    assert (once.events.read(), once.events.dead_letters()) == ([], [])

    def deliver(order):
        with Onceward(url) as own:
            return run_blocking(
                internals(own).store.submit(DELIVER, delivery(calls[::order]))
            ).accepted

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(deliver, [1, -1, 1, -1])) == 100
    assert len(once.events.dead_letters(limit=1000)) == 100
