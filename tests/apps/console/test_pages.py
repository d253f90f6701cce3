"""The console over HTTP: who may see and change what."""

import re

import pytest

from onceward import Onceward
from onceward._apps.console.rendering import url as at
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys.outcome import Outcome
from tests.apps.console.support import (
    event,
    headings,
    hidden_fields,
    keep,
    tiles,
    visitor,
)
from tests.apps.operations.support import ERROR, HOSTILE, begin, finished, running, unknown
from tests.support.processes import TOKEN

USAGE = ["/usage", *(f"/usage/{part}" for part in ("customers", "unmatched", "conflicts"))]
PAGES = ["", "/keys", *USAGE, "/letters", "/jobs", "/jobs/discards", "/changes", "/search"]


def test_every_page_needs_a_token_that_still_works(once):
    token, secret = once.tokens.create()
    stranger, former = visitor(once, None), visitor(once, secret)
    once.tokens.revoke(token.id)
    assert stranger.post(at("/sign-in"), data={"token": "wrong"}).status_code == 401
    for client in (stranger, former):
        for path in [*PAGES, "/key/release", "/nowhere"]:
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


def test_one_search_finds_every_kind_of_record_and_only_to_its_org(once):
    acme, text = once.org("acme"), "one-id"
    finished(acme, text, ERROR)
    acme.customers.create(HOSTILE, ingest_aliases=[text])
    acme.resources.create("contract", {HOSTILE: HOSTILE}, uniqueness_key=text)
    acme.events.ingest([event(text, HOSTILE, type=HOSTILE)])
    acme.events.ingest([event(text, HOSTILE)])
    keep(acme, (text, "vendor", HOSTILE, HOSTILE))
    repository = acme.jobs.repository("synth")
    repository.job("enrich")(lambda payload: payload)
    repository.submit_many([("enrich", text, {"a": HOSTILE}), ("enrich", text, {"a": 2})])

    ours, theirs = visitor(once, acme.tokens.create()[1]), visitor(once)
    assert headings(ours.get(at("/search", q=f" {text}\n")))[:-1] == [
        *("Idempotency keys", "Usage events", "Customers", "Dead letters", "Jobs"),
        *("Discarded job requests", "Resource"),
    ]
    assert list(tiles(ours).values()) == ["0", "1", "0", "1", "1", "1", "1", "0"]
    for path in PAGES:
        page = ours.get(at(path, q=text))
        assert page.status_code == 200
        assert not re.search("<script|[\x00\x1b\u202e]", page.text)
        assert text not in theirs.get(at(path)).text
    assert "Nothing was found" in theirs.get(at("/search", q=text)).text
    assert theirs.get(at("/key/release", key=text)).status_code == 404
    assert "Usage of no customer" in headings(ours.get(at("/search", q=HOSTILE[:20])))
    for odd in (HOSTILE[::-1], "x" * 5000):
        assert "Nothing was found" in ours.get(at("/search", q=odd)).text


def test_a_change_needs_this_sessions_form(keys_once):
    unknown(keys_once, HOSTILE + "\r\n")
    client, target = visitor(keys_once), at("/key/release", key=HOSTILE + "\r\n")
    form = hidden_fields(client.get(target)) | {"why": "It never left.", "who": "on call"}
    assert client.post(target, data=form | {"csrf": "é"}).status_code == 403
    assert client.post(target, data=form | {"csrf": ""}).status_code == 403
    assert (
        client.post(target, data=form, headers={"sec-fetch-site": "same-site"}).status_code == 403
    )
    assert client.post(target, data=form | {"why": "x" * 1_100_000}).status_code == 413
    assert keys_once.keys.count("unknown") == 1

    assert "Released." in client.post(target, data=form).text
    assert keys_once.keys.count("unknown") == 0
    assert keys_once.changes.list()[0].who == "on call (token ONCEWARD_TOKEN)"
    assert client.get(at()).status_code == 200


def test_a_refused_form_keeps_what_was_typed(once):
    paused = unknown(once, "k")
    client, target = visitor(once), at("/key/resolve", key="k")
    form = hidden_fields(client.get(target)) | {"why": "Seen at the bank.", "result": "{oops"}
    refused = client.post(target, data=form)
    assert refused.status_code == 400
    assert all(words in refused.text for words in ("not valid JSON", "{oops", form["why"]))

    run_blocking(paused.finish(ERROR))
    assert "has changed" in client.post(target, data=form | {"result": "1"}).text
    assert begin(once, "k") == ERROR


def test_a_running_key_needs_the_box_ticked(once):
    running(once, "k")
    client, target = visitor(once), at("/key/release", key="k")
    form = hidden_fields(client.get(target)) | {"why": "It hangs."}
    assert client.post(target, data=form).status_code == 409
    assert client.post(target, data=form | {"force": "on"}).status_code == 200
    assert once.keys.find("k") == []


def test_the_chart_adds_up_outcomes(once):
    for outcome, times in {"new": 1000, "duplicate": 20, "in_progress": 1, "conflict": 3}.items():
        internals(once).meter.count("default", "keys", outcome, times)
    internals(once).meter.count("default", "jobs", "replayed", 4)
    internals(once).meter.count("default", "jobs", "completed", 50)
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
        page = visitor(once).get(at("/key", key="k"))
    assert page.status_code == 200
    assert page.text.count("<h1>") == 1
    assert len(page.text) < 30_000


@pytest.mark.parametrize("amount", [0, -5, "0.0004", 1, "9e40", 10**15 + 1])
def test_any_sum_can_be_charted(sqlite_url, amount):
    with Onceward(sqlite_url) as once:
        once.events.ingest([event("e", cents=amount)])
        page = visitor(once).get(at("/usage", sum="cents"))
    heights = [float(h) for h in re.findall(r'series-total.*?height="(.*?)"', page.text)]
    assert len(heights) == (float(amount) > 0)
    assert all(20 < height <= 100 for height in heights)


@pytest.mark.parametrize("query", [{"until": "soon"}, {"until": "0001-01-01"}, {"period": "x"}])
def test_a_query_that_makes_no_sense_is_explained(once, query):
    page = visitor(once).get(at("/usage", **query))
    assert (page.status_code, *query) == (400, re.search(r'role="alert">(\w+)', page.text)[1])
