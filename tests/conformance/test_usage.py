"""Totals, unmatched usage, sifting and dead letters, on every store."""

from datetime import timedelta
from decimal import Decimal

import pytest

from onceward import InvalidInput
from onceward.events import DeadLetter, Total
from onceward.events.batch import Batch
from onceward.events.dead_letters import keep_letters
from onceward.waiting import run_blocking
from tests.usage.events import NOON, event, ids, stamp

DAY = NOON.date()


def test_aliases_are_resolved_and_unmatched_usage_is_apart(once):
    once.events.ingest([event(1, "a", n=1), event(2, "b", n=2), event(3, "stranger\0", n=4)])
    acme = once.customers.create("Acme", ingest_aliases=["a", "b"])
    once.events.ingest([event(4, acme.id, n=8), event(5, "a", "login")])

    usage = once.events.usage(sum="n")

    assert usage.matched == [
        Total(acme.id, "api_call", DAY, 3, 11, 0),
        Total(acme.id, "login", DAY, 1, 0, 1),
    ]
    assert usage.unmatched == [Total("stranger\0", "api_call", DAY, 1, 4, 0)]
    assert once.events.usage(by=[], customer="b").matched == [Total(*[None] * 3, 4, None, None)]
    assert once.org("other").events.usage().unmatched == []


def test_sums_are_exact_and_take_numbers_written_as_text(once):
    numbers = [0.1, "0.2", 10**40, Decimal("1e-30"), " -1 ", "1e2"]
    others = [True, None, "", "NaN", "1_0", "1,5", "1e999", [1], {"n": 1}]
    once.events.ingest([event(id, n=n) for id, n in enumerate(numbers + others)])

    [total] = once.events.usage(sum="n").unmatched

    assert total.sum == Decimal(f"{10**40 + 99}.3{'0' * 28}1")
    assert (total.count, total.not_summed) == (len(numbers + others), len(others))


def test_days_are_utc_and_a_range_leaves_out_its_end(once):
    late = f"{DAY}T23:30:00-02:00"
    once.events.ingest([event(1), event(2, at=late), event(3, at=stamp(hours=12), type="login")])
    next_day = DAY + timedelta(days=1)

    def days(**selection):
        return {t.day: t.count for t in once.events.usage(by="day", **selection).unmatched}

    assert days() == {DAY: 1, next_day: 2}
    assert days(until=next_day) == {DAY: 1}
    assert days(since=str(next_day), until=late) == {next_day: 1}
    assert days(since=NOON, event_type="api_call") == {DAY: 1, next_day: 1}


def test_a_range_finds_events_at_both_edges_of_the_window(once, clock):
    now = clock.freeze(NOON)
    once.events.ingest([event(1, at=stamp(days=-34)), event(2, at=stamp(days=1))])
    just_after_oldest = now - timedelta(days=34, microseconds=-1)
    assert once.events.usage(until=just_after_oldest).unmatched[0].count == 1
    assert once.events.usage(since=now + timedelta(days=1)).unmatched[0].count == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"by": ["week"]}, "not by 'week'"),
        ({"since": "2027-01-01T00:00:00"}, "with a zone"),
        ({"since": DAY, "until": DAY}, "before until"),
        ({"customer": ""}, "customer must have"),
    ],
)
def test_a_bad_question_names_its_fault(once, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        once.events.usage(**options)


@pytest.mark.anyio
async def test_totals_span_many_pages(once):
    for start in (0, 10_000):
        await once.events.ingest.aio([event(n, n=n) for n in range(start, start + 10_000)])
    [total] = (await once.events.usage.aio(sum="n")).unmatched
    assert (total.count, total.sum) == (20_000, sum(range(20_000)))


def test_unmatched_looks_at_the_newest_events_unless_asked_for_all(once):
    once.customers.create("Acme", ingest_aliases=["acme"])
    once.events.ingest([event(n, name) for n, name in enumerate(["old", "x", "acme", "y", "y"])])

    recent = once.events.unmatched(newest=4)
    everything = once.events.unmatched(newest=None, limit=1)

    assert [(name.customer_id, name.count) for name in recent.names] == [("y", 2), ("x", 1)]
    assert (recent.scanned, recent.count, recent.complete) == (4, 3, False)
    assert (len(everything.names), everything.count, everything.complete) == (1, 4, True)


def test_sifting_leaves_out_only_what_the_window_refuses(once):
    old, ahead = stamp(days=-40), stamp(days=9)
    once.events.ingest([event("known")])
    batch = [
        *(event("known", at=old), event("old", at=old), event("old", at=old)),
        *(event("ahead", at=ahead), event("good"), event("good", at=old)),
        *(event("mended", at=old), event("mended")),
    ]

    sifted = once.events.sift(Batch.from_values(batch))

    assert (sifted.accepted, sifted.duplicates, list(sifted.refused)) == (2, 2, [1, 2, 3, 6])
    assert "34 days before" in sifted.refused[1]
    assert "24 hours after" in sifted.refused[3]
    assert ids(once.events.feed()) == ["known", "good", "mended"]


def test_dead_letters_are_kept_once_and_listed_newest_first(once):
    letters = [DeadLetter(id, "segment", "why\0", f'"{id}"') for id in ("a\0", "b", "", "b", "c")]
    for _ in range(2):
        run_blocking(
            once.store.write(lambda tx: keep_letters(tx, [("default", one) for one in letters]))
        )

    listed = once.events.dead_letters()

    assert [letter.id for letter in listed] == ["c", "", "b", "a\0"]
    assert once.events.dead_letters("a\0") == listed[3:]
    assert once.events.dead_letters(limit=2, before=listed[0].number) == listed[1:3]
    other = once.org("other").events
    assert (other.dead_letters(), other.delete_dead_letters([listed[0].number], why="mended")) == (
        [],
        0,
    )
    assert once.events.delete_dead_letters([listed[0].number, listed[1].number], why="mended") == 2
    assert once.events.dead_letters() == listed[2:]
