"""A store's records as plain rows, the same on every backend, for copying between stores.

Content stays as it is stored, so what is encrypted is never decrypted on the way.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

Row = tuple[Any, ...]
#: A row's first columns, which tell it from the others of its table.
Key = tuple[Any, ...]

#: The most keys that a call here gives, or should be given.
PAGE_ROWS = 2000


class Table(NamedTuple):
    name: str
    key: tuple[str, ...]
    rest: tuple[str, ...]
    #: The column whose numbers the store hands out, if there is one.
    numbered: str | None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.key + self.rest


def _table(name: str, key: str, rest: str, numbered: str | None = None) -> Table:
    return Table(name, tuple(key.split()), tuple(rest.split()), numbered)


#: Until a key is finished its last three columns are None. From then on its lease is 0.
KEYS = _table(
    "keys",
    "id",
    "org label fingerprint credentials owner details started_at lease_until failed "
    "finished_at expires_at outcome",
)
CHANGES = _table("changes", "org seq", "subject document", "seq")
TALLIES = _table("tallies", "org bucket name", "amount expires_at")
CHUNKS = _table("chunks", "id", "org last_position accepted_at sweep_at events", "id")
JOBS = _table("jobs", "name", "repository number status queue priority due_at record")

#: What every backend holds.
KEY_TABLES = (KEYS, CHANGES, TALLIES)
TABLES = (
    *KEY_TABLES,
    _table("tokens", "hash", "id org name created_at revoked_at scopes expires_at"),
    _table("customers", "org id", "seq archived document", "seq"),
    _table("customer_names", "org name", "customer_id"),
    _table("alias_changes", "seq", "org changed_at name owner_before", "seq"),
    _table("resources", "org id", "seq kind parent uniqueness_key document", "seq"),
    _table("resource_parts", "org id name", "document"),
    _table("repositories", "id", "org record"),
    JOBS,
    _table("responses", "repository last_position", "records"),
    _table("discards", "key", "repository position id_digest record"),
    _table("feeds", "org", "head"),
    CHUNKS,
    _table("voids", "org position", "voided_at"),
    _table(
        "conflicts",
        "org identity",
        "number seen_at transaction_id position first_name copy_name document",
        "number",
    ),
    _table("day_totals", "id", "org name day known_at voids after through document", "id"),
    _table("totals_marks", "org", "position erasures"),
    _table("event_counts", "org name", "count"),
    _table("consumers", "org name", "position moved_at stall offered"),
    _table("dead_letters", "org identity", "number kept_at transaction_id document", "number"),
    _table("resends", "org number", "consumer"),
)


class ChunkIds(NamedTuple):
    """The ids of a chunk that have not expired. Each backend indexes them in its own way."""

    chunk: int
    hashes: list[bytes]
    expires_at: int
    #: Each id that expires later than that, with when it does, by its hash.
    late: dict[bytes, tuple[str, int]]


class RowTable(Protocol):
    def has_newer_schema(self) -> bool:
        """Whether a later release has changed the store, which may then hold more than we know."""

    def memo(self) -> bytes:
        """What a copy has noted in this store about itself. It is empty at first."""

    def swap_memo(self, old: bytes, new: bytes) -> bool:
        """Replace the memo, unless somebody else has."""

    def scan(self, table: Table, after: Any) -> tuple[list[Key], Any]:
        """Some keys, from the start if `after` is None, and where to go on, or None at the end.

        A row that is there throughout a scan comes at least once.
        """

    def changed(self, table: Table) -> list[tuple[Any, Key]]:
        """The oldest entries that `Backend.track_changes` has made, each with its row's key."""

    def forget_changes(self, table: Table, entries: Sequence[Any]) -> None: ...

    def sizes(self, table: Table, keys: Sequence[Key]) -> list[int]:
        """About how many bytes each key's row has, without reading it."""

    def get(self, table: Table, keys: Sequence[Key]) -> list[Row]:
        """The rows that there are for these distinct keys, in any order."""

    def put(self, table: Table, keys: Sequence[Key], rows: Sequence[Row]) -> None:
        """Make these the only rows with these keys. One that has a unique value of theirs goes."""

    def count(self, table: Table, at_most: int) -> int | None:
        """None where counting would be slow."""

    def last_number(self, table: Table) -> int:
        """The store has handed out no higher number for this table."""

    def skip_numbers(self, table: Table, last: int) -> None:
        """Hand out only higher numbers than this."""


class IdRows(Protocol):
    """The index of event ids, which a copy builds from the chunks."""

    def remember(self, chunks: Sequence[ChunkIds], now: int) -> None:
        """Index ids whose chunks are stored."""

    def forget(self, hashes: Sequence[bytes], chunks: Sequence[int], now: int) -> None:
        """Take at least the expired ids of these chunks out of the index."""

    def locate(self, hashes: Sequence[bytes], now: int) -> list[tuple[bytes, int]]:
        """Each of these sorted hashes that is indexed, with its chunk."""
