"""A duplicate that differs from its first copy is ignored, counted and kept."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest

from onceward import Onceward
from onceward.events import IngestResult
from tests.integrations.usage.events import event, stamp


def test_a_conflict_shows_both_copies_and_is_listed_once(once):
    once.events.ingest([event("t", n=1)])
    for _ in range(2):
        assert once.events.ingest([event("t", "other", n=9)]) == IngestResult(0, 1, conflicts=1)

    [conflict] = once.events.conflicts()

    assert (conflict.transaction_id, conflict.differs) == ("t", ["customer_id", "properties"])
    assert (conflict.first.customer_id, conflict.first.properties) == ("acme", {"n": 1})
    assert (conflict.ignored.customer_id, conflict.ignored.properties) == ("other", {"n": 9})
    assert once.events.conflicts("u") == once.org("other").events.conflicts() == []
    assert once.status().attention.conflicting_events == 1
    once.counters.flush()
    assert once.counters.totals()["events", "conflict"] == 2


@pytest.mark.parametrize(
    ("first", "copy", "conflicts"),
    [
        ({"a": 1, "b": [{"x": 1, "y": 2}]}, {"b": [{"y": 2, "x": 1}], "a": 1}, 0),
        ({"n": 1}, {"n": Decimal("1.0")}, 0),
        ({"n": 5640}, {"n": "5640"}, 0),
        (None, {}, 0),
        ({"n": 1}, {"n": True}, 1),
        ({"n": "007"}, {"n": "7"}, 1),
        ({"n": "x"}, {"n": None}, 1),
        (None, {"n": 1}, 1),
        ({"n": 2**70}, {"n": 2**70 + 1}, 1),
    ],
)
def test_properties_are_compared_by_value_and_the_time_is_not(once, first, copy, conflicts):
    once.events.ingest([event("t") | {"properties": first}])
    resent = event("t", at=stamp(seconds=1)) | {"properties": copy}
    assert once.events.ingest([resent]).conflicts == conflicts


def test_an_event_quoted_in_anothers_properties_is_not_taken_for_the_first_copy(once):
    copy = event("t", n=2)
    once.events.ingest([event("audit", quoted=[0, copy]), event("t", n=1)])
    assert once.events.ingest([copy]).conflicts == 1


def test_a_copy_that_is_too_old_to_accept_is_still_compared(once):
    once.events.ingest([event("t", n=1)])
    assert once.events.ingest([event("t", at=stamp(days=-40), n=2)]).conflicts == 1


@pytest.mark.anyio
async def test_batches_in_one_group_are_compared_with_the_stored_copy(once):
    ingest = once.events.ingest.aio
    await ingest([event("old", n=1)])
    results = await asyncio.gather(
        ingest([event("old", n=2), event("new", n=1)]),
        ingest([event("old", n=1), event("new", n=1)]),
        ingest([event("new", n=2)]),
    )
    assert [result.conflicts for result in results] == [1, 0, 1]


def test_racing_writers_find_every_conflict(url, once):
    def write(writer):
        with Onceward(url) as own:
            batches = ([event(f"{turn}-{n}", n=writer) for n in range(20)] for turn in range(10))
            return sum(own.events.ingest(batch).conflicts for batch in batches)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(4))) == 600
    assert len(once.events.conflicts(limit=1000)) == 600


def test_the_newest_ten_thousand_are_kept_and_paged(once):
    for start in (0, 6000):
        for n in (1, 2):
            once.events.ingest(event(id, n=n) for id in range(start, start + 6000))
    seen, after = [], ""
    while after is not None:
        page = once.events.conflicts(after=after, limit=10_000)
        seen, after = seen + [int(conflict.transaction_id) for conflict in page], page.next
    assert seen == list(range(11_999, 1999, -1))


def test_large_properties_are_left_out(once):
    once.events.ingest([event("t", n=1), event("t", note="x" * 100_000)])
    [conflict] = once.events.conflicts()
    assert (conflict.first.properties, conflict.ignored.properties) == ({"n": 1}, None)
    assert conflict.shortened


def test_retention_takes_a_conflict_with_its_event(url, once, clock):
    once.events.ingest([event("t", n=1), event("t", n=2)])
    clock.advance(timedelta(days=36))
    with Onceward(url, event_retention=1) as retaining:
        retaining.sweep()
    assert once.events.conflicts() == []
