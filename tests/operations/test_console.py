"""The console over HTTP: who may see and change what."""

import re
from datetime import UTC, datetime

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from onceward import Onceward
from onceward.console.rendering import url as at
from onceward.events.dead_letters import DeadLetter, keep_letters
from onceward.keys.outcome import Outcome
from onceward.server.operator_routes import operator_routes
from onceward.server.settings import Settings
from onceward.waiting import run_blocking
from tests.operations.support import ERROR, HOSTILE, begin, finished, running, unknown
from tests.support.processes import TOKEN

PAGES = ["", "/keys", "/usage", "/jobs", "/changes", "/search"]


def visitor(once, token=TOKEN):
    client = TestClient(Starlette(routes=operator_routes(once, Settings(url="", token=TOKEN))))
    if token:
        assert client.post(at("/sign-in"), data={"token": token}).url.path == at()
    return client


def hidden_fields(page):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))


def test_every_page_needs_a_token_that_still_works(once):
    token, secret = once.tokens.create()
    stranger, former = visitor(once, None), visitor(once, secret)
    once.tokens.revoke(token.id)
    assert stranger.post(at("/sign-in"), data={"token": "wrong"}).status_code == 401
    for client in (stranger, former):
        for path in [*PAGES, "/keys/release", "/nowhere"]:
            assert client.get(at(path)).url.path == at("/sign-in")
    assert stranger.get("/metrics").status_code == 401
    assert (
        stranger.get("/metrics", headers={"authorization": f"Bearer {secret}"}).status_code == 401
    )


@pytest.mark.parametrize("next", ["//localhost/elsewhere", "/../healthz", "@localhost", "/keys"])
def test_signing_in_leads_only_into_the_console(once, next):
    reply = visitor(once, None).post(
        at("/sign-in", next=next), data={"token": TOKEN}, follow_redirects=False
    )
    assert reply.headers["location"] in (at(), at("/keys"), at("//localhost/elsewhere"))
    assert "HttpOnly" in reply.headers["set-cookie"]


def test_one_search_tells_every_story_and_only_to_its_org(once):
    acme, text = once.org("acme"), "one-id"
    finished(acme, text, ERROR)
    acme.customers.create(HOSTILE, ingest_aliases=[text])
    acme.resources.create("contract", {HOSTILE: HOSTILE}, uniqueness_key=text)
    event = {"event_type": HOSTILE, "timestamp": datetime.now(UTC).isoformat()}
    acme.events.ingest([{"transaction_id": text, "customer_id": HOSTILE, **event}])
    repository = acme.jobs.repository("synth")
    repository.job("enrich")(lambda payload: payload)
    repository.submit_many([("enrich", text, {"a": HOSTILE}), ("enrich", text, {"a": 2})])

    ours, theirs = visitor(once, acme.tokens.create()[1]), visitor(once)
    story = ours.get(at("/search", q=f" {text}\n")).text
    assert re.findall("<h2>(.*?)</h2>", story) == [
        *("Idempotency key", "Usage event", "Job", "Discarded job requests"),
        *("Customer", "Resource"),
    ]
    assert re.findall(r"<b>(\d+)</b> <span>", ours.get(at()).text) == ["0", "1", "1", "1", "0"]
    for path in PAGES:
        page = ours.get(at(path, q=text))
        assert page.status_code == 200
        assert not re.search("<script|[\x00\x1b\u202e]", page.text)
        assert text not in theirs.get(at(path)).text
    assert "Nothing in this org" in theirs.get(at("/search", q=text)).text
    assert theirs.get(at("/keys/release", key=text)).status_code == 404
    for odd in (HOSTILE, "x" * 5000):
        assert "Nothing in this org" in ours.get(at("/search", q=odd)).text


def test_a_change_needs_this_sessions_form(keys_once):
    unknown(keys_once, HOSTILE + "\r\n")
    client, target = visitor(keys_once), at("/keys/release", key=HOSTILE + "\r\n")
    form = hidden_fields(client.get(target)) | {"why": "It never left.", "who": "on call"}
    assert client.post(target, data=form | {"csrf": "é"}).status_code == 403
    assert client.post(target, data=form | {"csrf": ""}).status_code == 403
    assert (
        client.post(target, data=form, headers={"sec-fetch-site": "same-site"}).status_code == 403
    )
    assert client.post(target, data=form | {"why": "x" * 600_000}).status_code == 413
    assert keys_once.keys.count("unknown") == 1

    assert "Released." in client.post(target, data=form).text
    assert keys_once.keys.count("unknown") == 0
    assert keys_once.changes.list()[0].who == "on call (token ONCEWARD_TOKEN)"
    assert client.get(at()).status_code == 200


def test_a_refused_form_keeps_what_was_typed(once):
    paused = unknown(once, "k")
    client, target = visitor(once), at("/keys/resolve", key="k")
    form = hidden_fields(client.get(target)) | {"why": "Seen at the bank.", "result": "{oops"}
    refused = client.post(target, data=form)
    assert refused.status_code == 400
    assert all(words in refused.text for words in ("not valid JSON", "{oops", form["why"]))

    run_blocking(paused.finish(ERROR))
    assert "has changed" in client.post(target, data=form | {"result": "1"}).text
    assert begin(once, "k") == ERROR


def test_a_running_key_needs_the_box_ticked(once):
    running(once, "k")
    client, target = visitor(once), at("/keys/release", key="k")
    form = hidden_fields(client.get(target)) | {"why": "It hangs."}
    assert client.post(target, data=form).status_code == 409
    assert client.post(target, data=form | {"force": "on"}).status_code == 200
    assert once.keys.find("k") == []


def test_the_chart_adds_up_outcomes(once):
    for outcome, times in {"new": 1000, "duplicate": 20, "in_progress": 1, "conflict": 3}.items():
        once.internals.meter.count("default", "keys", outcome, times)
    once.internals.meter.count("default", "jobs", "replayed", 4)
    once.internals.meter.count("default", "jobs", "completed", 50)
    once.close()
    client = visitor(once)

    def legend(**query):
        return re.findall(r'<li class="series-\w+"><b>(.*?)</b>', client.get(at(**query)).text)

    assert legend() == legend(period="hour") == legend(period="month") == ["1,000", "21", "4", "3"]
    assert legend(mechanism="jobs") == ["0", "0", "4", "0"]
    assert client.get(at(period="year")).status_code == 400


@pytest.mark.parametrize(
    "body",
    [None, b"", b"<h1>\xff\x1b", b"[" * 10_000, b"x" * 1_000_000],
    ids=lambda body: f"{body!r:.12}",
)
def test_any_stored_body_can_be_shown(sqlite_url, body):
    with Onceward(sqlite_url) as once:
        finished(once, "k", Outcome(200, [], body))
        page = visitor(once).get(at("/search", q="k"))
    assert page.status_code == 200
    assert page.text.count("<h1>") == 1
    assert len(page.text) < 30_000


def test_dead_letters_are_listed_and_found(once):
    letter = DeadLetter("m-1", "segment", HOSTILE, '{"event": "<script>"}')
    run_blocking(once.store.write(lambda tx: keep_letters(tx, [("default", letter)])))
    client = visitor(once)
    for page in (client.get(at("/usage")), client.get(at("/search", q="m-1"))):
        assert "&lt;script&gt;alert(1)" in page.text
        assert "<script>" not in page.text
    assert once.status().attention.dead_letters == 1
