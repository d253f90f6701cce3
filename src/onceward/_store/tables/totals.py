"""Events added up by customer and day, so that a total need not read the events themselves."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from onceward._store.cipher import Cipher, place_of

#: The name of the rows that cover a whole org. No event has it as its `customer_id`.
WHOLE_ORG = ""
#: A row of this size is not added to, so that a day with many properties makes several rows.
FULL_ROW_BYTES = 64 * 1024


class TotalKey(NamedTuple):
    #: The events' `customer_id`, as it was sent.
    name: str
    #: The ordinal of their timestamps' UTC date.
    day: int
    #: The midnight that followed their acceptance, or the moment at which they were voided.
    known_at: int
    #: Whether the row takes voided events away, and so has negative amounts.
    voids: bool


class TotalRow(NamedTuple):
    """Rows add up, also those with one key."""

    id: int
    key: TotalKey
    #: Its events are in the chunks between these feed positions.
    after: int
    through: int
    document: bytes


class Mark(NamedTuple):
    #: The rows hold every event up to this position, and no other.
    position: int
    #: Rises when events are erased, which spoils any sum that was made beforehand.
    erasures: int


def row_of(cipher: Cipher, org: str, stored: Sequence[Any]) -> TotalRow:
    id, name, day, known_at, voids, after, through, document = stored
    plain = cipher.decrypt(document, place_of("day_totals", org, name, day, known_at, through))
    return TotalRow(id, TotalKey(name.decode(), day, known_at, bool(voids)), after, through, plain)


def stored_row(cipher: Cipher, org: str, row: TotalRow) -> tuple[object, ...]:
    """The columns that follow the id and org."""
    name, day, known_at, voids = row.key
    place = place_of("day_totals", org, name, day, known_at, row.through)
    document = cipher.encrypt(row.document, place)
    return name.encode(), day, known_at, voids, row.after, row.through, document


def starting_with(prefix: str) -> tuple[bytes, bytes]:
    """The bounds of the names that start so. No text holds the byte 0xff."""
    return prefix.encode(), prefix.encode() + b"\xff"


class TotalsTable(Protocol):
    """Whoever changes an org's rows must have locked its mark. Ranges of days include both ends."""

    def mark(self, org: str, *, lock: bool = False) -> Mark: ...

    def set_mark(self, org: str, mark: Mark) -> None: ...

    def orgs_behind(self) -> list[str]:
        """Those whose feed has gone past their mark."""

    def days(self, org: str, names: Collection[str], first: int, last: int) -> dict[int, int]:
        """The days on which these names have rows, in order, with the rows' size in bytes."""

    def rows(
        self, org: str, names: Collection[str] | None, first: int, last: int
    ) -> list[TotalRow]:
        """As they all stood at one moment. None means every name but `WHOLE_ORG`."""

    def span(self, org: str, names: Collection[str], first: int, last: int) -> tuple[int, int]:
        """The least `after` and the greatest `through` of those rows, or two zeros."""

    def with_keys(self, org: str, keys: Collection[TotalKey], *, full: bool) -> list[TotalRow]:
        """Unless `full`, only those under `FULL_ROW_BYTES`."""

    def begun_before(
        self, org: str, names: Collection[str], position: int, limit: int
    ) -> list[TotalRow]:
        """Some rows of these names whose `after` is below the position."""

    def replace(self, org: str, old_ids: Collection[int], rows: Sequence[TotalRow]) -> None:
        """Delete some rows and add others, which get ids of their own."""

    def count(self, org: str, events: Mapping[str, int]) -> None:
        """Add to the number of events of each name, and forget a name that comes to have none."""

    def unmatched(self, org: str, prefix: str, skip: int, limit: int) -> list[tuple[str, int]]:
        """A page of the names that no customer has, with their events, most events first."""

    def count_unmatched(self, org: str, prefix: str) -> int:
        """The events of all such names."""
