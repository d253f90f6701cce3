"""Work across a store's tables: encrypting what they hold again, and measuring them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol


class Rekeyed(NamedTuple):
    records: int
    #: Where to go on, or None at the table's end.
    next: Any


class Contents(Protocol):
    def encrypted_tables(self) -> Sequence[str]:
        """In an order in which no row moves to a table that came before."""

    def rekey(self, table: str, after: Any) -> Rekeyed:
        """Put a bounded batch under the cipher's first key, from the start if `after` is None.

        What somebody changes meanwhile is left as they wrote it.
        """

    def count_rows(self, table: str) -> int | None:
        """Quickly, so a large table's is an estimate. None if this store has no such table."""
