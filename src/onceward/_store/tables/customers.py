"""Customers in the store. A customer's id and its aliases are all names in one namespace."""

from collections.abc import Collection
from typing import Protocol


class CustomerTable(Protocol):
    def insert(self, org: str, id: str, document: bytes) -> None: ...

    def update(self, org: str, id: str, document: bytes, archived: bool) -> None: ...

    def get(self, org: str, id: str, *, lock: bool = False) -> bytes | None:
        """With `lock`, nobody else changes the customer until this transaction ends."""

    def page(
        self, org: str, archived: bool, ids: Collection[str] | None, after: int, limit: int
    ) -> list[tuple[int, bytes]]:
        """Sequence numbers and documents, oldest first. Past `PAGE_BYTES`, documents are empty."""

    def containing(self, org: str, word: str, after: int, limit: int) -> list[tuple[int, bytes]]:
        """As `page`, of all documents that hold these ASCII letters and digits, in any case."""

    def claim_names(self, org: str, id: str, names: Collection[str]) -> int:
        """Give the customer each name that nobody has, and say how many those were."""

    def release_names(self, org: str, id: str, names: Collection[str]) -> None: ...

    def owners(self, org: str, names: Collection[str]) -> dict[str, str]:
        """The customer id behind each name that has one."""

    def note_alias_changes(
        self, org: str, names: Collection[str], owner_before: str | None, now: int
    ) -> None:
        """Record that these names were just taken from that customer, or from nobody."""

    def alias_changes(self, org: str, after: int) -> list[tuple[str, str | None]]:
        """The name and earlier owner in each change after that time, newest first."""
