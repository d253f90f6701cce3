"""Retention takes no event from a consumer, and a reader is told of those that it has missed."""

from datetime import timedelta

import pytest

from onceward import Onceward
from onceward.events import EventsGone
from tests.integrations.usage.events import NOON, event, ids

DAY = timedelta(days=1)


@pytest.fixture
def once(url):
    with Onceward(url, event_retention=DAY) as once:
        yield once


@pytest.fixture
def age(once, clock):
    def sweep_after(days=36):
        clock.advance(days * DAY)
        once.sweep()

    return sweep_after


def send(once, clock, *batches, ahead=timedelta(0)):
    for batch in batches:
        once.events.ingest([event(id, at=clock.now() + ahead) for id in batch])


def test_retention_waits_for_the_slowest_consumer(once, clock, age):
    send(once, clock, "ab", "cd", "ef")
    once.events.save_cursor("slow", "3")
    once.events.save_cursor("fast", "6")
    once.org("other").events.save_cursor("slow", "0")
    age()
    assert ids(once.events.feed()) == list("cdef")
    assert ids(once.events.feed(consumer="slow")) == list("def")
    once.sweep()
    assert ids(once.events.feed()) == []


def test_retention_waits_for_a_consumer_that_has_finished_nothing_yet(once, clock, age):
    send(once, clock, "ab")
    next(iter(once.events.feed(consumer="failing")))
    age()
    assert ids(once.events.feed(consumer="failing")) == ["a", "b"]


def test_deleting_a_consumer_lets_its_events_go(once, clock, age):
    send(once, clock, "ab")
    once.events.save_cursor("abandoned", "0")
    once.events.delete_consumer("abandoned", why="no longer runs")
    age()
    assert ids(once.events.feed()) == []


@pytest.mark.parametrize("later", ["", "d"])
def test_a_cursor_whose_events_are_gone_says_how_many(once, clock, age, later):
    send(once, clock, "abc")
    age()
    send(once, clock, later)
    with pytest.raises(EventsGone, match="2 events") as gone:
        once.events.read("1")
    assert gone.value.count == 2
    assert ids(once.events.feed(gone.value.cursor)) == list(later)


def test_a_new_reader_starts_at_the_oldest_event_that_is_kept(once, clock, age):
    send(once, clock, "abc")
    age()
    assert once.events.read().next == "3"
    send(once, clock, "de")
    assert ids(once.events.feed(consumer="new")) == ids(once.events.feed()) == ["d", "e"]


def test_retention_leaves_no_hole_in_the_feed(once, clock, age):
    send(once, clock, "a", ahead=DAY * 0.9)
    send(once, clock, "b")
    age(34.5)
    assert ids(once.events.feed("0")) == ["a", "b"]


def test_totals_of_whole_days_outlive_their_events(once, clock, age):
    noon = clock.freeze(NOON)
    send(once, clock, "abc")
    once.events.void(["c"], why="wrong")
    age()
    assert ids(once.events.feed()) == []
    assert once.events.usage(since=noon.date()).unmatched[0].count == 2
    for cut in ({"since": noon}, {"as_of": noon}):
        with pytest.raises(EventsGone, match="whole days"):
            once.events.usage(**cut)
