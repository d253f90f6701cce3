"""Conflicts, voids, erasures and totals as of any time, against plain lists."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from onceward import InvalidInput, NotFound
from onceward._base.times import from_ms
from onceward.events import IngestResult
from tests.core.models.machine import StoreMachine, check

HOUR = 3_600_000
DAY = 24 * HOUR
NAMES = ["a", "b", "c\0"]
NEVER = float("inf")

names = st.sampled_from(NAMES)
ids = st.sampled_from([f"t{n}" for n in range(10)])
amounts = st.sampled_from([1, 20, Decimal("0.1"), "0.25", "none", True])
offsets = st.sampled_from([0, 0, -HOUR, -DAY, -3 * DAY, HOUR])
#: In hours after the run's first midnight. Some cut a day in two.
bounds = st.sampled_from([None, None, -72, -1, 0, 5, 24, 29, 48])


@dataclass
class Kept:
    id: str
    name: str
    type: str
    amount: object
    at: int
    accepted_at: int
    voided_at: float = NEVER
    erased: bool = False

    @property
    def content(self):
        return self.name, self.type, repr(self.amount)


class UsageMachine(StoreMachine):
    jumps = (1, 5 * HOUR, DAY)

    def __init__(self, once):
        super().__init__(once)
        self.org = self.orgs[0]
        self.midnight = self.now - self.now % DAY
        self.kept = {}
        self.conflicts = []
        self.customers = []
        #: Who had each alias, from each moment on.
        self.owners = [(-NEVER, {})]
        self.answers = []

    @initialize(at_midnight=st.booleans())
    def start(self, at_midnight):
        self.advance(DAY - self.now % DAY + (0 if at_midnight else HOUR))
        self.midnight += DAY

    @rule(
        batch=st.lists(st.tuples(ids, names, st.sampled_from("xy"), amounts, offsets), max_size=4)
    )
    def ingest(self, batch):
        copies = [Kept(*fields, self.now + offset, self.now) for *fields, offset in batch]
        accepted = conflicts = 0
        for copy in copies:
            first = self.kept.setdefault(copy.id, copy)
            accepted += first is copy
            if first.content != copy.content and not first.erased:
                conflicts += 1
                self.conflicts.append((first, copy))
        result = self.org.events.ingest(
            {
                "transaction_id": copy.id,
                "customer_id": copy.name,
                "event_type": copy.type,
                "timestamp": from_ms(copy.at),
                "properties": {"n": copy.amount},
            }
            for copy in copies
        )
        assert result == IngestResult(accepted, len(batch) - accepted, conflicts)

    @rule(wanted=st.sets(ids, min_size=1, max_size=2))
    def void(self, wanted):
        if not wanted <= self.kept.keys():
            with pytest.raises(NotFound):
                self.org.events.void(wanted, why="wrong")
            return
        fresh = [self.kept[id] for id in wanted if self.kept[id].voided_at == NEVER]
        assert self.org.events.void(wanted, why="wrong").voided == len(fresh)
        for event in fresh:
            event.voided_at = self.now

    @rule(name=names, place=st.integers(0, 3))
    def move_alias(self, name, place):
        """To a new customer, to one that exists, or to nobody."""
        owners, customers = dict(self.owners[-1][1]), self.org.customers

        def save(id):
            customers.set_ingest_aliases(id, [n for n, owner in owners.items() if owner == id])

        if before := owners.pop(name, None):
            save(before)
        if place < len(self.customers):
            owners[name] = self.customers[place]
            save(owners[name])
        elif place < 3:
            owners[name] = customers.create("Acme", ingest_aliases=[name]).id
            self.customers.append(owners[name])
        self.owners.append((self.now, owners))

    @precondition(lambda self: len(self.kept) > 5)
    @rule(name=names)
    def erase(self, name):
        owners = self.owners[-1][1]
        theirs = {n for n in NAMES if owners.get(n, n) == owners.get(name, name)}
        events = [
            event for event in self.kept.values() if event.name in theirs and not event.erased
        ]
        assert self.org.events.erase(customer=name, why="asked").events == len(events)
        for event in events:
            event.erased = True
        self.conflicts = [(a, b) for a, b in self.conflicts if not theirs & {a.name, b.name}]
        self.answers.clear()

    @rule(since=bounds, until=bounds, customer=st.none() | names, as_of=bounds)
    def total(self, since, until, customer, as_of):
        since, until, as_of = (
            h if h is None else self.midnight + h * HOUR for h in (since, until, as_of)
        )
        if since and until and since >= until:
            until = None
        times = {"since": since, "until": until, "as_of": as_of}
        question = {"sum": "n", "customer": customer} | {
            n: t and from_ms(t) for n, t in times.items()
        }
        if as_of and as_of > self.now:
            with pytest.raises(InvalidInput, match="can still change"):
                self.org.events.usage(**question)
            return
        usage = self.org.events.usage(**question)
        found = {
            (matched, total.customer_id, total.event_type, total.day): [
                total.count,
                total.sum,
                total.not_summed,
            ]
            for matched, totals in ((True, usage.matched), (False, usage.unmatched))
            for total in totals
        }
        assert found == self.expected(since or 0, until or NEVER, customer, as_of or self.now)
        if as_of is None:
            self.answers.append((question | {"as_of": from_ms(self.now)}, usage))
            self.advance(1)

    def expected(self, since, until, customer, as_of):
        owners = [owners for at, owners in self.owners if at <= as_of][-1]
        totals = defaultdict(lambda: [0, 0, 0])
        for event in self.kept.values():
            owner = owners.get(event.name, event.name)
            if event.erased or customer not in (
                None,
                *(n for n in NAMES if owners.get(n, n) == owner),
            ):
                continue
            if since <= event.at < until and event.accepted_at <= as_of < event.voided_at:
                total = totals[event.name in owners, owner, event.type, from_ms(event.at).date()]
                summed = event.amount is not True and event.amount != "none"
                total[0] += 1
                total[1] += Decimal(event.amount) if summed else 0
                total[2] += not summed
        return totals

    @invariant()
    def the_feed_and_conflicts_agree(self):
        assert [event.transaction_id for event in self.org.events.feed()] == [
            e.id for e in self.live
        ]
        listed = [
            (
                c.transaction_id,
                c.ignored.customer_id,
                c.ignored.event_type,
                repr(c.ignored.properties["n"]),
            )
            for c in self.org.events.conflicts()
        ]
        assert sorted(listed) == sorted({(copy.id, *copy.content) for _, copy in self.conflicts})

    @rule()
    def look_back(self):
        for question, usage in self.answers:
            assert self.org.events.usage(**question) == usage

    @rule()
    def overview(self):
        days = {period.start: period.count for period in self.org.events.timeline()}
        assert days == Counter(from_ms(event.at).date() for event in self.live)
        unmatched = {name.customer_id: name.count for name in self.org.events.unmatched().names}
        assert unmatched == Counter(e.name for e in self.live if e.name not in self.owners[-1][1])

    @property
    def live(self):
        return [e for e in self.kept.values() if e.voided_at == NEVER and not e.erased]


def test_usage_agrees_with_its_model(once):
    check(UsageMachine, once, runs=30)
