"""What could not become an event, or could not be passed on."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol


class LetterRow(NamedTuple):
    org: str
    #: The same for each resend.
    identity: bytes
    transaction_id: bytes
    document: bytes


class LetterHead(NamedTuple):
    org: str
    number: int
    identity: bytes
    transaction_id: bytes


class DeadLetterTable(Protocol):
    def add(self, rows: Sequence[LetterRow], now: int) -> None:
        """Number rows of distinct identities in order. A known one only gets the new document."""

    def newest(
        self, org: str, transaction_id: bytes | None, before: int, limit: int
    ) -> list[tuple[int, int, bytes]]:
        """The number, time and document of each, newest first."""

    def count(self, org: str, at_most: int) -> int: ...

    def heads(self, after: tuple[str, int], limit: int) -> list[LetterHead]:
        """The letters of every org that follow an org and a number, in that order."""

    def numbers_of(self, org: str, identities: Collection[bytes]) -> list[int]: ...

    def delete(self, org: str, numbers: Collection[int]) -> int:
        """Delete letters and their resends, and say how many letters there were."""

    def ask_to_resend(self, org: str, consumer: str, numbers: Collection[int]) -> None: ...

    def resends(self, org: str, consumer: str, limit: int) -> list[int]:
        """The numbers of the oldest letters that the consumer is to send again."""

    def resending(self, org: str, lowest: int, highest: int) -> set[int]:
        """The same for any consumer, within a range of numbers."""

    def end_resends(self, org: str, numbers: Collection[int]) -> None: ...
