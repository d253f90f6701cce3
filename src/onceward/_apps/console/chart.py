"""Amounts over time, laid out as stacked bars. Heights are percentages of the plot."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

#: By series.
Amounts = Mapping[str, int | Decimal]

#: One conflict among a million new requests must still be seen.
_LEAST_HEIGHT = 0.8
_TIME_LABELS = 6


class Segment(NamedTuple):
    series: str
    top: float
    height: float


class Bar(NamedTuple):
    label: str
    amounts: Amounts
    segments: list[Segment]


class Chart(NamedTuple):
    bars: list[Bar]
    #: From the top down.
    amount_labels: list[str]
    time_labels: list[str]


def lay_out(columns: Sequence[tuple[str, Amounts]]) -> Chart:
    """Takes a label and the amounts for each bar. An amount below zero is not drawn."""
    ceiling = _ceiling(max(Decimal(sum(amounts.values())) for _, amounts in columns))
    return Chart(
        [Bar(label, amounts, _stack(amounts, ceiling)) for label, amounts in columns],
        [_short(ceiling * quarter / 4) for quarter in range(4, -1, -1)],
        [label for label, _ in columns[:: len(columns) // _TIME_LABELS]],
    )


def _ceiling(highest: Decimal) -> Decimal:
    """A round number above every bar, whose quarters are round too."""
    quarter = highest * Decimal("0.258") if highest > 0 else Decimal(1)
    unit = Decimal(10) ** max(quarter.adjusted(), 0 if highest >= 1 else quarter.adjusted())
    return 4 * unit * next(digit for digit in (1, 2, 3, 4, 5, 6, 8, 10) if digit * unit >= quarter)


def _stack(amounts: Amounts, ceiling: Decimal) -> list[Segment]:
    segments, top = [], 100.0
    for series, amount in amounts.items():
        if amount > 0:
            height = max(float(100 * amount / ceiling), _LEAST_HEIGHT)
            top -= height
            segments.append(Segment(series, round(top, 2), round(height, 2)))
    return segments


def _short(number: Decimal) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= size:
            return f"{float(number / size):g}{suffix}"
    return f"{float(number):g}"
