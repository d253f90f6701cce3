"""A month of usage, checked against totals that are worked out without Onceward, and then timed.

    python -m bench.month --events 2000000 [--store URL]

Events come late, come twice and are voided, and an alias moves, both before and after the month is
closed. The totals as of the close must be those that were due then. The store must be empty.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from typing import Any, NamedTuple

from bench.subjects import expect
from onceward import Onceward
from onceward._base.waiting import run_blocking
from onceward._core.events.batch import MAX_BATCH, Batch
from onceward._core.instance import internals
from onceward.testing import Clock

DAYS = 30
#: Traffic goes on for these days after the month, which is closed at 09:30 on the first of them.
DAYS_AFTER = 3
CLOSE = timedelta(days=DAYS, hours=9, minutes=30)
CUSTOMERS = 1000
TYPES = ("api_call", "storage", "transfer")
#: Of the events, this share is up to ten days late.
LATE = 0.01
#: It gets as many events in a store of any size.
SMALL_CUSTOMER, SMALL_EVENTS_AN_HOUR = "small", 5

#: By customer, event type and day: a count, and a sum.
Totals = dict[tuple[str, str, date], tuple[int, Fraction]]


class Sent(NamedTuple):
    id: str
    name: str
    type: str
    hour: int
    megabytes: int


class Month:
    def __init__(self, once: Onceward) -> None:
        self.once = once
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        self.start = today - timedelta(days=DAYS + DAYS_AFTER)
        self.range: dict[str, Any] = {"since": self.start, "until": self.start + timedelta(DAYS)}
        self._random = random.Random(1)
        self._counts: Counter[tuple[str, str, int]] = Counter()
        self._megabytes: Counter[tuple[str, str, int]] = Counter()
        self._owners: dict[str, str] = {}
        self._voidable: list[Sent] = []

    def play(self, events: int) -> Totals:
        """Gives the totals that were due at the close."""
        clock, due = Clock(self.once), {}
        clock.freeze(self.start)
        # The last of the names, and the small one, are no customer's.
        for name in (f"customer-{number}" for number in range(CUSTOMERS - 1)):
            self._owners[name] = self.once.customers.create(name, ingest_aliases=[name]).id
        for hour in range(24 * (DAYS + DAYS_AFTER)):
            clock.freeze(self.start + timedelta(hours=hour, minutes=15))
            self._send(hour, events // (24 * DAYS))
            if hour % 24 == 12:
                self._void()
            if hour in (24 * 10, 24 * (DAYS + 1)):
                self._move_alias(hour // 24)
            if hour == CLOSE // timedelta(hours=1):
                due = self.due()
        run_blocking(internals(self.once).store.write(lambda tx: tx.set_clock(0, None)))
        return due

    def due(self) -> Totals:
        totals: Totals = {}
        for (name, type, day), count in self._counts.items():
            if count and 0 <= day < DAYS:
                key = self._owners.get(name, name), type, self.start.date() + timedelta(day)
                earlier = totals.get(key, (0, Fraction(0)))
                gigabytes = Fraction(self._megabytes[name, type, day], 1000)
                totals[key] = earlier[0] + count, earlier[1] + gigabytes
        return totals

    def reported(self, as_of: datetime | None = None) -> Totals:
        usage = self.once.events.usage(sum="gb", as_of=as_of, **self.range)
        totals: list[Any] = usage.matched + usage.unmatched
        return {(t.customer_id, t.event_type, t.day): (t.count, Fraction(t.sum)) for t in totals}

    def _send(self, hour: int, count: int) -> None:
        chance, events = self._random.random, []
        for number in range(count + SMALL_EVENTS_AN_HOUR):
            name = f"customer-{int(chance() * CUSTOMERS)}" if number < count else SMALL_CUSTOMER
            at = hour - int(chance() * 240) if chance() < LATE else hour
            type = TYPES[int(chance() * len(TYPES))]
            events.append(Sent(f"{hour}-{number}", name, type, at, int(chance() * 5000)))
            self._count(events[-1], 1)
        self._voidable.append(self._random.choice(events))
        stamps = {
            at: f"{self.start + timedelta(hours=at):%FT%TZ}" for at in {e.hour for e in events}
        }
        texts = [
            f'{{"transaction_id":"{id}","customer_id":"{name}","event_type":"{type}",'
            f'"timestamp":"{stamps[at]}","properties":{{"region":"eu-west-1","gb":{size / 1000}}}}}'
            for id, name, type, at, size in events
        ]
        texts += texts[:3]
        for start in range(0, len(texts), MAX_BATCH):
            body = f"[{','.join(texts[start : start + MAX_BATCH])}]"
            self.once.events.ingest(Batch.from_json(body.encode()))

    def _count(self, event: Sent, sign: int) -> None:
        key = event.name, event.type, event.hour // 24
        self._counts[key] += sign
        self._megabytes[key] += sign * event.megabytes

    def _void(self) -> None:
        self._random.shuffle(self._voidable)
        events = [self._voidable.pop() for _ in range(5)]
        self.once.events.void([event.id for event in events], why="Metered twice.")
        for event in events:
            self._count(event, -1)

    def _move_alias(self, number: int) -> None:
        moved, kept = f"customer-{number}", f"customer-{number + 1}"
        self.once.customers.set_ingest_aliases(self._owners[moved], [])
        self.once.customers.set_ingest_aliases(self._owners[kept], [kept, moved])
        self._owners[moved] = self._owners[kept]


def check(month: Month, events: int) -> None:
    due = month.play(events)
    for when, wanted, found in (
        ("at the close", due, month.reported(month.start + CLOSE)),
        ("now", month.due(), month.reported()),
    ):
        expect(f"totals that are wrong {when}", len(set(wanted.items()) ^ set(found.items())), 0)
    expect("the month changed after its close", due != month.due(), True)
    print(f"{len(due):,} totals of {sum(count for count, _ in due.values()):,} events are right.")


def questions(month: Month) -> dict[str, Callable[[], object]]:
    events, whole = month.once.events, month.range | {"sum": "gb"}
    day = {"since": month.start + timedelta(15), "until": month.start + timedelta(16)}
    closed = month.start + CLOSE
    return {
        "small-customer-month": lambda: events.usage(customer=SMALL_CUSTOMER, **whole),
        "customer-month": lambda: events.usage(customer="customer-7", **whole),
        "customer-month-as-of-midnight": lambda: events.usage(
            customer="customer-7", as_of=closed.date(), **whole
        ),
        "customer-month-as-of-morning": lambda: events.usage(
            customer="customer-7", as_of=closed, **whole
        ),
        "customer-day": lambda: events.usage(customer="customer-7", **whole | day),
        "everyone-day": lambda: events.usage(**whole | day),
        "everyone-month": lambda: events.usage(by=["customer"], **whole),
        "timeline": events.timeline,
        "unmatched": events.unmatched,
    }


def _milliseconds(ask: Callable[[], object]) -> float:
    started = time.perf_counter()
    ask()
    return (time.perf_counter() - started) * 1000


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--store", help="By default, a temporary SQLite file.")
    options = parser.parse_args(arguments)
    with (
        tempfile.TemporaryDirectory() as folder,
        Onceward(options.store or f"sqlite:///{folder}/month.db") as once,
    ):
        month = Month(once)
        check(month, options.events)
        for name, ask in questions(month).items():
            print(f"{name}: {statistics.median(_milliseconds(ask) for _ in range(5)):,.1f} ms")


if __name__ == "__main__":
    main(sys.argv[1:])
