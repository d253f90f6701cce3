"""Checks an edit against just the parts of its contract that it names.

A contract and its edits are the record. Replaying them all would make each edit slower than the
last, inside a transaction that other orgs wait for. So what they come to is kept too, in parts.
"""

from collections.abc import Iterable
from typing import Any

from onceward._apps.server.metronome.edits import (
    CHANGEABLE_LISTS,
    CHECKED_MEMBERS,
    edited,
    named_entries,
)
from onceward._apps.server.metronome.shapes import Json, check_size
from onceward._base import jsontext
from onceward._base.fingerprint import digest
from onceward._store.contract import Transaction

_MAX_PART_BYTES = 1024 * 1024
_MAX_PART_VALUES = 80_000

#: A list's name and an entry's id.
_Place = tuple[str, str]
#: The place of what is in no list.
_TERMS = ("", "")

_decode = jsontext.Reader[Any](Any).trusted


class ContractParts:
    """The contract must be locked."""

    def __init__(self, tx: Transaction, org: str, first: Json) -> None:
        self._table = tx.resources
        self._org = org
        self._first = first

    def apply(self, edit: Json, earlier: Iterable[Json]) -> None:
        """Raise unless the edit fits. `earlier` is read only if the contract has no parts yet."""
        places = {_TERMS, *named_entries(edit)}
        before = self._load(places)
        if _TERMS not in before:
            self._save(_parts_of(edited(self._first, earlier)))
            before = self._load(places)
        contract = before.pop(_TERMS)
        for (name, _), entry in before.items():
            contract.setdefault(name, []).append(entry)
        after = _parts_of(edited(contract, [edit]))
        for (_, id), part in after.items():
            what = f"entry {id}" if id else "contract's terms"
            check_size(what, part, _MAX_PART_BYTES, _MAX_PART_VALUES)
        self._save({place: {} for place in before} | after)  # An empty part has been removed.

    def _load(self, places: Iterable[_Place]) -> dict[_Place, Json]:
        place_of = {digest(*place): place for place in places}
        found = self._table.parts(self._org, self._first["id"], place_of)
        return {place_of[name]: part for name, text in found.items() if (part := _decode(text))}

    def _save(self, parts: dict[_Place, Json]) -> None:
        documents = {digest(*place): jsontext.encode(part) for place, part in parts.items()}
        self._table.put_parts(self._org, self._first["id"], documents)


def _parts_of(contract: Json) -> dict[_Place, Json]:
    parts = {(name, one["id"]): one for name in CHANGEABLE_LISTS for one in contract.get(name, ())}
    return parts | {_TERMS: {name: contract[name] for name in contract.keys() & CHECKED_MEMBERS}}
