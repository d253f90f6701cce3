"""Stores that release 0.1.0 wrote open whole. released/write.py made their dumps."""

import asyncio
import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

from onceward import Onceward
from onceward.events import Event
from tests.store.released.application import Application
from tests.support.metronome import http_at
from tests.support.processes import serve
from tests.support.redis import Redis

DUMPS = Path(__file__).parent / "released"
FULL = pytest.mark.parametrize("store", ["sqlite", "postgres"])
EVERY = pytest.mark.parametrize("store", ["sqlite", "postgres", "redis"])


@pytest.fixture
def url(request, store):
    if store == "redis":
        with Redis() as server:
            for line in (DUMPS / "redis.jsonl").read_text().splitlines():
                command, *words = json.loads(line)
                server.command(command, *(word.encode("latin-1") for word in words))
            yield server.url
        return
    url, dump = request.getfixturevalue(f"{store}_url"), (DUMPS / f"{store}.sql").read_text()
    if store == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(dump)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(dump)
    yield url


@pytest.fixture
def answered(store):
    return json.loads((DUMPS / f"{store}.answers.json").read_text())


def without_additions(today, released):
    """Today's reply, less the members that the release did not have."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {name: without_additions(today.get(name), released[name]) for name in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_additions, today, released))
    return today


@EVERY
def test_keys_in_every_state_are_answered_as_before_and_nothing_runs(once, answered):
    assert once.counters.totals()["keys", "new"] == answered["new keys"]
    application = Application(once)
    assert application.use_keys() == answered["keys"]
    assert application.effects == []
    assert sorted(key.key for key in once.keys.list("unknown")) == ["killed", "o1"]
    [change] = once.org("eu").changes.list("declined")
    assert (change.action, change.who, change.why) == ("key.resolve", "ann", "Paid")


@EVERY
def test_work_that_runs_again_after_the_upgrade_derives_the_same_key(once, answered):
    assert Application(once).refund() == answered["refund"]


def test_new_work_derives_the_keys_that_the_release_would(sqlite_url, tmp_path):
    released = json.loads((DUMPS / "sqlite.answers.json").read_text())["keys"]
    with Onceward(sqlite_url) as once:
        today = Application(once).use_keys()
    # Apart, since a request that has run with no caller does not run again with one.
    with Onceward(f"sqlite:///{tmp_path}/named.db") as once:
        today |= asyncio.run(Application(once).send_to_asgi())
    derived = [name for name in released if name.startswith(("wsgi", "asgi")) or "done" in name]
    assert [today[name] for name in derived] == [released[name] for name in derived]


@FULL
def test_the_server_answers_as_before(url, answered):
    with serve(url) as server, http_at(server.address, answered["token"]) as http:
        for request, status, body in answered["requests"]:
            reply = http.request(**request)
            if status >= 400:
                del body["message"]
            assert (reply.status_code, without_additions(reply.json(), body)) == (status, body)
        revoked = {"Authorization": f"Bearer {answered['revoked token']}"}
        assert http.get("/v1/customers", headers=revoked).status_code == 401


@FULL
def test_its_events_are_added_up_compared_and_voided(once):
    before, first = once.events.usage(sum="gb"), next(iter(once.events.feed()))
    once.sweep()
    assert once.events.usage(sum="gb") == before
    changed = Event(first.transaction_id, first.customer_id, "other", first.timestamp)
    assert once.events.ingest([changed]).conflicts == 1
    once.events.void([first.transaction_id], why="wrong")
    assert [total.sum for total in once.events.usage(sum="gb").matched] == [Decimal("0.2")]


@FULL
def test_the_library_finds_its_records_and_carries_on(url, once):
    assert Application(once).transfer(url) == (True, {"row": 1})
    assert once.resources.find("welcome").data == {"cents": 500}
    assert once.customers.create("Next") == once.customers.list()[-1]

    first = next(iter(once.events.feed()))
    event = {"customer_id": "acme", "event_type": "call", "timestamp": first.timestamp}
    assert once.events.ingest([event | {"transaction_id": id} for id in ("e1", "e4")]).accepted == 1
    unread = [event.transaction_id for event in once.events.feed(consumer="warehouse")]
    assert unread == ["e2", "e3", "e4"]

    repository = once.jobs.repository("people")
    repository.job("greet")(lambda person: {"greeting": f"Welcome, {person['name']}"})
    assert repository.submit("greet", "completed", {"name": "Ada"}).outcome == "replayed"
    assert repository.get("canceled").status == "canceled"
    assert len(once.jobs.discards("completed")) == 1
    with repository.worker():
        assert repository.wait("queued").payload == {"greeting": "Welcome, Grace"}
