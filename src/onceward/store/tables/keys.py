"""Keys in the store. Every write is conditional on an owner token and safe to resend."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

#: `failed` is the part of `done` whose outcome is an error.
KeyFilter = Literal["running", "unknown", "done", "failed"]

#: An id opens with this many bytes that depend on the org and the key's text alone.
ID_PREFIX_BYTES = 6


class Claim(Struct, gc=False):
    id: bytes
    org: str
    #: The scope and text of the key, packed. The store does not look inside.
    label: bytes
    fingerprint: bytes
    credentials: bytes
    owner: int
    lease_ms: int
    #: Take the key over if this owner still has it, unfinished, and its lease has lapsed.
    replaces_lapsed: int | None = None
    #: Take the key over if it is done, and this owner finished it.
    replaces_done: int | None = None
    #: Whatever is kept or compared beside the fingerprint. The store does not look inside.
    details: bytes = b""


class Completion(Struct, gc=False):
    id: bytes
    owner: int
    outcome: bytes
    failed: bool
    retention_ms: int


class Lease(Struct, gc=False):
    id: bytes
    owner: int
    #: Counted from now. Zero makes the lease lapse at once.
    lease_ms: int


class KeyRecord(Struct, gc=False):
    fingerprint: bytes
    credentials: bytes
    owner: int
    #: None until the key is done.
    outcome: bytes | None
    #: Whether the key is not done and its lease has run out.
    lapsed: bool
    #: Since the first attempt began. Taking over a lapsed key does not reset it.
    age_ms: int = 0
    details: bytes = b""


class KeyRow(Struct, gc=False):
    """A key as an operator sees it."""

    id: bytes
    label: bytes
    fingerprint: bytes
    credentials: bytes
    owner: int
    lapsed: bool
    failed: bool
    started_at: int
    finished_at: int | None
    expires_at: int | None
    details: bytes


class KeyTable(Protocol):
    """A done key past its expiry is absent for every call here, swept or not.

    Where only some nodes of a store are down, `claim` and `finish` may give `StoreUnavailable` in
    the place of each key that lives on them.
    """

    def claim(self, claims: Sequence[Claim]) -> list[KeyRecord | bool]:
        """Claim keys with distinct ids, and never wait for another transaction's claim.

        Gives for each: True if its owner now holds the key (also when resent), the record that is
        in its way, or False if what is in its way cannot be seen yet.
        """

    def finish(self, completions: Sequence[Completion]) -> list[bool]:
        """Record outcomes, lapsed or not, but never over another. False: the owner lost the key."""

    def renew(self, leases: Sequence[Lease]) -> None:
        """Move the end of each lease whose owner still holds an unfinished key."""

    def amend(self, id: bytes, owner: int, details: bytes) -> bool:
        """Replace the details of an unfinished key. False: this owner holds no such key."""

    def release(self, id: bytes, owner: int) -> bool:
        """Forget an unfinished key that this owner holds. Says whether there was one."""

    def get(self, id: bytes) -> KeyRecord | None: ...

    def find(self, org: str, id_prefix: bytes, limit: int) -> list[KeyRow]: ...

    def browse(self, org: str, state: KeyFilter, limit: int) -> list[KeyRow]:
        """The newest keys in a state: by start if unfinished, else by expiry."""

    def count(self, org: str, state: KeyFilter) -> int: ...

    def sweep(self, limit: int) -> int:
        """Delete up to `limit` expired keys of any org, and say how many went."""
