"""Totals, unmatched usage, partial ingest and dead letters, on every store."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from onceward import InvalidInput, Onceward
from onceward._base.waiting import run_blocking
from onceward._core.events.batch import Batch
from onceward._core.events.dead_letters import keep_letters
from onceward._core.events.partial import PartialIngest
from onceward._core.events.usage import UsageQuery
from onceward._core.instance import internals
from onceward._store.tables.events import Chunk
from onceward.events import DeadLetter, Period, Total, UnmatchedName
from tests.integrations.usage.events import NOON, event, ids, stamp
from tests.support.processes import eventually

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


def test_unmatched_looks_at_all_events_unless_asked_for_the_newest(once):
    once.customers.create("Acme", ingest_aliases=["acme"])
    once.events.ingest([event(n, name) for n, name in enumerate(["old", "x", "acme", "y", "y"])])

    recent = once.events.unmatched(newest=4)
    everything = once.events.unmatched(newest=None, limit=1)

    assert [(name.customer_id, name.count) for name in recent.names] == [("y", 2), ("x", 1)]
    assert (recent.scanned, recent.count, recent.complete) == (4, 3, False)
    assert (len(everything.names), everything.count, everything.complete) == (1, 4, True)


def test_a_partial_ingest_leaves_out_only_what_the_window_refuses(once):
    old, ahead = stamp(days=-40), stamp(days=9)
    once.events.ingest([event("known")])
    batch = [
        *(event("known", at=old), event("old", at=old), event("old", at=old)),
        *(event("ahead", at=ahead), event("good"), event("good", at=old)),
        *(event("mended", at=old), event("mended")),
    ]

    result = PartialIngest("default", internals(once).store, internals(once).meter).ingest(
        Batch.from_values(batch)
    )

    assert (result.accepted, result.duplicates, list(result.refused)) == (2, 2, [1, 2, 3, 6])
    assert "34 days before" in result.refused[1]
    assert "24 hours after" in result.refused[3]
    assert ids(once.events.feed()) == ["known", "good", "mended"]


def test_dead_letters_are_kept_once_and_listed_newest_first(once):
    letters = [DeadLetter(id, "segment", "why\0", f'"{id}"') for id in ("a\0", "b", "", "b", "c")]
    for _ in range(2):
        run_blocking(
            internals(once).store.write(
                lambda tx: keep_letters(tx, [("default", one) for one in letters])
            )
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


def test_old_unmatched_usage_stays_in_sight(once):
    once.customers.create("Acme", ingest_aliases=["acme"])
    once.events.ingest([event("a", "typo"), event("b", "typo"), event("c", "stray")])
    for start in range(0, 20_400, 6800):
        once.events.ingest(event(n) for n in range(start, start + 6800))
    assert once.status().attention.unmatched_events == 3
    first = once.events.unmatched(limit=1).names
    rest = once.events.unmatched(after=first.next).names
    assert (first + rest, rest.next) == (
        [UnmatchedName("typo", 2), UnmatchedName("stray", 1)],
        None,
    )
    assert once.events.unmatched(prefix="st").count == 1


def test_a_timeline_has_every_sum_of_each_period(once, clock):
    clock.freeze(datetime(2027, 2, 2, tzinfo=UTC))
    times = ["2027-01-30T10:00:00Z", "2027-01-31T10:00:00Z", "2027-02-01T10:00:00Z"]
    once.events.ingest(event(at, at[:10], at=at, gb="0.1", n=2, region="eu") for at in times)
    assert once.events.timeline("month") == [
        Period(date(2027, 1, 1), 2, {"gb": Decimal("0.2"), "n": 4}),
        Period(date(2027, 2, 1), 1, {"gb": Decimal("0.1"), "n": 2}),
    ]
    assert [day.start for day in once.events.timeline(customer="2027-01-31")] == [date(2027, 1, 31)]


def test_totals_of_whole_days_read_no_event_that_has_been_added_up(once):
    once.events.ingest(event(n, f"c{n % 3}", n=n) for n in range(9))
    once.sweep()
    run_blocking(
        internals(once).store.write(lambda tx: tx.events.rewrite("default", Chunk(9, 0, b"spoilt")))
    )
    once.events.ingest([event("late", "c1", n=100)])
    assert once.events.usage(sum="n", customer="c1", since=DAY).unmatched[0].sum == 112


@pytest.mark.parametrize("whole_org", [False, True])
def test_events_that_are_added_up_during_a_question_count_once(url, once, monkeypatch, whole_org):
    def plan_then_add_up(query, tx):
        planned = plan(query, tx)
        with Onceward(url) as other:
            other.sweep()
        return planned

    once.events.ingest([event("a")])
    once.sweep()
    once.events.ingest([event("b"), event("c", at=stamp(days=1))])
    plan = UsageQuery._plan
    monkeypatch.setattr(UsageQuery, "_plan", plan_then_add_up)
    days = once.events.timeline() if whole_org else once.events.usage().unmatched
    assert [day.count for day in days] == [2, 1]


def test_a_day_with_many_properties_and_a_long_name_adds_up(once):
    name = "😀" * 1024
    for turn in range(3):
        once.events.ingest([event(turn, name, n=1, **{f"{turn}-{n}": n for n in range(6000)})])
        once.sweep()
    [total] = once.events.usage(sum="n", customer=name).unmatched
    assert (total.count, total.sum) == (3, 3)


def test_events_are_added_up_in_the_background(once):
    once.events.ingest([event(1)])
    eventually(
        lambda: run_blocking(
            internals(once).store.read(lambda tx: not tx.events.totals.orgs_behind())
        )
    )
