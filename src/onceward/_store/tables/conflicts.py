"""Duplicates of events that differed from their first copy."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol


class ConflictRow(NamedTuple):
    #: The same for each resend of one copy.
    identity: bytes
    transaction_id: bytes
    #: The row goes when retention deletes the feed up to here.
    position: int
    #: The `customer_id` of each copy.
    first_name: bytes
    copy_name: bytes
    document: bytes


class ConflictTable(Protocol):
    def add(self, org: str, rows: Sequence[ConflictRow], now: int, most_kept: int) -> None:
        """Keep the first row with each identity, and drop the oldest. The feed must be locked."""

    def newest(
        self, org: str, transaction_id: bytes | None, before: int, limit: int
    ) -> list[tuple[int, int, bytes]]:
        """The number, time and document of each, newest first."""

    def count(self, org: str, since: int) -> int:
        """How many were first seen after that time."""

    def delete_for(self, org: str, names: Collection[str]) -> int:
        """Delete those in which either copy has one of these names."""
