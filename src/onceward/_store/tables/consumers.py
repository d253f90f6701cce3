"""How far each named reader of an org's feed has come."""

from typing import Protocol


class ConsumerTable(Protocol):
    def position(self, org: str, name: str) -> int | None:
        """The position of the last event that it is done with, if there is such a consumer."""

    def lock(self, org: str, name: str) -> int:
        """The same, and nobody else moves it until this transaction ends. Creates it if need be."""

    def move(self, org: str, name: str, position: int, now: int) -> None:
        """The consumer must be locked. This ends its stall."""

    def offer(self, org: str, name: str, position: int) -> int:
        """Note how far a locked consumer may pass events on, and give what was noted before."""

    def reached(self, org: str) -> list[tuple[str, int]]:
        """How far each has moved or offered. Neither changes until this transaction ends."""

    def stall(self, org: str, name: str, document: bytes) -> None:
        """Note why a locked consumer cannot go on."""

    def stalls(self, org: str) -> list[tuple[str, bytes]]: ...

    def all(self, org: str) -> list[tuple[str, int, int]]:
        """The name, position and time of the last move of each, by name."""

    def delete(self, org: str, name: str) -> bool: ...
