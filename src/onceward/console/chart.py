"""Counts over time, laid out as stacked bars. Heights are percentages of the plot."""

from itertools import count
from typing import NamedTuple

from onceward.operations.counters import Interval

SERIES = ("new", "duplicate", "replayed", "conflicting")
#: Outcomes that are no answer to a request, such as how a job ended, are in no series.
_SERIES_OF = {
    "new": "new",
    "duplicate": "duplicate",
    "in_progress": "duplicate",
    "unknown": "duplicate",
    "replayed": "replayed",
    "conflict": "conflicting",
}
#: One conflict among a million new requests must still be seen.
_LEAST_HEIGHT = 0.8
_TIME_LABELS = 6


class Segment(NamedTuple):
    series: str
    top: float
    height: float


class Bar(NamedTuple):
    label: str
    counts: dict[str, int]
    segments: list[Segment]


class Chart(NamedTuple):
    bars: list[Bar]
    totals: dict[str, int]
    #: From the top down.
    count_labels: list[str]
    time_labels: list[str]


def lay_out(history: list[Interval], mechanism: str | None, time_format: str) -> Chart:
    columns = [_by_series(interval, mechanism) for interval in history]
    ceiling = _ceiling(max(sum(counts.values()) for counts in columns))
    bars = [
        Bar(format(interval.start, time_format), counts, _stack(counts, ceiling))
        for interval, counts in zip(history, columns, strict=True)
    ]
    return Chart(
        bars,
        {series: sum(counts[series] for counts in columns) for series in SERIES},
        [_short(ceiling * quarter // 4) for quarter in range(4, -1, -1)],
        [bar.label for bar in bars[:: len(bars) // _TIME_LABELS]],
    )


def _by_series(interval: Interval, mechanism: str | None) -> dict[str, int]:
    counts = dict.fromkeys(SERIES, 0)
    for (counted, outcome), amount in interval.counts.items():
        if mechanism in (None, counted) and outcome in _SERIES_OF:
            counts[_SERIES_OF[outcome]] += amount
    return counts


def _ceiling(highest: int) -> int:
    """A round number above every bar, whose quarters are round too."""
    quarters = (digit * 10**power for power in count() for digit in (1, 2, 3, 4, 5, 6, 8))
    return next(int(4 * quarter) for quarter in quarters if 4 * quarter * 0.97 >= highest)


def _stack(counts: dict[str, int], ceiling: int) -> list[Segment]:
    segments, top = [], 100.0
    for series, amount in counts.items():
        if amount:
            height = max(100 * amount / ceiling, _LEAST_HEIGHT)
            top -= height
            segments.append(Segment(series, round(top, 2), round(height, 2)))
    return segments


def _short(number: int) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return str(number)
