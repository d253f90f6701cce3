"""Counts and exact sums of events."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, date, datetime
from decimal import MAX_PREC, Context, Decimal, localcontext
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from sys import intern
from typing import Any

from msgspec import Struct, defstruct, to_builtins
from msgspec.json import Decoder

from onceward import jsontext
from onceward.errors import InvalidInput
from onceward.mechanism import check_text

DIMENSIONS = ("customer", "event_type", "day")

#: Stored numbers have bounded exponents, so their sums never come near this and never round.
_EXACT = Context(prec=MAX_PREC)
#: Decimal would also take underscores, and the digits of other scripts.
_IN_A_NUMBER = "0123456789.+-eE "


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


decode_counted = Decoder(list[Counted]).decode


@lru_cache(maxsize=64)
def _reader_of(property: str) -> tuple[Callable[[bytes], list[Any]], Callable[[Any], Any]]:
    """A decoder that skips every other property, and what gives this one's value in a row.

    Fractions stay text, which `_number_in` reads exactly.
    """
    try:
        one = defstruct("One", [("value", Any, None)], rename={"value": property}, frozen=True)
    except ValueError:  # A field's name cannot hold a quote, a backslash or a control character.
        decode = Decoder(list[_Summed], float_hook=str).decode
        return decode, lambda row: row.properties.get(property)
    row: Any = defstruct("Row", [("properties", one, one())], bases=(Counted,), gc=False)
    return Decoder(list[row], float_hook=str).decode, attrgetter("properties.value")


class _Cell(Struct, gc=False):
    count: int = 0
    sum: int | Decimal = 0
    not_summed: int = 0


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
        self.decode: Any = decode_counted
        if self._property:
            self.decode, self._value_of = _reader_of(self._property)
        self._cells: defaultdict[_Group, _Cell] = defaultdict(_Cell)

    def add(self, rows: list[Any]) -> None:
        by, absent = self._by, repeat(None)
        # Interned, so that finding a group compares no text.
        names = [intern(row.customer_id) for row in rows]
        types = [intern(row.event_type) for row in rows] if "event_type" in by else absent
        days = [row.timestamp.astimezone(UTC).date() for row in rows] if "day" in by else absent
        cells = list(map(self._cells.__getitem__, zip(names, types, days, strict=False)))
        for cell in cells:
            cell.count += 1
        if self._property:
            with localcontext(_EXACT):
                for cell, value in zip(cells, map(self._value_of, rows), strict=True):
                    if type(value) is int or (value := _number_in(value)) is not None:
                        cell.sum += value
                    else:
                        cell.not_summed += 1

    def names(self) -> set[str]:
        return {name for name, _, _ in self._cells}

    def usage(self, owners: Mapping[str, str]) -> Usage:
        matched = (group for group in self._cells if group[0] in owners)
        unmatched = (group for group in self._cells if group[0] not in owners)
        return Usage(self._totals(matched, owners), self._totals(unmatched, owners))

    def _totals(self, groups: Iterable[_Group], owners: Mapping[str, str]) -> list[Total]:
        totals: dict[_Group, Any] = {}
        nothing = (Decimal(0), 0) if self._property else (None, None)
        by_customer = "customer" in self._by
        with localcontext(_EXACT):
            for group in groups:
                cell, (name, event_type, day) = self._cells[group], group
                merged = (owners.get(name, name) if by_customer else None, event_type, day)
                total = totals.get(merged) or totals.setdefault(merged, Total(*merged, 0, *nothing))
                total.count += cell.count
                if self._property:
                    total.sum += cell.sum
                    total.not_summed += cell.not_summed
        return [totals[group] for group in sorted(totals)]


def _number_in(value: object) -> Decimal | None:
    """Metronome advises sending numbers as text, and a CSV file has nothing else."""
    if type(value) is not str or value.strip(_IN_A_NUMBER):
        return None
    try:
        return jsontext.exact_number(value)
    except ValueError:
        return None
