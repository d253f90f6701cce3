"""Events older than the window can be loaded, and never double one that the store holds."""

from datetime import timedelta

import pytest

from onceward import Onceward
from onceward._core.events.backfill import Backfill
from onceward._core.events.batch import Batch
from onceward._core.events.partial import PartialResult
from onceward._core.instance import internals
from tests.integrations.usage.events import NOON, event, ids, stamp


@pytest.fixture
def backfill(once):
    def run(*batches):
        ingest = Backfill("default", internals(once).store, internals(once).meter).ingest
        return [ingest(Batch.from_values(batch)) for batch in batches][-1]

    return run


def forget_ids(once, clock):
    clock.advance(timedelta(days=60))
    once.sweep()


def test_old_events_are_loaded_once_and_counted_on_their_day(once, clock, backfill):
    old = [event("a", at=stamp(days=-60), n=1), event("b", at=stamp(days=-400), n=2)]
    assert backfill(old) == PartialResult(2, 0)
    assert backfill(old) == PartialResult(0, 2)
    forget_ids(once, clock)
    assert backfill(old) == PartialResult(0, 2)
    [total] = once.events.usage(sum="n", until=NOON - timedelta(days=100)).unmatched
    assert total.sum == 2


def test_held_events_are_found_among_many_batches_and_days(once, clock, backfill):
    events = [event(n, at=stamp(days=-(n % 7)), n=n) for n in range(2000)]
    once.events.ingest(events[:1500])
    once.events.void(["3"], why="wrong")
    forget_ids(once, clock)
    changed = event(4, at=stamp(days=-4), n=-1)
    result = backfill(events[::7], events[1::7], [*events, changed])
    assert (result.conflicts, result.refused) == (1, {})
    assert sorted(map(int, ids(once.events.feed()))) == [n for n in range(2000) if n != 3]


@pytest.mark.parametrize("days", [-1, 1])
def test_a_copy_that_is_stamped_across_midnight_is_a_duplicate(once, clock, backfill, days):
    once.events.ingest([event("a", at=stamp(days=-2))])
    forget_ids(once, clock)
    assert backfill([event("a", at=stamp(days=days - 2))]) == PartialResult(0, 1)


def test_an_id_that_was_used_weeks_apart_is_another_event(once, clock, backfill):
    once.events.ingest([event("daily")])
    forget_ids(once, clock)
    assert backfill([event("daily", at=stamp(days=-50))]).accepted == 1


@pytest.mark.parametrize("totalled", [False, True])
def test_an_erased_event_does_not_come_back(once, clock, backfill, totalled):
    once.events.ingest([event("a")])
    if totalled:
        once.sweep()
    once.events.erase(customer="acme", why="asked")
    forget_ids(once, clock)
    assert backfill([event("a")]) == PartialResult(0, 1)


def test_what_may_be_in_the_totals_alone_is_refused(url, once, clock, backfill):
    once.events.ingest([event("a")])
    with Onceward(url, event_retention=1) as retaining:
        forget_ids(retaining, clock)
    result = backfill([event("a"), event("b", "other"), event("c", at="1970-01-01T00:00:00Z")])
    assert (result.accepted, sorted(result.refused)) == (1, [0, 2])
    assert "Retention has deleted" in result.refused[0]
