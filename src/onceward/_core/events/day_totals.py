"""What a row of the totals table holds: counts, and the exact sum of every numeric property."""

from collections.abc import Iterable, Iterator
from decimal import MAX_PREC, Context, Decimal, localcontext
from typing import Any

import msgspec
from msgspec import Raw, Struct

from onceward._base import jsontext
from onceward._base.times import DAY_MS
from onceward._core.events.stored import Span, Stored, day_of, times_of
from onceward._store.tables.totals import WHOLE_ORG, TotalKey, TotalRow

#: Stored numbers have bounded exponents, so their sums never come near this and never round.
EXACT = Context(prec=MAX_PREC)
#: Decimal would also take underscores, and the digits of other scripts.
_IN_A_NUMBER = "0123456789.+-eE "
#: With its quotes.
_LONGEST_NUMBER = jsontext.MAX_EXPONENT + 2
_MOST_NUMBERS_KEPT = 50_000


class Sum(Struct, array_like=True, gc=False):
    #: How many events had a number in the property.
    count: int
    #: An int or a Decimal.
    value: Any


class Counted(Struct, array_like=True, gc=False):
    count: int
    sums: dict[str, Sum]


ByType = dict[str, Counted]

decode_by_type = msgspec.json.Decoder(ByType, float_hook=Decimal).decode
_decode_properties = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_value = msgspec.json.Decoder(float_hook=str).decode


def midnight_from(moment_ms: int) -> int:
    return -(-moment_ms // DAY_MS) * DAY_MS


def number_in(value: object) -> int | Decimal | None:
    """Metronome advises sending numbers as text, and a CSV file has nothing else."""
    if type(value) is int or type(value) is Decimal:
        return value
    if type(value) is not str or value.strip(_IN_A_NUMBER):
        return None
    try:
        return jsontext.exact_number(value)
    except ValueError:
        return None


class _Numbers(dict[bytes, int | Decimal | None]):
    """The number in each piece of JSON. Values recur, and finding one beats reading it again."""

    def __missing__(self, text: bytes) -> int | Decimal | None:
        if len(self) > _MOST_NUMBERS_KEPT:
            self.clear()
        number = self[text] = number_in(_decode_value(text))
        return number


class DayTotal(Struct, gc=False):
    after: int
    through: int
    by_type: ByType

    @property
    def count(self) -> int:
        return sum(counted.count for counted in self.by_type.values())


class DayTotals:
    """Rows in the making."""

    def __init__(self) -> None:
        self.totals: dict[tuple[str, int, int, bool], DayTotal] = {}
        self._numbers = _Numbers()

    def add_events(self, events: list[Stored], span: Span, known_at: int) -> None:
        """Spans must come in order."""
        totals, numbers, (after, through) = self.totals, self._numbers, span
        moments = times_of([event.timestamp for event in events])
        with localcontext(EXACT):
            for event, day in zip(events, map(day_of, moments), strict=True):
                key = event.customer_id, day, known_at, False
                if (total := totals.get(key)) is None:
                    total = totals[key] = DayTotal(after, through, {})
                total.through = through
                if not event.customer_id:  # Erased. Its span stays, so that a backfill finds it.
                    continue
                if (counted := total.by_type.get(event.event_type)) is None:
                    counted = total.by_type[event.event_type] = Counted(0, {})
                counted.count += 1
                if not event.properties:
                    continue
                for name, text in _decode_properties(event.properties).items():
                    if len(text) > _LONGEST_NUMBER or (number := numbers[bytes(text)]) is None:
                        continue
                    if (found := counted.sums.get(name)) is None:
                        counted.sums[name] = Sum(1, number)
                    else:
                        found.count += 1
                        found.value += number

    def add(self, key: TotalKey, other: DayTotal, sign: int = 1) -> None:
        if (total := self.totals.get(key)) is None:
            total = self.totals[key] = DayTotal(other.after, other.through, {})
        total.after, total.through = (
            min(total.after, other.after),
            max(total.through, other.through),
        )
        with localcontext(EXACT):
            for event_type, more in other.by_type.items():
                _add_counted(total.by_type, event_type, more, sign)

    def add_rows(self, rows: Iterable[TotalRow]) -> None:
        for row in rows:
            self.add(row.key, total_in(row))

    def add_whole_org(self) -> dict[str, int]:
        """Add the rows that cover all names, and give each name's number of events."""
        counts: dict[str, int] = {}
        for key, total in list(self):
            if key.name != WHOLE_ORG:
                counts[key.name] = counts.get(key.name, 0) + total.count
                self.add(key._replace(name=WHOLE_ORG), total)
        return counts

    def rows(self) -> list[TotalRow]:
        return [
            TotalRow(0, key, total.after, total.through, jsontext.encode(total.by_type))
            for key, total in self
        ]

    def __iter__(self) -> Iterator[tuple[TotalKey, DayTotal]]:
        return ((TotalKey(*key), total) for key, total in self.totals.items())


def total_in(row: TotalRow) -> DayTotal:
    return DayTotal(row.after, row.through, decode_by_type(row.document))


def _add_counted(by_type: ByType, event_type: str, more: Counted, sign: int) -> None:
    """What comes to nothing is removed, so that an erasure leaves no trace of a name."""
    if (counted := by_type.get(event_type)) is None:
        counted = by_type[event_type] = Counted(0, {})
    counted.count += sign * more.count
    for name, other in more.sums.items():
        if (found := counted.sums.get(name)) is None:
            found = counted.sums[name] = Sum(0, 0)
        found.count += sign * other.count
        found.value += sign * other.value
        if not found.count:
            del counted.sums[name]
    if not counted.count:
        del by_type[event_type]
