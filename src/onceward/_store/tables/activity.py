"""What operators look back on: manual changes, and counts of what happened."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct


class Tally(Struct, gc=False):
    #: Empty for what belongs to the whole store.
    org: str
    #: A stretch of time. Like `name`, it is short ASCII that the store does not look inside.
    bucket: str
    name: str
    amount: int
    #: When the bucket may be deleted, the same for all of its tallies. None: never.
    expires_at: int | None


class ActivityTable(Protocol):
    def record(self, org: str, subject: bytes, document: bytes) -> None:
        """Keep a manual change for good. `subject` is a digest of what it was made to."""

    def changes(
        self, org: str, subject: bytes | None, before: int, limit: int
    ) -> list[tuple[int, bytes]]:
        """Positions and documents of one subject or all, newest first. `before=0` sets no bound."""

    def add(self, tallies: Sequence[Tally]) -> None:
        """Add to counters. No two tallies have the same org, bucket and name."""

    def tallies(self, org: str, buckets: Sequence[str]) -> list[tuple[str, str, int]]:
        """The bucket, name and amount of each counter in these buckets, in any order."""

    def sweep(self, limit: int) -> int:
        """Delete up to `limit` expired counters of any org, and say how many went."""
