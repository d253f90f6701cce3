"""Bad input gets a 4xx that names the cause, and stores nothing."""

import copy
import gzip
import json

import pytest

from tests.support.metronome import ALERT, BALANCE, FEB, JAN, event

pytest_plugins = ["tests.support.tenants"]

LIMIT = 16 * 1024 * 1024
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def refused(tenant, customer_id):
    def check(path, content, cause, status=400, headers=None):
        if not isinstance(content, bytes | str) and not hasattr(content, "__next__"):
            content = json.dumps(content)
        headers = {"Idempotency-Key": "k"} | (headers or {})
        reply = tenant.http.post(path, content=content, headers=headers)
        assert reply.status_code == status, reply.text
        assert cause in reply.json()["message"]

    yield check
    once = tenant.once
    assert [c.ingest_aliases for c in once.customers.list().items] == [["acme"]]
    assert once.events.read() == once.resources.list("alert").items == []
    for kind in ("contract", "commit", "credit"):
        assert once.resources.list(kind, parent=customer_id).items == []
    unused_key = {"Idempotency-Key": "k"}
    assert tenant.http.post("/v1/alerts/create", json=ALERT, headers=unused_key).status_code == 200


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_malformed_json(refused):
    for path, start in [("/v1/customers", b'{"name": '), ("/v1/ingest", b'[{"event_type": ')]:
        for rest in (b"", b'"A",}', b"NaN}", b'"\xff"}', b'"\\ud800"}', b"'A'}"):
            refused(path, start + rest, "not valid JSON")
        refused(path, b"", "not valid JSON")
    refused("/v1/customers", b'{"name": "A"} {}', "not valid JSON")


def test_wrong_types_and_values(refused, customer_id):
    contract = {"customer_id": customer_id, "starting_at": FEB}
    aliases = f"/v1/customers/{customer_id}/setIngestAliases"

    def charge(**price):
        schedule = {"schedule_items": [{"timestamp": JAN, **price}]}
        return contract | {"scheduled_charges": [{"product_id": "p", "schedule": schedule}]}

    refused("/v1/ingest", {"usage": []}, "Expected `array`")
    refused("/v1/ingest", [event("t"), event(7)], "$[1].transaction_id")
    refused("/v1/ingest", [event("t"), event("u", timestamp="today")], "$[1].timestamp")
    refused("/v1/customers", [], "Expected `object`")
    refused("/v1/customers", {}, "missing required field `name`")
    refused("/v1/customers", {"name": "A", "aliases": ["a"]}, "unknown field `aliases`")
    refused("/v1/customers", {"name": "A", "custom_fields": {"n": 1}}, "$.custom_fields")
    refused(aliases, {"ingest_aliases": ["a", "b" * 129]}, "$.ingest_aliases[1]")
    refused(aliases, {"ingest_aliases": [str(n) for n in range(2001)]}, "2000")
    for changes, cause in [
        ({"starting_at": "2027-01-01T00:00:00"}, "timezone"),
        ({"starting_at": "0001-01-01T00:00:00+01:00"}, "outside the years"),
        ({"ending_before": JAN}, "later than `starting_at`"),
        ({"uniqueness_key": ""}, "$.uniqueness_key"),
        ({"commits": [BALANCE | {"type": "FREE"}]}, "$.commits[0].type"),
        ({"credits": [BALANCE | {"colour": "red"}]}, "unknown field `colour`"),
        (charge(quantity=2), "both `unit_price` and `quantity`"),
        (charge(unit_price=1e300, quantity=1e300), "`unit_price` times `quantity`"),
    ]:
        refused("/v1/contracts/create", contract | changes, cause)
    for number, cause in [("1e999999", "out of range"), ('"NaN"', "NaN"), ("1e309", "too large")]:
        refused("/v1/alerts/create", json.dumps(ALERT).replace("500", number), cause)
    refused("/v2/contracts/list", {"customer_id": customer_id, "limit": 21}, "$.limit")
    refused("/v2/contracts/list", {"customer_id": customer_id, "cursor": "x"}, "cursor")


def test_a_body_over_16_mib(refused):
    body = b'{"name": "A"}'.ljust(LIMIT + 1)
    for path in ("/v1/customers", "/v1/ingest"):
        refused(path, body, "16,777,216 bytes", 413)
        refused(path, iter([body[:LIMIT], body[LIMIT:]]), "16,777,216 bytes", 413)
        refused(path, gzip.compress(body, 1), "once unzipped", 413, GZIP)


def test_a_wrong_encoding(refused):
    refused("/v1/customers", b'{"name": "A"}', "does not unzip", 400, GZIP)
    refused("/v1/customers", gzip.compress(b'{"name": "A"}')[:-5], "does not unzip", 400, GZIP)
    refused("/v1/customers", b"{}", "'br' is not supported", 415, {"Content-Encoding": "br"})


def test_nesting_past_64_levels(refused):
    refused("/v1/ingest", [event("t", properties={"deep": nested(62)})], "nested past 64")
    refused("/v1/customers", {"name": "A", "billing_config": {"x": nested(63)}}, "nested past 64")
    refused("/v1/contracts/create", b"[" * 100_000, "nested past 64")


def test_what_is_just_within_the_limits_is_taken(tenant):
    deep = {"x": nested(62)}
    body = json.dumps({"name": "A", "billing_config": deep}).encode().ljust(LIMIT)
    for content, headers in [(body, {}), (gzip.compress(body, 1), GZIP)]:
        reply = tenant.http.post("/v1/customers", content=content, headers=headers)
        assert reply.json()["data"]["billing_config"] == deep
    reply = tenant.http.post("/v1/alerts/create", json=ALERT | {"seat_filter": deep})
    assert reply.status_code == 200, reply.text


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("limit=0", "limit"),
        ("limit=many", "limit"),
        ("only_archived=perhaps", "only_archived"),
        ("next_page=%00", "cursor"),
        ("customer_ids=" + "a," * 100, "customer_ids"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_query(tenant, query, cause):
    reply = tenant.http.get(f"/v1/customers?{query}")
    assert reply.status_code == 400
    assert cause in reply.json()["message"]


def test_odd_text_in_a_path_or_query_finds_nothing(tenant, customer_id):
    for text in ("%00", "%ff", "%27%20OR%201=1"):
        assert tenant.http.get(f"/v1/customers/{text}").status_code == 404
        for name in ("ingest_alias", "customer_ids"):
            assert tenant.http.get(f"/v1/customers?{name}={text}").json()["data"] == []


def mutations(value):
    """Copies of a JSON value, each with one part replaced by something odd."""
    yield from (None, "\0", 0, [], {})
    if not isinstance(value, list | dict):
        return
    for place in range(len(value)) if isinstance(value, list) else value:
        for part in mutations(value[place]):
            mutant = copy.copy(value)
            mutant[place] = part
            yield mutant


def test_no_odd_value_gives_a_500_or_breaks_a_later_read(tenant, customer_id):
    http, owner = tenant.http, {"customer_id": customer_id}
    threshold = {"discount_configuration": {"payment_fraction": 1}}
    invoices = {"schedule_items": [{"timestamp": JAN, "amount": 1}]}
    subscription = {
        "subscription_rate": {"product_id": "p", "billing_frequency": "MONTHLY"},
        "collection_schedule": "ADVANCE",
        "proration": {},
    }
    create = owner | {
        "starting_at": JAN,
        "commits": [BALANCE | {"type": "PREPAID", "invoice_schedule": invoices}],
        "subscriptions": [subscription],
        "spend_threshold_configuration": threshold,
    }
    contract = http.post("/v1/contracts/create", json=create).json()["data"]["contract"]
    [commit] = contract["commits"]
    change = {"id": commit["invoice_schedule"]["schedule_items"][0]["id"], "quantity": 2}
    update = {"commit_id": commit["id"], "invoice_schedule": {"update_schedule_items": [change]}}
    edit = owner | {
        "contract_id": contract["id"],
        "update_contract_end_date": FEB,
        "update_commits": [update],
        "update_spend_threshold_configuration": threshold,
    }
    statuses = {
        http.post(path, content=json.dumps(mutant)).status_code
        for path, body in [("/v1/contracts/create", create), ("/v2/contracts/edit", edit)]
        for mutant in mutations(body)
    }
    assert statuses == {200, 400, 404}
    for version in ("v1", "v2"):
        assert http.post(f"/{version}/contracts/list", json=owner).json()["data"]
    everything = owner | {"include_contract_commits": True, "covering_date": JAN, "limit": 100}
    assert http.post("/v1/contracts/customerCommits/list", json=everything).json()["data"]
