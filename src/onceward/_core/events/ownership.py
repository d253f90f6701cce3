"""Which customer an event's `customer_id` stands for, now or at an earlier time."""

from collections.abc import Collection, Iterator
from datetime import datetime

import msgspec

from onceward._base.times import to_ms
from onceward._core.mechanism import page_of, position_of
from onceward._store.contract import Transaction

_CUSTOMERS_A_READ = 200


class _Customer(msgspec.Struct, gc=False):
    id: str
    created_at: datetime
    ingest_aliases: list[str]


_decode = msgspec.json.Decoder(_Customer).decode


def owners_of(
    tx: Transaction, org: str, names: Collection[str], as_of: int | None = None
) -> dict[str, str]:
    """The customer id behind each name that has one."""
    current = tx.customers.owners(org, names)
    if as_of is None:
        return current
    # Read second, so that a change made in between is undone too. The oldest change prevails.
    earlier = current | dict(tx.customers.alias_changes(org, as_of))
    owners = {name: owner for name in names if (owner := earlier.get(name))}
    # The names that a customer is created with are in no change.
    customers = _customers(tx, org, list(set(owners.values())))
    later = {customer.id for customer in customers if to_ms(customer.created_at) > as_of}
    return {name: owner for name, owner in owners.items() if owner not in later}


def names_of(tx: Transaction, org: str, name: str, as_of: int | None = None) -> set[str]:
    """Every name that stands for the same customer as this one."""
    if not (owner := owners_of(tx, org, [name], as_of).get(name)):
        return {name}
    names = {owner, *_decode(tx.customers.get(org, owner) or b"").ingest_aliases}
    if as_of is None:
        return names
    names.update(name for name, had in tx.customers.alias_changes(org, as_of) if had == owner)
    return {name for name, had in owners_of(tx, org, names, as_of).items() if had == owner}


def _customers(tx: Transaction, org: str, ids: list[str]) -> Iterator[_Customer]:
    for start in range(0, len(ids), _CUSTOMERS_A_READ):
        some = ids[start : start + _CUSTOMERS_A_READ]
        for archived in (False, True):
            after: str | None = ""
            while after is not None:
                rows = tx.customers.page(org, archived, some, position_of(after), len(some))
                page = page_of(rows, len(some), _decode)
                yield from page
                after = page.next
