"""A marker goes in through every mechanism, and is then looked for in the raw store."""

import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import flask
import httpx
import psycopg
import pytest
import sqlalchemy
from sqlalchemy.orm import Session

from onceward import Onceward, WrongEncryptionKey, current
from onceward._base.waiting import run_blocking
from onceward._core.admin.status import KEPT_FOR_GOOD
from onceward._core.events.model import Stall
from onceward._core.events.stalls import note_stall
from onceward._core.instance import internals
from onceward._core.keys.outcome import Outcome
from onceward.flask import idempotent
from onceward.jobs import Reject
from onceward.wsgi import IdempotencyMiddleware
from tests.apps.operations.support import running
from tests.support.dumps import dump, files, tables
from tests.support.metronome import ALERT, BALANCE, JAN, http_at
from tests.support.processes import TOKEN, serve

KEY, NEXT_KEY = "k" * 32, "n" * 32
OF_KEYS = {"result", "note", "step", "reply", "held", "entered"}
OF_EVENTS = {"event", "total", "conflict", "letter", "stall"}
OF_JOBS = {"payload", "output", "reason", "jobstep", "jobnote"}
ERASABLE = {*OF_KEYS, *OF_EVENTS, *OF_JOBS, "atomic", "route", "routenote"}
EVERY = {*ERASABLE, "customer", "resource", "contract", "edit", "commit", "alert"}


def mark(name):
    return f"MARKER_{name}_"


def marks_in(stored):
    return {name.decode() for name in re.findall(rb"MARKER_([a-z]+)_", stored)}


def write_keys(once):
    @once.step("bank")
    def bank() -> str:
        return mark("step")

    @once.idempotent("charge", key=lambda: "function")
    def charge() -> str:
        current().note(card=mark("note"))
        bank()
        return mark("result")

    def application(environ, start_response):
        start_response("201 Created", [("x-card", mark("reply"))])
        return [mark("reply").encode()]

    charge()
    guarded = IdempotencyMiddleware(application, once=once, caller=lambda request: "ada")
    with httpx.Client(transport=httpx.WSGITransport(guarded), base_url="http://shop") as client:
        assert client.post("/pay", headers={"Idempotency-Key": "request"}).status_code == 201
    for key in ("held", "entered"):
        attempt = running(once, key)
        run_blocking(attempt.amend(reply=Outcome(201, [], mark("held").encode())))
        attempt.abandon()
    once.close()  # It sends what is owed, so both keys are now unknown.
    once.keys.resolve("entered", mark("entered"), why="Checked with the bank.")


def write_atomically(url, once):
    plain = sqlite3.connect(once.location) if url.startswith("sqlite") else psycopg.connect(url)
    with closing(plain) as connection:
        with once.atomic(connection, "transfer", key="atomic") as attempt:
            attempt.result = mark("atomic")
        connection.commit()


def post_to_a_route(url, once):
    """The reply of a route whose key is in the application's own transaction."""
    url = url.replace("postgresql:", "postgresql+psycopg:")
    app = flask.Flask("shop")
    with Session(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)) as session:

        @app.post("/pay")
        @idempotent(once, transaction=lambda: session, caller=lambda request: "ada")
        def pay():
            current().note(card=mark("routenote"))
            return mark("route")

        return app.test_client().post("/pay", headers={"Idempotency-Key": "route"}, buffered=True)


def event_with(name):
    event = {"transaction_id": "e1", "customer_id": "ada", "event_type": mark("total")}
    return event | {"timestamp": datetime.now(UTC).isoformat(), "properties": {"card": mark(name)}}


def write_the_rest(url, once, keys):
    write_atomically(url, once)
    first, retry = post_to_a_route(url, once), post_to_a_route(url, once)
    assert (first.text, retry.headers["Idempotent-Replayed"]) == (retry.text, "true")
    for name in ("event", "conflict"):
        once.events.ingest([event_with(name)])
    stall = Stall(datetime.now(UTC), "e1", mark("stall"))
    run_blocking(internals(once).store.write(lambda tx: note_stall(tx, "default", "c", "0", stall)))
    once.resources.create("coupon", {"code": mark("resource")})

    repository = once.jobs.repository("shop")

    @repository.job("pay", every_state=True)
    def pay(payload):
        current().note(card=mark("jobnote"))
        once.step("bank")(lambda: mark("jobstep"))()
        return {"receipt": mark("output")}

    @repository.job("refuse")
    def refuse(payload):
        raise Reject(mark("reason"))

    requests = [("pay", "a", {"card": mark("payload")}), ("pay", "a", {mark("payload"): 1})]
    repository.submit_many([*requests, ("refuse", "b", {})])
    with repository.worker():
        assert [repository.wait(id).status for id in "ab"] == ["completed", "rejected"]

    environment = {"ONCEWARD_ENCRYPTION_KEYS": ",".join(keys)}
    with serve(url, env=environment) as server, http_at(server.address, TOKEN) as http:

        def post(path, body):
            reply = http.post(path, json=body, headers={"Idempotency-Key": path})
            return reply.raise_for_status().json()

        customer = {"name": mark("customer"), "ingest_aliases": ["ada"]}
        owner = {"customer_id": post("/v1/customers", customer)["data"]["id"]}
        contract = post(
            "/v1/contracts/create", owner | {"starting_at": JAN, "name": mark("contract")}
        )["data"]["id"]
        credits = [BALANCE | {"name": mark("edit")}]
        post("/v2/contracts/edit", owner | {"contract_id": contract, "add_credits": credits})
        commit = BALANCE | {"type": "PREPAID", "name": mark("commit")}
        post("/v1/contracts/customerCommits/create", owner | commit)
        post("/v1/alerts/create", ALERT | owner | {"name": mark("alert")})
        post("/v1/track", {"event": mark("letter"), "context": {"groupId": "ada"}})
        assert post("/v1/events/search", {"transactionIds": ["e1"]})
    once.sweep()
    once.events.usage()


def what_is_read(once):
    customer = once.customers.search("marker")[0]
    keys = "function", "request", "held", "entered", "atomic", "route", "a"
    return repr(
        [
            *map(once.keys.get, keys),
            once.events.consumers(),
            *(once.events.read(), once.events.usage(), once.events.conflicts()),
            *(once.events.dead_letters(), once.jobs.repository("shop").responses()),
            *(
                customer,
                once.resources.list("coupon"),
                once.resources.list("alert", parent=customer.id),
            ),
        ]
    )


def test_an_encrypted_store_shows_no_marker(url):
    with Onceward(url, encryption_keys=[KEY]) as once:
        write_keys(once)
        write_the_rest(url, once, [KEY])
        assert marks_in(what_is_read(once).encode()) >= ERASABLE | {"customer"}
        assert marks_in(dump(url)) == set()
        if url.startswith("sqlite"):
            assert marks_in(files(url)) == set()


def test_an_encrypted_redis_writes_no_marker_to_its_disk(redis, redis_url):
    def on_disk():
        return b"".join(file.read_bytes() for file in Path(redis.folder).rglob("*.aof"))

    before = len(on_disk())
    with Onceward(redis_url, encryption_keys=[KEY]) as once:
        write_keys(once)
    assert b"function" in on_disk()[before:]
    assert marks_in(dump(redis_url) + on_disk()[before:]) == set()


def test_rekeying_encrypts_all_that_an_existing_store_holds(url):
    with Onceward(url) as once:
        write_keys(once)
        write_the_rest(url, once, [])
        before = what_is_read(once)
    assert marks_in(dump(url)) == EVERY
    for keys in ([KEY], [NEXT_KEY, KEY]):
        with Onceward(url, encryption_keys=keys) as once:
            once.rekey()
            assert not any(once.rekey().values())
    assert marks_in(dump(url)) == set()
    with Onceward(url, encryption_keys=[NEXT_KEY]) as once:
        assert what_is_read(once) == before


WRITES = {
    "atomic": write_atomically,
    "events": lambda url, once: once.events.ingest([event_with("event")]),
    "job": lambda url, once: once.jobs.repository("shop").submit("pay", "a", {}),
    "customer": lambda url, once: once.customers.create("Ada"),
}


@pytest.mark.parametrize("first", WRITES)
def test_after_any_encrypted_write_a_process_without_the_key_does_nothing(url, first):
    with Onceward(url, encryption_keys=[KEY]) as once:
        WRITES[first](url, once)
    before = dump(url)
    for keys in ([], [NEXT_KEY]):
        with Onceward(url, encryption_keys=keys) as once:
            for write in WRITES.values():
                with pytest.raises(WrongEncryptionKey):
                    write(url, once)
            assert post_to_a_route(url, once).json["code"] == WrongEncryptionKey.code
    assert dump(url) == before


def erase_keys(once, *texts):
    once.keys.erase(caller="ada", why="Asked.")
    for text in ("function", "held", "entered", *texts):
        once.keys.erase(key=text, why="Asked.")


def test_erasure_leaves_no_marker_in_a_plain_store(url, once):
    write_keys(once)
    write_the_rest(url, once, [])
    erase_keys(once, "atomic")
    once.events.erase(customer="ada", why="Asked.")
    for id in "ab":
        once.jobs.repository("shop").erase(id, why="Asked.")
    assert marks_in(dump(url)) == EVERY - ERASABLE
    if url.startswith("sqlite"):
        once.close()
        assert marks_in(files(url)) == EVERY - ERASABLE


def test_retention_leaves_no_marker_of_a_job(url, once, clock):
    write_the_rest(url, once, [])
    once.jobs.repository("shop").retain(60, why="Policy.")
    clock.advance(61)
    once.sweep()
    assert not marks_in(dump(url)) & OF_JOBS


def test_erasure_leaves_no_marker_in_a_plain_redis(redis_url):
    with Onceward(redis_url) as once:
        write_keys(once)
        assert marks_in(dump(redis_url)) == OF_KEYS
        erase_keys(once)
        assert once.status().rows_kept == {"changes": len(once.changes.list())}
    assert marks_in(dump(redis_url)) == set()


def test_the_manual_says_what_removes_every_tables_rows(url, once):
    page = (Path(__file__).parents[3] / "docs/security.md").read_text()
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", page.partition("## What is kept")[2], re.M)
    removers = {name: text for names, text in rows for name in re.findall(r"`(\w+)`", names)}
    once.tokens.create()
    assert set(tables(url)) - set(removers) == set()
    assert {name for name in removers if removers[name].startswith("Nothing")} == {*KEPT_FOR_GOOD}
    kept = once.status().rows_kept
    assert (set(kept), kept["tokens"], kept["jobs"]) == ({*KEPT_FOR_GOOD}, 1, 0)
    assert once.org("acme").status().rows_kept is None


@pytest.mark.parametrize("count", [3, 12_000])
def test_status_shows_how_many_jobs_are_kept(once, count):
    for start in range(0, count, 6000):
        ids = range(start, min(start + 6000, count))
        once.jobs.repository("shop").submit_many([("t", f"r{n}", {}) for n in ids])
    assert min(count, 10_000) <= once.status().rows_kept["jobs"] <= count
