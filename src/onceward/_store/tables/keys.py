"""Keys in the store. Every write is conditional on an owner token and safe to resend."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

#: A finished key is `failed` if its outcome is an error, and else `done`.
KeyFilter = Literal["running", "unknown", "done", "failed"]

#: An id opens with this many bytes that depend on the org and the key's text alone.
ID_PREFIX_BYTES = 6
#: The ids of one key's steps open with this many equal bytes, and the first is that key's own.
STEPS_PREFIX_BYTES = 10

#: A place in a list of keys, which only the store that gave it understands.
Position = tuple[int, bytes]
NEWEST: Position = (2**62, b"")


#: Opens details that have a private part. No MessagePack begins with it.
_TWO_PARTS = b"\xc1"


def join_details(public: bytes, private: bytes) -> bytes:
    """The private part is encrypted where the store is. The public one can be searched."""
    return _TWO_PARTS + len(public).to_bytes(4) + public + private


def split_details(details: bytes) -> tuple[bytes, bytes]:
    if details[:1] != _TWO_PARTS:
        return details, b""
    end = 5 + int.from_bytes(details[1:5])
    return details[5:end], details[end:]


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
    #: Unless it is None, winning the claim sets it to the answer of `KeyTable.namesakes`.
    has_namesake: bool | None = None


class Completion(Struct, omit_defaults=True, gc=False):
    id: bytes
    owner: int
    outcome: bytes
    failed: bool
    retention_ms: int
    #: With None, those of the claim stay.
    details: bytes | None = None
    #: The prefix of the key's steps. Finished ones expire with it, and the rest are forgotten.
    steps: bytes | None = None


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

    @property
    def position(self) -> Position:
        """For a store that orders keys by their time, and then by id."""
        return self.finished_at or self.started_at, self.id


class KeyScan(Struct):
    """Keys by their time, newest first: when they finished, or until then when they started."""

    org: str
    state: KeyFilter
    limit: int
    below: Position = NEWEST
    since: int = 0
    until: int = NEWEST[0]
    #: If there are any, keys whose label and details hold none of them may be left out.
    needles: Sequence[bytes] = ()


class Scanned(Struct):
    rows: list[tuple[Position, KeyRow]]
    #: Where to go on below, or None at the end.
    next: Position | None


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

    def rewrite(self, id: bytes, owner: int, outcome: bytes, details: bytes) -> bool:
        """Replace what a finished key holds. False: this owner finished no such key."""

    def release(self, id: bytes, owner: int) -> bool:
        """Forget an unfinished key that this owner holds. Says whether there was one."""

    def release_all(self, held: Sequence[tuple[bytes, int]]) -> list[bool]:
        """The same for several ids and their owners."""

    def get(self, id: bytes) -> KeyRecord | None: ...

    def find(self, org: str, id_prefix: bytes, limit: int) -> list[KeyRow]: ...

    def namesakes(self, ids: Sequence[bytes]) -> list[bool]:
        """For each id, whether another may have its prefix. Where there is doubt, it may."""

    def browse(self, scan: KeyScan) -> Scanned:
        """Looks at a bounded number of finished keys, so it may give none and yet not be done."""

    def count(self, org: str, state: KeyFilter, at_most: int = NEWEST[0]) -> int: ...

    def sweep(self, limit: int) -> int:
        """Delete up to `limit` expired keys of any org, and say how many went."""
