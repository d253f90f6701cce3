"""Deduplication and the 34-day window."""

import asyncio
import itertools
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from onceward import InvalidInput, Onceward
from onceward._core.events.batch import Batch
from onceward._core.events.window import INGEST
from onceward._core.instance import internals
from onceward._store.contract import Mode
from onceward.events import IngestResult
from tests.support.processes import python

START = datetime(2027, 1, 1, tzinfo=UTC)
WINDOW, DAY, MS = timedelta(days=34), timedelta(days=1), timedelta(milliseconds=1)
NEW, DUPLICATE = IngestResult(1, 0), IngestResult(0, 1)


@pytest.fixture(autouse=True)
def frozen(clock):
    clock.freeze(START)


def event(id, at=START, **properties):
    return {
        "transaction_id": id,
        "customer_id": "acme",
        "event_type": "call",
        "timestamp": at,
        "properties": properties,
    }


def feed(once):
    return [event.transaction_id for event in once.events.read(limit=10_000)]


def test_a_resent_batch_adds_only_what_is_new(once):
    assert once.events.ingest([event("t1"), event("t2")]) == IngestResult(2, 0)
    assert once.events.ingest([event("t1"), event("t2"), event("t3")]) == IngestResult(1, 2)
    assert feed(once) == ["t1", "t2", "t3"]


def test_ids_are_judged_the_same_after_a_long_run_of_new_ones(once, clock):
    def after_new_ids(*batch):
        for _ in range(8):
            assert once.events.ingest([event(f"new{next(numbers)}", batch[0]["timestamp"])]) == NEW
        return once.events.ingest(batch)

    numbers = itertools.count()
    assert after_new_ids(event("t1"), event("ahead", START + DAY)) == IngestResult(2, 0)
    assert after_new_ids(event("t2"), event("t1"), event("t3")) == IngestResult(2, 1)
    clock.advance(WINDOW + MS)
    later = START + WINDOW
    assert after_new_ids(event("t1", later), event("ahead", later)) == IngestResult(1, 1)
    assert [id for id in feed(once) if "new" not in id] == ["t1", "ahead", "t2", "t3", "t1"]


def test_the_first_copy_wins(once):
    batch = [event("t1", quantity=1), event("t2"), event("t1", quantity=9)]
    assert once.events.ingest(batch) == IngestResult(2, 1, conflicts=1)
    once.events.ingest([event("t1", quantity=5)])
    assert feed(once) == ["t1", "t2"]
    assert once.events.search(["t1", "missing"])[0].properties == {"quantity": 1}


def test_ids_are_exact_and_belong_to_an_org(once):
    ids = ["a", "A", "a ", "a\0", "a\0b", "é", "e\u0301", "😀", "שלום", "x" * 128]
    assert once.events.ingest(map(event, ids)).accepted == len(ids)
    assert [found.transaction_id for found in once.events.search(ids)] == ids
    assert once.org("other").events.search(ids) == []
    assert once.org("other").events.ingest([event("a")]) == NEW


def test_properties_keep_their_exact_values(once):
    properties = {
        "nul\0": "a\0b",
        "big": 2**53 + 1,
        "huge": 10**40,
        "price": Decimal("0.10000000000000000001"),
        "nested": [{"ok": True, "none": None}],
    }
    once.events.ingest([event("t", **properties)])
    assert once.events.read()[0].properties == properties


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"transaction_id": ""}, "$[1].transaction_id"),
        ({"transaction_id": "x" * 129}, "$[1].transaction_id"),
        ({"customer_id": 7}, "$[1].customer_id"),
        ({"timestamp": "yesterday"}, "$[1].timestamp"),
        ({"timestamp": "2027-01-01T00:00:00"}, "$[1].timestamp"),
        ({"timestamp": "0001-01-01T00:00:00+14:00"}, "$[1].timestamp"),
        ({"timestamp": START - WINDOW - MS}, "$[1].timestamp"),
        ({"timestamp": START + DAY + MS}, "$[1].timestamp"),
        ({"properties": [1]}, "$[1].properties"),
        ({"properties": {"n": Decimal("1e999999999")}}, "$[1].properties"),
        ({"properties": {"n": float("nan")}}, "NaN"),
    ],
)
def test_a_bad_event_is_named_and_uses_up_no_id(once, change, place):
    with pytest.raises(InvalidInput) as refusal:
        once.events.ingest([event("good"), event("bad") | change])
    assert place in str(refusal.value)
    assert once.events.ingest([event("good"), event("bad")]) == IngestResult(2, 0)


def test_the_edges_of_the_window_are_inside_it(once):
    assert once.events.ingest([event("a", START - WINDOW), event("b", START + DAY)]).accepted == 2


def test_a_batch_holds_ten_thousand_events(once):
    with pytest.raises(InvalidInput, match="10,000"):
        once.events.ingest(event(str(n)) for n in range(10_001))
    assert once.events.ingest(event(str(n)) for n in range(10_000)).accepted == 10_000


@pytest.mark.parametrize("ahead", [timedelta(0), DAY])
def test_an_event_is_recognised_for_as_long_as_it_is_admissible(once, clock, ahead):
    sent = event("t", START + ahead)
    once.events.ingest([sent, event("other")])
    clock.advance(WINDOW + ahead)
    once.sweep()
    assert once.events.ingest([sent]) == DUPLICATE
    clock.advance(MS)
    with pytest.raises(InvalidInput, match="34 days"):
        once.events.ingest([sent])
    assert feed(once) == ["t", "other"]


def test_a_known_id_is_a_duplicate_however_old_its_timestamp(once, clock):
    sent = event("t", START - WINDOW)
    once.events.ingest([sent])
    clock.advance(WINDOW)
    assert once.events.ingest([sent, event("u", clock.now())]) == IngestResult(1, 1)


@pytest.mark.parametrize("swept", [False, True])
def test_a_duplicate_does_not_extend_the_window(once, clock, swept):
    once.events.ingest([event("t"), event("late", START + DAY)])
    clock.advance(WINDOW - DAY)
    assert once.events.ingest([event("t", clock.now())]) == DUPLICATE
    clock.advance(DAY * (3 if swept else 1) + MS)
    if swept:
        once.sweep()
    assert once.events.search(["t"]) == []
    assert once.events.ingest([event("t", clock.now())]) == NEW
    assert feed(once) == ["t", "late", "t"]


def test_sweeping_an_old_id_spares_its_new_use(once, clock):
    once.events.ingest([event("t")])
    clock.advance(WINDOW + MS)
    once.events.ingest([event("t", clock.now(), second=True)])
    clock.advance(DAY)
    once.sweep()
    assert once.events.ingest([event("t", clock.now(), second=True)]) == DUPLICATE
    assert [found.properties for found in once.events.search(["t"])] == [{"second": True}]


def test_events_stay_until_a_retention_is_set_and_their_ids_have_expired(url, once, clock):
    once.events.ingest([event("old")])
    clock.advance(WINDOW + DAY)
    once.events.ingest([event("recent", clock.now())])
    clock.advance(2 * DAY)
    once.sweep()
    assert feed(once) == ["old", "recent"]
    with Onceward(url, event_retention=DAY) as retaining:
        retaining.sweep()
    assert feed(once) == ["recent"]
    assert once.events.read().next == "2"


def test_a_failed_write_forgets_its_ids(once):
    def fail_after_the_check(tx):
        INGEST.apply(tx, [("default", Batch.from_values([event("t")]))])
        raise OSError("The write failed.")

    with pytest.raises(OSError, match="failed"):
        internals(once).store.backend.run(Mode.GROUP, fail_after_the_check)
    assert once.events.ingest([event("t")]) == NEW


@pytest.mark.anyio
async def test_batches_in_one_group_are_judged_apart(once):
    ingest = once.events.ingest.aio
    first, refused, last, elsewhere = await asyncio.gather(
        ingest([event("a"), event("b")]),
        ingest([event("c"), event("too old", START - 2 * WINDOW)]),
        ingest([event("b"), event("c")]),
        once.org("other").events.ingest.aio([event("a")]),
        return_exceptions=True,
    )
    assert (first, last, elsewhere) == (IngestResult(2, 0), IngestResult(1, 1), NEW)
    assert isinstance(refused, InvalidInput)
    assert feed(once) == ["a", "b", "c"]


def test_a_cursor_resumes_anywhere(once):
    ids = [str(n) for n in range(700)]
    once.events.ingest(map(event, ids[:600]))
    once.events.ingest(map(event, ids[500:]))
    sizes, seen, cursor = random.Random(1), [], None
    while page := once.events.read(cursor, size := sizes.randint(1, 300)):
        assert len(page) == min(size, len(ids) - len(seen))
        seen += [event.transaction_id for event in page]
        cursor = page.next
    assert seen == ids
    assert page.next == cursor


def test_usage_follows_an_alias(once):
    def matched():
        return once.events.search(["t"])[0].matched_customer_id

    once.events.ingest([event("t")])
    assert matched() is None
    first = once.customers.create("First", ingest_aliases=["acme"])
    assert matched() == first.id
    once.customers.set_ingest_aliases(first.id, [])
    assert matched() is None
    assert once.customers.create("Second", ingest_aliases=["acme"]).id == matched()


RACER = """
import asyncio, json, random, sys
from onceward import Onceward

async def main():
    ingest, events = Onceward(sys.argv[1]).events.ingest.aio, json.loads(sys.argv[2])
    results = await asyncio.gather(*(ingest(random.sample(events, 40)) for _ in range(50)))
    print(sum(result.accepted for result in results))

asyncio.run(main())
"""


def test_200_racing_batches_from_four_processes_store_each_event_once(url, once):
    events = json.dumps([event(f"t{n}", START.isoformat()) for n in range(100)])
    racers = [python("-c", RACER, url, events) for _ in range(4)]
    accepted = 0
    for racer in racers:
        with racer:
            assert racer.popen.wait() == 0, racer.output
            accepted += int(racer.output)
    assert accepted == 100
    assert sorted(feed(once)) == sorted(f"t{n}" for n in range(100))


def test_writers_that_have_met_only_new_ids_race_for_the_same_ones(url, once):
    def write(writer):
        accepted = 0
        with Onceward(url) as own:
            for turn in range(10):
                for number in range(8):
                    own.events.ingest([event(f"own-{writer}-{turn}-{number}")])
                batch = [event(f"t{turn}-{number}") for number in range(200)]
                together.wait(30)
                accepted += own.events.ingest(batch[::-1] if writer % 2 else batch).accepted
        return accepted

    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(4))) == 2000
    stored = feed(once)
    assert len(stored) == len(set(stored)) == 2000 + 4 * 10 * 8


@pytest.mark.parametrize("field", ["tokens", "payload", "data", "Properties"])
def test_a_quantity_outside_properties_is_refused_and_can_be_mended(once, field):
    with pytest.raises(InvalidInput, match=rf"`{field}` - at `\$\[1\]`.* in `properties`"):
        once.events.ingest([event("good"), event("t") | {field: 5640}])
    assert once.events.ingest([event("t", tokens=5640)]) == NEW


def test_events_of_the_feed_can_be_sent_on_as_they_are(once):
    once.customers.create("Acme", ingest_aliases=["acme"])
    once.events.ingest([event("t", tokens=5640)])
    other = once.org("other").events
    assert other.ingest(once.events.feed()) == NEW
    [copy] = other.feed()
    assert (copy.properties, copy.matched_customer_id) == ({"tokens": 5640}, None)
