"""The values of `customer_id` that stand for no customer."""

from collections import Counter

from onceward._base.errors import InvalidInput
from onceward._core.events.model import MAX_NAME_LENGTH
from onceward._core.events.stored import numbered, visit_chunks
from onceward._core.events.totals import Unmatched, UnmatchedName
from onceward._core.mechanism import Page, check_limit, check_text, position_of
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.events import Chunk


class UnmatchedQuery:
    def __init__(
        self, org: str, prefix: str = "", after: str | None = None, limit: int = 100
    ) -> None:
        self._org = org
        self._prefix = prefix and check_text("prefix", prefix, MAX_NAME_LENGTH)
        self._skip = position_of(after)
        self._limit = check_limit(limit)

    def among_totalled(self, head: int, tx: Transaction) -> Unmatched:
        """It is complete if the totals have reached `head`."""
        table = tx.events.totals
        totalled = table.mark(self._org).position
        names = table.unmatched(self._org, self._prefix, self._skip, self._limit + 1)
        count = table.count_unmatched(self._org, self._prefix)
        return Unmatched(self._page(names), totalled, count, complete=totalled >= head)

    async def among_newest(self, store: Store, head: int, newest: int) -> Unmatched:
        def add(chunk: Chunk, voided: dict[int, int]) -> None:
            counts.update(
                e.customer_id for at, e in numbered(chunk) if at > start and at not in voided
            )

        if not isinstance(newest, int) or newest < 1:
            raise InvalidInput(f"newest must be a number of events or None, not {newest!r}.")
        start, counts = max(0, head - newest), Counter[str]()
        await visit_chunks(store, self._org, [(start, head)], add)
        owners = await store.read(lambda tx: tx.customers.owners(self._org, counts))
        names = [
            (name, count)
            for name, count in sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
            if name and name not in owners and name.startswith(self._prefix)
        ]
        count = sum(count for _, count in names)
        return Unmatched(self._page(names[self._skip :]), counts.total(), count, start == 0)

    def _page(self, names: list[tuple[str, int]]) -> Page[UnmatchedName]:
        following = str(self._skip + self._limit) if len(names) > self._limit else None
        return Page([UnmatchedName(*entry) for entry in names[: self._limit]], following)
