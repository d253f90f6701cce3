"""Counts and exact sums of events."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from decimal import Decimal, localcontext
from typing import Any, Literal

from msgspec import Struct, to_builtins

from onceward._base.errors import InvalidInput
from onceward._core.events.day_totals import EXACT, ByType
from onceward._core.mechanism import Page, check_text

DIMENSIONS = ("customer", "event_type", "day")


class Total(Struct, gc=False):
    """The usage of one group. A field that the totals were not grouped by is None."""

    #: A customer's id, or for unmatched usage the value that was sent.
    customer_id: str | None
    event_type: str | None
    #: In UTC.
    day: date | None
    count: int
    sum: Decimal | None
    #: How many of the events had no number in the property, and so added nothing to `sum`.
    not_summed: int | None


class Usage(Struct):
    """The totals that answer one question, in order of customer, event type and day."""

    matched: list[Total]
    #: Usage whose `customer_id` is no customer's id or alias.
    unmatched: list[Total]


def with_sums_as_text(usage: Usage) -> dict[str, list[dict[str, Any]]]:
    """In plain digits. Most readers of JSON would round a long number."""
    plain: dict[str, list[dict[str, Any]]] = to_builtins(usage)
    for total in plain["matched"] + plain["unmatched"]:
        if "E" in (total["sum"] or ""):
            total["sum"] = f"{Decimal(total['sum']):f}"
    return plain


class Period(Struct):
    """The usage of one day or month, in UTC."""

    start: date
    count: int
    #: The sum of each property that held a number.
    sums: dict[str, Decimal]


class UnmatchedName(Struct, gc=False):
    """A `customer_id` that matches no customer, and its number of events."""

    customer_id: str
    count: int


class Unmatched(Struct):
    """The usage that no customer would be billed for."""

    #: The values with the most events first.
    names: Page[UnmatchedName]
    #: How many events were looked at, and how many of them matched no customer.
    scanned: int
    count: int
    #: Whether that was every event.
    complete: bool


class _Cell(Struct, gc=False):
    count: int = 0
    sum: int | Decimal = 0
    summed: int = 0


_Group = tuple[Any, Any, Any]


class Tally:
    """Adds usage up by the customer's name as sent. Names are resolved once, at the end."""

    def __init__(self, by: Collection[str], property: str | None) -> None:
        self._by = set(by.replace(",", " ").split() if isinstance(by, str) else by)
        if unknown := self._by.difference(DIMENSIONS):
            raise InvalidInput(
                f"Totals can be by {', '.join(DIMENSIONS)}, not by {unknown.pop()!r:.60}."
            )
        self._property = None if property is None else check_text("sum", property, 1024)
        self._cells: defaultdict[_Group, _Cell] = defaultdict(_Cell)

    def add(self, name: str, day: int, by_type: ByType) -> None:
        typed, when = "event_type" in self._by, date.fromordinal(day) if "day" in self._by else None
        for event_type, counted in by_type.items():
            cell = self._cells[name, event_type if typed else None, when]
            cell.count += counted.count
            if self._property and (found := counted.sums.get(self._property)):
                cell.summed += found.count
                cell.sum = EXACT.add(cell.sum, found.value)

    def names(self) -> set[str]:
        return {name for name, _, _ in self._cells}

    def usage(self, owners: Mapping[str, str]) -> Usage:
        groups = [group for group, cell in self._cells.items() if cell.count > 0]
        matched = (group for group in groups if group[0] in owners)
        unmatched = (group for group in groups if group[0] not in owners)
        return Usage(self._totals(matched, owners), self._totals(unmatched, owners))

    def _totals(self, groups: Iterable[_Group], owners: Mapping[str, str]) -> list[Total]:
        totals: dict[_Group, Any] = {}
        nothing = (Decimal(0), 0) if self._property else (None, None)
        by_customer = "customer" in self._by
        with localcontext(EXACT):
            for group in groups:
                cell, (name, event_type, day) = self._cells[group], group
                merged = (owners.get(name, name) if by_customer else None, event_type, day)
                total = totals.get(merged) or totals.setdefault(merged, Total(*merged, 0, *nothing))
                total.count += cell.count
                if self._property:
                    total.sum += cell.sum
                    total.not_summed += cell.count - cell.summed
        return [totals[group] for group in sorted(totals)]


class Timeline:
    """Adds usage up by day or month."""

    def __init__(self, period: Literal["day", "month"]) -> None:
        if period not in ("day", "month"):
            raise InvalidInput(f"period is day or month, not {period!r:.60}.")
        self._monthly = period == "month"
        self._counts: defaultdict[date, int] = defaultdict(int)
        self._cells: defaultdict[date, defaultdict[str, _Cell]] = defaultdict(
            lambda: defaultdict(_Cell)
        )

    def add(self, name: str, day: int, by_type: ByType) -> None:
        start = date.fromordinal(day)
        start = start.replace(day=1) if self._monthly else start
        for counted in by_type.values():
            self._counts[start] += counted.count
            for property, found in counted.sums.items():
                cell = self._cells[start][property]
                cell.summed += found.count
                cell.sum = EXACT.add(cell.sum, found.value)

    def periods(self) -> list[Period]:
        return [
            Period(start, count, self._sums(start))
            for start, count in sorted(self._counts.items())
            if count > 0
        ]

    def _sums(self, start: date) -> dict[str, Decimal]:
        cells = sorted(self._cells[start].items(), key=lambda entry: entry[0])
        return {property: Decimal(cell.sum) for property, cell in cells if cell.summed}
