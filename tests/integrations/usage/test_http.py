"""The feed and totals over HTTP, and the commands that show them."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from onceward._apps.server.app import create_app
from onceward._apps.server.settings import Settings
from onceward._core.events import reader
from tests.integrations.usage.events import NOON, event
from tests.support.in_process import client_of
from tests.support.processes import TOKEN, eventually


def test_the_feed_pages_by_cursor(tenant):
    acme = tenant.once.customers.create("Acme", ingest_aliases=["acme"])
    tenant.http.post("/v1/ingest", json=[event("a", n=1), event("b", "stranger")])

    first = tenant.http.get("/v1/events", params={"limit": 1}).json()
    second = tenant.http.get("/v1/events", params={"after": first["next"]}).json()

    assert (
        first["events"][0].items() >= (event("a", n=1) | {"matched_customer_id": acme.id}).items()
    )
    assert [one["transaction_id"] for one in second["events"]] == ["b"]
    last = tenant.http.get("/v1/events", params={"after": second["next"], "wait": 0.1}).json()
    assert last == {"events": [], "next": second["next"]}


def test_a_long_poll_ends_when_an_event_comes(local, sqlite_url, monkeypatch):
    monkeypatch.setattr(reader, "sleep", pause := Mock(wraps=reader.sleep))
    app = create_app(Settings(url=sqlite_url, token=TOKEN))
    with app.state.once, client_of(app) as http, ThreadPoolExecutor(1) as pool:
        authorized = {"authorization": f"Bearer {TOKEN}"}
        waiting = pool.submit(http.get, "/v1/events?wait=600", headers=authorized)
        eventually(lambda: pause.called)
        local.events.ingest([event("a")])
        assert len(waiting.result().json()["events"]) == 1


def test_a_consumer_moves_only_when_it_is_saved(tenant, events_cli):
    tenant.once.events.ingest([event("a"), event("b")])

    def next_event():
        return tenant.http.get("/v1/events?consumer=billing&limit=1").json()["events"][0]

    assert next_event() == next_event()
    move = {"consumer": "billing", "cursor": next_event()["cursor"], "previous": "0"}
    assert tenant.http.post("/v1/events/consumers", json=move).status_code == 200
    assert tenant.http.post("/v1/events/consumers", json=move).status_code == 409
    assert next_event()["transaction_id"] == "b"
    assert tenant.http.get("/v1/events/consumers").json()["consumers"][0]["behind"] == 1

    where = ("--store", tenant.server.url, "--org", tenant.once.org_name)
    assert events_cli("consumers", *where).stdout.splitlines()[1].split()[:3] == [
        "billing",
        "1",
        "1",
    ]
    events_cli("delete-consumer", "billing", "--why", "replay", *where)
    assert next_event()["transaction_id"] == "a"


@pytest.mark.parametrize(
    "query",
    [
        *("?after=x", "?after=9", "?cursor=1", "?limit=0", "?wait=nan", "?after=0&consumer=a"),
        *("/usage?by=week", "/usage?since=today", "/usage?from=2027-01-01"),
        f"/dead-letters?before={2**63}",
    ],
)
def test_a_bad_query_is_refused(tenant, query):
    assert tenant.http.get(f"/v1/events{query}").status_code == 400


def test_totals_are_the_same_through_http_and_the_cli(tenant, events_cli):
    acme = tenant.once.customers.create("Acme", ingest_aliases=["acme"])
    tenant.once.events.ingest(
        [event(1, gb=0.1), event(2, gb="0.2"), event(3), event(4, "\x1b[2J", gb="1e-7")]
    )
    command = ("usage", "--sum", "gb", "--store", tenant.server.url, "--org", tenant.once.org_name)

    reply = tenant.http.get("/v1/events/usage?sum=gb").json()
    table = events_cli(*command)

    day = str(NOON.date())
    assert list(reply["matched"][0].values()) == [acme.id, "api_call", day, 3, "0.3", 1]
    assert reply["unmatched"][0]["sum"] == "0.0000001"
    assert json.loads(events_cli(*command, "--json").stdout) == reply
    rows = [line.split() for line in table.stdout.splitlines()]
    assert rows[1] == [acme.id, "api_call", day, "3", "0.3"]
    assert rows[-1] == [r"\x1b[2J", "api_call", day, "1", "0.0000001"]
    assert "no number in 'gb'" in table.stderr


def test_dead_letters_are_listed_and_deleted_by_command(tenant, events_cli):
    tenant.http.post("/v1/track", json={"messageId": "m1"})
    where = ("--store", tenant.server.url, "--org", tenant.once.org_name)

    assert "The call has no context.groupId." in events_cli("dead-letters", *where).stdout
    [letter] = json.loads(events_cli("dead-letters", "m1", "--json", *where).stdout)
    events_cli("delete-dead-letters", letter["number"], "--why", "a test call", *where)

    assert events_cli("dead-letters", *where).stdout == "No dead letters.\n"


@pytest.mark.parametrize("path", ["/v1/ingest", "/v1/events/import"])
def test_a_quantity_outside_properties_is_refused(tenant, path):
    reply = tenant.http.post(path, json=[event("a") | {"tokens": 5640}])
    assert (reply.status_code, "`tokens`" in reply.json()["message"]) == (400, True)
    assert tenant.http.post(path, json=[event("a", tokens=5640)]).json()["accepted"] == 1


def test_a_found_event_can_be_sent_again_as_it_is(tenant):
    tenant.http.post("/v1/ingest", json=[event("a", n=1)])
    found = tenant.http.post("/v1/events/search", json={"transactionIds": ["a"]}).json()
    assert tenant.http.post("/v1/ingest", json=found).json()["duplicates"] == 1
