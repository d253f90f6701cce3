"""One customer's contracts, commits and credits, within one transaction."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import takewhile

from onceward._apps.server.call import Call
from onceward._apps.server.metronome.contract_parts import ContractParts
from onceward._apps.server.metronome.edits import edited
from onceward._apps.server.metronome.records import (
    CONTRACT,
    CONTRACT_EDIT,
    Records,
    present,
    time_of,
)
from onceward._apps.server.metronome.shapes import Json
from onceward._base.errors import InvalidInput
from onceward._core.mechanism import within
from onceward._store.contract import Transaction


class Account:
    def __init__(self, call: Call, tx: Transaction, customer_id: str) -> None:
        self.customer = within(tx, call.once.customers.get, customer_id)
        self._records = Records(call, tx)
        self._parts_of = partial(ContractParts, tx, call.once.org_name)

    def create(self, kind: str, members: Json, parent: str | None = None) -> Json:
        # The key is tried first, so that a retry is told of its first success whatever came since.
        record = self._records.create(kind, members, parent or self.customer.id)
        if self.customer.archived_at:
            raise InvalidInput(f"The customer {self.customer.id} is archived, so it cannot change.")
        return record

    def each(self, kind: str) -> Iterator[Json]:
        return self._records.each(kind, self.customer.id)

    def contract(self, id: str, *, lock: bool = False) -> Json:
        """A contract as it was created."""
        return self._records.get(CONTRACT, id, self.customer.id, lock=lock)

    def edit(self, first: Json, members: Json) -> Json:
        """Record an edit of a locked contract. If it does not fit, this raises and so undoes it."""
        edit = self.create(CONTRACT_EDIT, members, first["id"])
        if "archived_at" in first:
            raise InvalidInput(f"The contract {first['id']} is archived, so it cannot change.")
        earlier = (other for other in self.edits(first) if other["id"] != edit["id"])
        self._parts_of(first).apply(edit, earlier)
        return edit

    def edits(self, first: Json) -> Iterator[Json]:
        return self._records.each(CONTRACT_EDIT, first["id"])

    def current(self, first: Json, as_of: datetime | None = None) -> Json:
        """A contract as its edits have left it."""
        edits = self.edits(first)
        if as_of:
            edits = takewhile(lambda edit: time_of(edit, "timestamp") <= as_of, edits)
        # Taking this from the customer archives all of its contracts at one stroke, with no race.
        return present({"archived_at": self.customer.archived_at}) | edited(first, edits)
