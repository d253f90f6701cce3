"""A key says what it was, is found by that, and is heard of when it turns unknown."""

import logging
import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Literal

import pydantic
import pytest
from flask import Flask
from opentelemetry.sdk.trace import TracerProvider

from onceward import (
    Conflict,
    InvalidInput,
    Onceward,
    OutcomeUnknown,
    ResultNotStored,
    current,
)
from onceward._core.instance import internals
from onceward._core.keys.lapses import LapseWatch
from onceward.wsgi import IdempotencyMiddleware
from tests.apps.operations.support import ERROR, begin, finished, running, unknown
from tests.core.functions.children import crash, die
from tests.core.functions.guards import guard
from tests.support.processes import eventually


@pytest.fixture
def post(keys_once):
    app = Flask(__name__)
    app.wsgi_app = IdempotencyMiddleware(
        app.wsgi_app, once=keys_once, caller=lambda request: request.headers["x-user"]
    )
    card = keys_once.step("card")(lambda order: f"card of {order}")
    tax = keys_once.idempotent("tax", key=str)(lambda order: f"tax of {order}")

    @app.post("/orders/<order>/pay")
    def pay(order):
        current().note(order=order, cents=Decimal("9.90"))
        if order == "fatal":
            die()
        return f"{card(order)}, {tax(order)}"

    def post(key, order, user="ann"):
        headers = {"idempotency-key": key, "x-user": user, "x-request-id": f"request-{key}"}
        return app.test_client().post(f"/orders/{order}/pay?secret=1", headers=headers)

    return post


def texts(keys):
    return [key.key for key in keys]


def test_an_unknown_key_says_what_it_was(keys_once, keys_clock, post):
    began = keys_clock.freeze()
    crash(post, "k", "fatal")
    keys_clock.advance(31)
    assert post("k", "fatal").status_code == 409
    key = keys_once.keys.get("k")
    assert (key.operation, key.caller) == ("POST /orders/fatal/pay", "ann")
    assert (key.request_id, key.started_at) == ("request-k", began)
    assert key.notes == {"order": "fatal", "cents": "9.90"}
    assert "lease ran out" in key.cause
    host, _, pid = key.process.rpartition(":")
    assert (host, int(pid) != os.getpid()) == (socket.gethostname(), True)
    for status in (500, 200):
        keys_clock.advance(60)
        keys_once.keys.resolve("k", "paid", why="Checked.", status=status)
    assert (keys_once.keys.get("k").started_at, keys_once.keys.get("k").notes) == (began, key.notes)


def test_notes_outlive_the_attempt_that_made_them(keys_once, keys_clock):
    crash(guard(keys_once, lambda key: (current().note(first=1), die()), on_crash="rerun"), "k")
    keys_clock.advance(31)
    guard(keys_once, lambda key: current().note(second=2), on_crash="rerun")("k")
    assert keys_once.keys.get("k").notes == {"first": "1", "second": "2"}
    with pytest.raises(InvalidInput, match="'card' must be a string"):
        guard(keys_once, lambda key: current().note(card={}))("other")


def test_keys_are_found_by_what_they_record(keys_once, post):
    post("alpha-1", "o1"), post("alpha-2", "o2", "bob"), post("beta", "o10")
    search, listed = keys_once.keys.search, keys_once.keys.list
    assert sorted(texts(search("alpha"))) == ["alpha-1", "alpha-2"]
    assert sorted(texts(search("o1"))) == ["alpha-1", "o1", "o10"]
    assert sorted(texts(search("request-beta"))) == ["beta", "o10"]
    assert sorted(texts(search("bob"))) == ["alpha-2", "o2"]
    assert (
        search("lpha") == search("%") == search("\0") == keys_once.org("b").keys.search("o1") == []
    )
    assert len(listed(operation="POST /orders/*/pay")) == len(listed(operation="tax")) == 3
    assert texts(listed(operation="/orders/o2/pay")) == ["alpha-2"]
    assert listed(operation="/orders/o?/pay") == listed(operation="/orders") == []


def test_pages_give_every_key_once_newest_first_whatever_its_retention(keys_once, keys_clock):
    began = keys_clock.freeze()
    unknown(keys_once, "lost")
    for number in range(30):
        guard(keys_once, lambda key: key, retention=7 * 86_400)(f"old {number}")
    keys_clock.advance(1)
    finished(keys_once, "new")
    finished(keys_once, "broke", ERROR)
    running(keys_once, "busy")
    found, cursor = [], None
    while True:
        page = keys_once.keys.list(limit=7, after=cursor)
        found += texts(page)
        if not (cursor := page.next):
            break
    assert found[:4] == ["lost", "busy", "broke", "new"]
    assert sorted(found[4:]) == sorted(f"old {number}" for number in range(30))
    now = keys_clock.now()
    assert texts(keys_once.keys.list("done", since=now)) == ["new"]
    assert len(keys_once.keys.list("done", until=now)) == 30
    assert texts(keys_once.keys.list(until=began + timedelta(seconds=1))) == ["lost"]
    with pytest.raises(InvalidInput, match="cursor"):
        keys_once.keys.list(after="done.1")


def test_many_keys_are_settled_with_one_reason(keys_once, keys_clock):
    paused = [running(keys_once, f"k{number}") for number in range(45)]
    unknown(keys_once, "other", scope=("function", "refund"))
    chosen = keys_once.keys.list("unknown", operation="charge")
    keys_once.keys.resolve(paused[0].key, "by hand", why="This one was paid.")
    settled = keys_once.keys.release_many(chosen, why="The bank was down.")
    assert (len(settled.changes), settled.skipped) == (44, [("k0", "function:charge")])
    assert texts(keys_once.keys.list()) == ["other", "k0"]
    with pytest.raises(Conflict, match="--force"):
        keys_once.keys.resolve_many(keys_once.keys.list(), "all", why="One of them is done.")
    assert keys_once.keys.count("unknown") == 1
    keys_once.keys.resolve_many(keys_once.keys.list("unknown"), "all", why="Checked.")
    assert begin(keys_once, "other", ("function", "refund")).body == b'"all"'


class Line(pydantic.BaseModel):
    cents: int
    note: str = ""


@dataclass
class Receipt:
    total: Decimal
    lines: list[Line]
    state: Literal["paid", "held"] = "paid"


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ("paid", "must be an object with total, lines"),
        ({"lines": []}, "lacks the field 'total'"),
        ({"total": "a lot", "lines": []}, r"at \$.total"),
        ({"total": 1, "lines": [{"cents": "x"}]}, r"\$.lines\[0\].cents, expected `int`"),
        ({"total": 1, "lines": [], "state": "lost"}, "must be one of"),
    ],
)
def test_a_result_that_no_retry_could_read_is_refused_at_once(sqlite_url, result, problem):
    def charge(key) -> Receipt | None:
        raise KeyboardInterrupt

    with Onceward(sqlite_url) as once, Onceward(sqlite_url) as without_the_code:
        with pytest.raises(KeyboardInterrupt):
            guard(once, charge)("k")
        eventually(lambda: once.keys.count("unknown"))
        with pytest.raises(InvalidInput, match=problem):
            without_the_code.keys.resolve("k", result, why="Checked.")
        without_the_code.keys.resolve("k", {"total": "9.9", "lines": [{"cents": 1}]}, why="Again.")
        assert guard(once, charge)("k") == Receipt(Decimal("9.9"), [Line(cents=1)])


@pytest.mark.parametrize("finder", ["a retry", "the watch"])
def test_the_log_hears_once_of_a_lost_key_and_once_of_its_refusal(
    keys_once, keys_clock, caplog, finder
):
    call = guard(keys_once, lambda key: die())
    crash(call, "k")
    keys_clock.advance(31)
    watch = LapseWatch(internals(keys_once).store)
    for _ in range(3 if finder == "the watch" else 0):
        watch.look(["default"])
    assert len(caplog.records) == (finder == "the watch")
    for _ in range(3):
        with pytest.raises(OutcomeUnknown):
            call("k")
        watch.look(["default"])
    turned, refused = caplog.records
    assert (turned.levelno, refused.levelno) == (logging.WARNING, logging.WARNING)
    assert "'k' of 'charge' in the org default has turned unknown" in turned.message
    assert "'k' in the org default was refused" in refused.message


def test_the_current_span_gets_the_mechanism_and_outcome(keys_once):
    call = guard(keys_once, lambda key: keys_once.step("mail")(lambda: None)())
    tracer, spans = TracerProvider(shutdown_on_exit=False).get_tracer("shop"), []
    for _ in range(2):
        with tracer.start_as_current_span("pay") as span:
            spans.append(span)
            call("k")
    assert [dict(span.attributes) for span in spans] == [
        {"onceward.mechanism": "keys", "onceward.outcome": outcome}
        for outcome in ("new", "replayed")
    ]
    assert [event.attributes["onceward.mechanism"] for event in spans[0].events] == [
        "keys",
        "steps",
    ]
    assert keys_once.keys.get("k").request_id == f"{spans[0].context.trace_id:032x}"


def test_erasing_a_caller_removes_their_content_and_runs_nothing_again(keys_once, keys_clock, post):
    post("paid", "o1"), post("theirs", "o2", "bob")
    for key in ("lost", "settled"):
        crash(post, key, "fatal")
    keys_clock.advance(31)
    keys_once.keys.resolve("settled", "Ann's card", why="Checked.")
    running(keys_once, "busy", scope=("caller", "ann"))
    erased = keys_once.keys.erase(caller="ann", why="She asked.", who="support")
    assert (erased.erased, erased.running) == (4, 1)
    left = repr([keys_once.keys.get(key) for key in ("paid", "lost", "settled")])
    left += repr(keys_once.changes.list())
    assert not any(text in left for text in ("o1", "fatal", "Ann's card", "9.90"))
    assert post("paid", "o1").json["code"] == ResultNotStored.code
    assert post("lost", "fatal").json["code"] == OutcomeUnknown.code
    assert keys_once.keys.get("o1").outcome.body is None
    assert post("theirs", "o2", "bob").text == "card of o2, tax of o2"
    [change] = keys_once.changes.list("ann")
    assert (change.action, change.who, change.why) == ("key.erase", "support", "She asked.")
    assert keys_once.keys.erase(key="theirs", why="He asked.").erased == 1
