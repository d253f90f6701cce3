"""Counts and exact sums of events."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import MAX_PREC, Context, Decimal, localcontext
from functools import lru_cache
from itertools import repeat
from typing import Any

from msgspec import Struct, to_builtins

from onceward import jsontext
from onceward.errors import InvalidInput
from onceward.mechanism import check_text

DIMENSIONS = ("customer", "event_type", "day")

#: Stored numbers have bounded exponents, so their sums never come near this and never round.
_EXACT = Context(prec=MAX_PREC)
_NUMBER = re.compile(r" *[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)? *")


class Total(Struct, gc=False):
    """A field that the totals were not grouped by is None."""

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
    matched: list[Total]
    #: Usage whose `customer_id` is no customer's id or alias.
    unmatched: list[Total]

    def with_sums_as_text(self) -> dict[str, list[dict[str, Any]]]:
        """In plain digits. Most readers of JSON would round a long number."""
        plain: dict[str, list[dict[str, Any]]] = to_builtins(self)
        for total in plain["matched"] + plain["unmatched"]:
            if "E" in (total["sum"] or ""):
                total["sum"] = f"{Decimal(total['sum']):f}"
        return plain


class UnmatchedName(Struct, gc=False):
    customer_id: str
    count: int


class Unmatched(Struct):
    #: The values with the most events first.
    names: list[UnmatchedName]
    #: How many events were looked at, and how many of them matched no customer.
    scanned: int
    count: int
    #: Whether that was every event.
    complete: bool


class Counted(Struct, gc=False):
    customer_id: str
    event_type: str
    timestamp: datetime


class _Summed(Counted, gc=False):
    properties: dict[str, Any] = {}


decode_counted = jsontext.Reader(list[Counted]).trusted
_decode_summed = jsontext.Reader(list[_Summed]).trusted

_Group = tuple[Any, Any, Any]


class Tally:
    """Adds events up by the customer's name as sent. Names are resolved once, at the end."""

    def __init__(self, by: Collection[str], property: str | None) -> None:
        self._by = set(by.replace(",", " ").split() if isinstance(by, str) else by)
        if unknown := self._by.difference(DIMENSIONS):
            raise InvalidInput(
                f"Totals can be by {', '.join(DIMENSIONS)}, not by {unknown.pop()!r:.60}."
            )
        self._property = None if property is None else check_text("sum", property, 1024)
        self.decode: Any = decode_counted if property is None else _decode_summed
        self._counts: Counter[_Group] = Counter()
        self._not_summed: Counter[_Group] = Counter()
        self._sums: dict[_Group, int | Decimal] = {}

    def add(self, rows: list[Any]) -> None:
        by, absent = self._by, repeat(None)
        names = [row.customer_id for row in rows]
        types = [row.event_type for row in rows] if "event_type" in by else absent
        days = [row.timestamp.astimezone(UTC).date() for row in rows] if "day" in by else absent
        groups = list(zip(names, types, days, strict=False))
        self._counts.update(groups)
        if property := self._property:
            self._sum(groups, [row.properties.get(property) for row in rows])

    def _sum(self, groups: list[_Group], values: list[Any]) -> None:
        sums = self._sums
        with localcontext(_EXACT):
            for group, value in zip(groups, values, strict=True):
                if type(value) is str:
                    value = _number_in(value) if len(value) <= jsontext.MAX_EXPONENT else None
                if type(value) is int or type(value) is Decimal:
                    sums[group] = sums.get(group, 0) + value
                else:
                    self._not_summed[group] += 1

    def names(self) -> set[str]:
        return {name for name, _, _ in self._counts}

    def usage(self, owners: Mapping[str, str]) -> Usage:
        matched = (group for group in self._counts if group[0] in owners)
        unmatched = (group for group in self._counts if group[0] not in owners)
        return Usage(self._totals(matched, owners), self._totals(unmatched, owners))

    def _totals(self, groups: Iterable[_Group], owners: Mapping[str, str]) -> list[Total]:
        totals: dict[_Group, Any] = {}
        nothing = (Decimal(0), 0) if self._property else (None, None)
        by_customer = "customer" in self._by
        with localcontext(_EXACT):
            for group in groups:
                name, event_type, day = group
                merged = (owners.get(name, name) if by_customer else None, event_type, day)
                total = totals.get(merged) or totals.setdefault(merged, Total(*merged, 0, *nothing))
                total.count += self._counts[group]
                if self._property:
                    total.sum += self._sums.get(group, 0)
                    total.not_summed += self._not_summed.get(group, 0)
        return [totals[group] for group in sorted(totals)]


@lru_cache(maxsize=4096)
def _number_in(text: str) -> Decimal | None:
    """Metronome advises sending numbers as text, and a CSV file has nothing else."""
    if _NUMBER.fullmatch(text):
        with suppress(ValueError):
            return jsontext.exact_number(text)
    return None
