"""What could not become an event, or could not be passed on."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol


class LetterRow(NamedTuple):
    org: str
    #: The same for each resend.
    identity: bytes
    transaction_id: bytes
    document: bytes


class DeadLetterTable(Protocol):
    def add(self, rows: Sequence[LetterRow], now: int) -> None:
        """Keep the first row with each identity, numbered in the order given."""

    def newest(
        self, org: str, transaction_id: bytes | None, before: int, limit: int
    ) -> list[tuple[int, int, bytes]]:
        """The number, time and document of each, newest first."""

    def count(self, org: str, at_most: int) -> int: ...

    def delete(self, org: str, numbers: Collection[int]) -> int: ...
