"""Customers, and the ingest aliases that each belong to one of them at a time."""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any
from uuid import uuid4

from msgspec import Struct

from onceward._base import jsontext
from onceward._base.errors import AliasTaken, InvalidInput, NotFound
from onceward._base.times import from_ms
from onceward._core import audit
from onceward._core.mechanism import (
    Mechanism,
    Page,
    check_limit,
    check_text,
    check_texts,
    is_record_id,
    page_of,
    position_of,
    reads,
    writes,
)
from onceward._store.contract import Transaction

MAX_ALIASES = 2000
MAX_ALIAS_LENGTH = 128
#: A longer name is cut, as Metronome cuts it.
MAX_NAME_LENGTH = 160
#: So that an entry in the record of changes stays small.
_ALIASES_RECORDED = 20
_SEARCHED_A_PAGE = 2000
_ASCII_WORD = re.compile("[A-Za-z0-9]+")


class Customer(Struct):
    """Whoever usage belongs to. Events name it by its id or by one of its aliases."""

    id: str
    name: str
    ingest_aliases: list[str]
    custom_fields: dict[str, str]
    created_at: datetime
    updated_at: datetime
    archived_at: datetime | None = None
    #: Anything else that was given at creation.
    details: dict[str, Any] = {}


_decode = jsontext.Reader(Customer).trusted
_custom_fields = jsontext.Reader(dict[str, str])
_details = jsontext.Reader(dict[str, Any])


class Customers(Mechanism):
    """`once.customers`: customers, and the ingest aliases that each belong to only one."""

    @writes
    def create(
        self,
        tx: Transaction,
        name: str,
        *,
        ingest_aliases: Sequence[str] = (),
        custom_fields: Mapping[str, str] | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> Customer:
        """Create a customer, or raise `AliasTaken` and create nothing."""
        now = from_ms(tx.now)
        customer = Customer(
            id=str(uuid4()),
            name=_check_name(name),
            ingest_aliases=_check_aliases(ingest_aliases),
            custom_fields=_custom_fields.convert(custom_fields) if custom_fields else {},
            created_at=now,
            updated_at=now,
            details=_details.convert(details) if details else {},
        )
        # Its id is claimed like an alias, so that no other customer can take that as one.
        self._claim(tx, customer.id, [*customer.ingest_aliases, customer.id])
        tx.customers.insert(self.org, customer.id, jsontext.encode(customer))
        return customer

    @writes
    def set_ingest_aliases(
        self,
        tx: Transaction,
        id: str,
        aliases: Sequence[str],
        *,
        why: str = "No reason was given.",
        who: str | None = None,
    ) -> Customer:
        """Replace all of a customer's aliases. This works on an archived customer too.

        Usage follows its alias, so a change goes in the record of changes.
        """
        wanted = _check_aliases(aliases)
        customer = self._get(tx, id, lock=True)
        had = {id, *customer.ingest_aliases}
        if added := [alias for alias in wanted if alias not in had]:
            self._claim(tx, id, added)
            tx.customers.note_alias_changes(self.org, added, None, tx.now)
        if removed := sorted(had - {id, *wanted}):
            tx.customers.release_names(self.org, id, removed)
            tx.customers.note_alias_changes(self.org, removed, id, tx.now)
        if added or removed:
            changes = {"added": _listed(added), "removed": _listed(removed)}
            audit.record(tx, self.org, "customer.aliases", id, who, why, **changes)
        customer.ingest_aliases = wanted
        return self._save(tx, customer)

    @writes
    def set_name(self, tx: Transaction, id: str, name: str) -> Customer:
        """Rename a customer, archived or not. A name is cut to 160 characters."""
        customer = self._get(tx, id, lock=True)
        customer.name = _check_name(name)
        return self._save(tx, customer)

    @writes
    def archive(self, tx: Transaction, id: str) -> Customer:
        """Archive a customer for good. It keeps its aliases."""
        customer = self._get(tx, id, lock=True)
        if customer.archived_at:
            return customer
        customer.archived_at = from_ms(tx.now)
        return self._save(tx, customer)

    @reads
    def get(self, tx: Transaction, id: str) -> Customer:
        """The customer with this id. Raises `NotFound`."""
        return self._get(tx, id)

    @reads
    def match(self, tx: Transaction, names: Collection[str]) -> dict[str, str]:
        """The customer id that each of these ids or aliases stands for now, where there is one."""
        if isinstance(names, str):
            raise InvalidInput("Pass a list of ids or aliases, even if there is only one.")
        return tx.customers.owners(self.org, names)

    def _get(self, tx: Transaction, id: str, *, lock: bool = False) -> Customer:
        document = tx.customers.get(self.org, id, lock=lock) if is_record_id(id) else None
        if document is None:
            raise NotFound(f"No customer has the id {id!r:.200}. List customers to find it.")
        return _decode(document)

    def _save(self, tx: Transaction, customer: Customer) -> Customer:
        customer.updated_at = from_ms(tx.now)
        archived = customer.archived_at is not None
        tx.customers.update(self.org, customer.id, jsontext.encode(customer), archived)
        return customer

    def _claim(self, tx: Transaction, id: str, names: Sequence[str]) -> None:
        aliases = len(names) - names.count(id)
        # A name with no owner after our claim was freed in between, so it is claimed again.
        while names:
            if tx.customers.claim_names(self.org, id, names) == len(names):
                break
            owners = tx.customers.owners(self.org, names)
            for name in names:
                if owners.get(name, id) != id:
                    self._count_in_transaction("aliases", "conflict")
                    raise AliasTaken(
                        f"There is an ingest alias conflict: {name!r} belongs to customer "
                        f"{owners[name]}. Remove it from that customer first, or choose another.",
                        conflicting_id=owners[name],
                        conflicting_value=name,
                    )
            names = [name for name in names if name not in owners]
        self._count_in_transaction("aliases", "new", aliases)

    @reads
    def search(
        self, tx: Transaction, text: str, *, after: str | None = None, limit: int = 100
    ) -> Page[Customer]:
        """Customers with this text in their name, id or an alias, in any case, archived or not.

        Among very many customers, a page may be short or empty and still have a `next`.
        """
        wanted, limit = check_text("text", text, MAX_NAME_LENGTH).casefold(), check_limit(limit)
        word = max(_ASCII_WORD.findall(text), key=len, default="")
        rows = tx.customers.containing(self.org, word, position_of(after), _SEARCHED_A_PAGE)
        page = Page[Customer]()
        for position, document in rows:
            if not document:  # The page has reached its size in bytes.
                return page
            customer = _decode(document)
            names = customer.name, customer.id, *customer.ingest_aliases
            if any(wanted in name.casefold() for name in names):
                if len(page) == limit:
                    return page
                page.append(customer)
            page.next = str(position)
        return page if len(rows) == _SEARCHED_A_PAGE else Page(page)

    @reads
    def list(
        self,
        tx: Transaction,
        *,
        ingest_alias: str | None = None,
        ids: Sequence[str] | None = None,
        archived: bool = False,
        after: str | None = None,
        limit: int = 100,
    ) -> Page[Customer]:
        """The active customers, or the archived ones, oldest first."""
        if isinstance(ids, str):
            raise InvalidInput("Pass a list of ids, even if there is only one.")
        wanted = None if ids is None else set(filter(is_record_id, ids))
        if ingest_alias is not None:
            alias = check_text("ingest_alias", ingest_alias, MAX_ALIAS_LENGTH)
            owner = set(tx.customers.owners(self.org, [alias]).values())
            wanted = owner if wanted is None else owner & wanted
        rows = tx.customers.page(
            self.org, archived, wanted, position_of(after), check_limit(limit) + 1
        )
        return page_of(rows, limit, _decode)


def _listed(aliases: list[str]) -> str:
    more = len(aliases) - _ALIASES_RECORDED
    return ", ".join(aliases[:_ALIASES_RECORDED]) + (f" and {more:,} more" if more > 0 else "")


def _check_name(name: str) -> str:
    cut = name[:MAX_NAME_LENGTH] if isinstance(name, str) else name
    return check_text("name", cut, MAX_NAME_LENGTH)


def _check_aliases(aliases: Sequence[str]) -> list[str]:
    return check_texts("ingest_aliases", aliases, MAX_ALIAS_LENGTH, MAX_ALIASES)
