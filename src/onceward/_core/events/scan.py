"""A pass over the selected events for an export, a page at a time."""

from collections.abc import Callable
from typing import Generic

from onceward._core.events.ownership import names_of
from onceward._core.events.selection import Row, Selection
from onceward._core.events.stored import joined, page_in
from onceward._store.contract import Transaction
from onceward._store.tables.totals import WHOLE_ORG


class Scan(Generic[Row]):
    """Covers the events that were in the feed when it began, less those voided or erased."""

    def __init__(
        self, tx: Transaction, org: str, selection: Selection, decode: Callable[[bytes], list[Row]]
    ) -> None:
        self._org = org
        self._selection = selection
        self._decode = decode
        self._names = names_of(tx, org, selection.customer) if selection.customer else None
        # The totals know where those that they hold are, so the rest of the feed is not read.
        totals, days = tx.events.totals, (selection.first_day, selection.last_day)
        totalled = totals.mark(org).position
        span = totals.span(org, self._names or [WHOLE_ORG], *days)
        self.end = tx.events.head(org)
        self._spans = joined([span, (totalled, self.end)])

    def page(self, tx: Transaction, after: int) -> tuple[list[Row], int]:
        """The rows of the page past a position, and the position at which it ends."""
        left = [(max(after, start), end) for start, end in self._spans if end > after]
        if not left:
            return [], self.end
        chunks, end = page_in(tx, self._org, left[0])
        voided = tx.events.voided(self._org, left[0][0], end)
        rows: list[Row] = []
        for chunk in chunks:
            held = self._decode(chunk.events)
            first = chunk.last_position - len(held) + 1
            rows += (
                [row for at, row in enumerate(held, first) if at not in voided] if voided else held
            )
        return self._selection.among(rows, self._names), end
