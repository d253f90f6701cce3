"""Counts in the store, where every process adds its own, so that any of them can tell the sum."""

from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct

from onceward._base.errors import InvalidInput, OncewardError
from onceward._base.times import DAY_MS, HOUR_MS, MINUTE_MS, from_ms
from onceward._base.waiting import operation
from onceward._core.mechanism import Mechanism, reads
from onceward._core.meter import WHOLE_STORE, Counts
from onceward._store.contract import Transaction
from onceward._store.tables.activity import Tally

Period = Literal["hour", "day", "month"]
#: By mechanism and outcome.
Totals = dict[tuple[str, str], int]

_ALL_TIME = "total"


class _Scale(NamedTuple):
    step_ms: int
    steps: int


_SCALES: dict[str, _Scale] = {
    "hour": _Scale(MINUTE_MS, 60),
    "day": _Scale(HOUR_MS // 2, 48),
    "month": _Scale(DAY_MS, 30),
}


class Interval(Struct):
    """The counts of one stretch of time, by mechanism and outcome."""

    start: datetime
    counts: Totals


class Counters(Mechanism):
    """`once.counters`: how often each mechanism has had each outcome, summed over all processes."""

    @operation
    async def flush(self) -> None:
        """Store what this process has counted, for every org. This also happens by itself."""
        if counts := self._meter.take():
            try:
                await self._store.write(partial(_add, counts))
            except OncewardError:
                self._meter.put_back(counts)
                raise

    @reads
    def totals(self, tx: Transaction, *, whole_store: bool = False) -> Totals:
        """The org's counts since the store was made, or those that belong to no org."""
        rows = tx.activity.tallies(WHOLE_STORE if whole_store else self.org, [_ALL_TIME])
        return dict(sorted((_split(name), amount) for _, name, amount in rows))

    @reads
    def history(self, tx: Transaction, period: Period = "day") -> list[Interval]:
        """The org's counts over the last hour, day or month, oldest first."""
        if period not in _SCALES:
            raise InvalidInput(f"period is hour, day or month, not {period!r:.40}.")
        step_ms, steps = _SCALES[period]
        last = tx.now // step_ms
        intervals = {
            f"{period}:{step}": Interval(from_ms(step * step_ms), {})
            for step in range(last - steps + 1, last + 1)
        }
        for bucket, name, amount in tx.activity.tallies(self.org, list(intervals)):
            intervals[bucket].counts[_split(name)] = amount
        return list(intervals.values())


def _add(counts: Counts, tx: Transaction) -> None:
    all_time: list[tuple[str, int | None]] = [(_ALL_TIME, None)]
    buckets = all_time.copy()
    for period, (step_ms, steps) in _SCALES.items():
        step = tx.now // step_ms
        buckets.append((f"{period}:{step}", (step + steps) * step_ms))
    tx.activity.add(
        [
            Tally(org, bucket, f"{group}:{name}", amount, expires_at)
            for (org, group, name), amount in counts.items()
            for bucket, expires_at in (all_time if org == WHOLE_STORE else buckets)
        ]
    )


def _split(name: str) -> tuple[str, str]:
    group, _, rest = name.partition(":")
    return group, rest
