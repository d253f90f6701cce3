"""Voiding and erasing events."""

import io
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import timedelta

import pytest

from onceward import InvalidInput, NotFound, Onceward
from onceward._base.times import from_ms
from onceward._base.waiting import run_blocking
from onceward._core.events.batch import Batch
from onceward._core.events.dead_letters import keep_letters
from onceward._core.events.selection import Selection
from onceward._core.events.window import ingest
from onceward._core.instance import internals
from onceward._integrations.files.exporting import Export
from onceward._store.tables.totals import WHOLE_ORG
from onceward.events import DeadLetter, EventErasure, IngestResult, VoidResult
from tests.integrations.usage.events import event, ids


def sums(once, **question):
    usage = once.events.usage(sum="n", by=["customer"], **question)
    return {total.customer_id: total.sum for total in usage.matched + usage.unmatched}


def exported(once):
    Export(once, Selection()).write(file := io.BytesIO(), "jsonl", lambda: None)
    return file.getvalue().splitlines()


def test_a_voided_event_leaves_totals_exports_and_the_feed_but_keeps_its_id(once):
    once.events.ingest([event("a", n=1), event("b", n=2), event("c", n=4)])

    assert once.events.void(["b"], why="sent by a test", who="ann") == VoidResult(1, 0, {})

    assert (sums(once), ids(once.events.feed()), len(exported(once))) == (
        {"acme": 5},
        ["a", "c"],
        2,
    )
    assert once.events.ingest([event("b", n=2)]) == IngestResult(0, 1)
    assert [bool(found.voided_at) for found in once.events.search(["a", "b"])] == [False, True]
    assert once.events.void(["b"], why="again") == VoidResult(0, 1, {})
    [change] = once.changes.list("b")
    assert (change.action, change.who, change.why) == ("event.void", "ann", "sent by a test")


def test_voiding_says_who_has_read_the_events_already(once):
    once.events.ingest([event(id) for id in "abc"])
    once.events.save_cursor("forward:vendor", "2")
    once.events.save_cursor("late", "0")
    assert once.events.void(["b", "c"], why="wrong").already_read == {"forward:vendor": ["b"]}
    details = [once.changes.list(id)[0].details for id in "bc"]
    assert details == [{"already_read_by": "forward:vendor"}, {}]


def test_an_unknown_id_or_no_reason_voids_nothing(once):
    once.events.ingest([event("a")])
    with pytest.raises(NotFound, match="'typo'"):
        once.events.void(["a", "typo"], why="wrong")
    with pytest.raises(NotFound):
        once.org("other").events.void(["a"], why="wrong")
    with pytest.raises(InvalidInput, match="why"):
        once.events.void(["a"], why=" ")
    with pytest.raises(InvalidInput, match="list"):
        once.events.void("a", why="wrong")
    assert ids(once.events.feed()) == ["a"]


def test_an_event_can_be_voided_after_its_id_is_forgotten(once, clock):
    once.events.ingest([event("a", n=1), event("b", n=2)])
    clock.advance(timedelta(days=40))
    once.sweep()
    assert once.events.void(["a"], why="found late").voided == 1
    assert sums(once) == {"acme": 2}


def test_a_consumer_passes_a_long_voided_stretch_and_a_voided_end(once):
    once.events.ingest(event(n) for n in range(3000))
    once.events.void([str(n) for n in range(3000) if n != 2500], why="wrong")
    assert ids(once.events.feed(consumer="billing", page_size=1)) == ["2500"]
    assert once.events.consumers()[0].behind == 0


def test_racing_voids_subtract_an_event_once(url, once):
    def void(_):
        with Onceward(url) as own:
            return sum(own.events.void([str(n)], why="wrong").voided for n in range(20))

    once.events.ingest(event(n, n=1) for n in range(25))
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(void, range(4))) == 20
    assert sums(once) == {"acme": 5}


def test_totals_as_of_a_time_wait_for_a_write_that_began_before_it(url, once):
    def ingest_slowly(tx):
        ingest(tx, [("default", Batch.from_values([event("b", n=2)]))])
        began.set_result(from_ms(tx.now))
        wait([asked.result(60)], timeout=0.3)  # Only a wrong answer comes before the commit.

    once.events.ingest([event("a", n=1)])
    began, asked = Future(), Future()
    with Onceward(url) as other, ThreadPoolExecutor(2) as pool:
        pool.submit(run_blocking, internals(other).store.write(ingest_slowly))
        asked.set_result(pool.submit(sums, once, as_of=began.result(60)))
        assert asked.result().result() == {"acme": 3}


def test_as_of_may_be_a_moment_ahead_of_the_store_but_no_more(once, clock):
    as_of = clock.now() + timedelta(milliseconds=200)
    assert sums(once, as_of=as_of) == {}
    once.events.ingest([event("a", n=1)])
    assert sums(once, as_of=as_of) == {}
    with pytest.raises(InvalidInput, match="as_of is after the store's time"):
        sums(once, as_of=clock.now() + timedelta(hours=1))


def test_an_alias_change_is_on_record(once):
    acme = once.customers.create("Acme", ingest_aliases=["old", "kept"]).id
    for _ in range(2):
        once.customers.set_ingest_aliases(acme, ["kept", "new"], why="renamed", who="ann")
    [change] = once.changes.list(acme)
    assert (change.why, change.details) == ("renamed", {"added": "new", "removed": "old"})


def test_erasure_removes_content_and_keeps_identity(once):
    def stored(tx):
        totals = tx.events.totals
        rows = totals.rows("default", None, 0, 10**6) + totals.rows(
            "default", [WHOLE_ORG], 0, 10**6
        )
        return repr([tx.events.read("default", 0, 100), rows])

    ann = once.customers.create("Ann", ingest_aliases=["secret"]).id
    theirs = [event("a", "secret", "secret", secret=7), event("b", ann, note="secret")]
    once.events.ingest([*theirs, event("c", n=1), event("c", "secret"), event("c", n=2)])
    once.events.void(["b"], why="wrong")
    once.sweep()
    once.events.ingest([event("d", "secret")])
    letters = [
        DeadLetter("1", "segment", "Too old.", '{"traits": "secret"}', customer_id="secret"),
        DeadLetter("2", "segment", "NaN.", '{"context": {"groupId": "secret"}, "n": NaN}'),
        DeadLetter("3", "forward:vendor", "Refused.", f'{{"customer_id": "{ann}"}}'),
        DeadLetter("4", "segment", "Not an object.", "5"),
    ]
    run_blocking(
        internals(once).store.write(lambda tx: keep_letters(tx, [("default", x) for x in letters]))
    )

    assert once.events.erase(customer=ann, why="she asked") == EventErasure(3, 1, 3)

    assert once.events.ingest(theirs) == IngestResult(0, 2)
    assert "secret" not in run_blocking(internals(once).store.read(stored)) + repr(
        once.events.conflicts()
    )
    assert [letter.id for letter in once.events.dead_letters()] == ["4"]
    assert (sums(once), ids(once.events.feed("1")), len(exported(once))) == ({"acme": 1}, ["c"], 1)
    assert once.events.search(["a"]) == []
    assert once.changes.list(ann)[0].why == "she asked"
    assert once.events.erase(customer=ann, why="again") == EventErasure(0, 0, 0)


def test_totals_stay_right_under_live_traffic_and_erasures(url, once):
    def repeat(work):
        with Onceward(url) as own:
            while not sent.is_set():
                work(own)

    def check(own):
        found = sums(own)
        assert found.get("even") == found.get("odd")

    sent = threading.Event()
    works = [check, lambda own: own.sweep(), lambda own: own.events.erase(customer="ann", why="x")]
    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(repeat, work) for work in works]
        try:
            for turn in range(150):
                once.events.ingest([event(f"{turn}{x}", x, n=1) for x in ("even", "odd", "ann")])
        finally:
            sent.set()
        for each in running:
            each.result()
    left = sum(one.customer_id == "ann" for one in once.events.feed())
    assert sums(once) == {"even": 150, "odd": 150} | ({"ann": left} if left else {})
    assert sum(period.count for period in once.events.timeline()) == 300 + left
