"""The index from each event id's hash to its chunk, in three levels.

In one large B-tree, every random id would dirty a page of its own. So ids enter a small tree, and
a full level passes its ids down in hash order, a slice at a time, many to a page.
"""

from collections.abc import Sequence

import msgspec

from onceward._store.sqlite.sql import Sql

#: How many ids each level but the last holds.
CAPACITIES = (30_000, 800_000)
#: A smaller excess waits, so that small commits stay small.
MIN_SLICE = 2000

_LEVELS = [f"onceward_event_ids_{level}" for level in range(3)]
_PAST_EVERY_HASH = b"\xff" * 17

# Hashes travel as one blob. The JSON array has a number for each, and so gives its place.
_HASH = "substr(?1, j.key * 16 + 1, 16)"
_HITS = " UNION ALL ".join(
    f"SELECT j.key, chunk FROM json_each(?2) j CROSS JOIN {level} ON hash = {_HASH}"
    for level in _LEVELS
)
_LOOK_UP = f"SELECT json_group_array(json_array(key, chunk)) FROM ({_HITS})"
_ADD = f"INSERT OR REPLACE INTO {_LEVELS[0]} SELECT {_HASH}, value FROM json_each(?2) j"


class IdIndex:
    """Hashes should come sorted, so that each page is visited once."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def look_up(self, hashes: Sequence[bytes]) -> list[tuple[bytes, int]]:
        """Each hash that is here, with its chunk. A reused id may show its older chunk too."""
        hits = self._sql.value(_LOOK_UP, b"".join(hashes), _places(hashes))
        return [(hashes[place], chunk) for place, chunk in msgspec.json.decode(hits)]

    def add(self, hashes: Sequence[bytes], chunks: Sequence[int]) -> None:
        added = self._sql.change(_ADD, b"".join(hashes), msgspec.json.encode(chunks).decode())
        for level in range(len(CAPACITIES)):
            added = added and self._grow(level, added)

    def remove(self, hashes: Sequence[bytes], chunks: Sequence[int]) -> None:
        """Remove these hashes where they still lead to one of these chunks."""
        for level in _LEVELS:
            self._sql.change(
                f"""DELETE FROM {level} WHERE hash IN (SELECT {_HASH} FROM json_each(?2) j)
                AND chunk IN (SELECT value FROM json_each(?3))""",
                *(b"".join(hashes), _places(hashes), msgspec.json.encode(chunks).decode()),
            )

    def _grow(self, level: int, added: int) -> int:
        """Count the ids that a level gained, and say how many it passed down."""
        [(size, after)] = self._sql.rows(
            "UPDATE onceward_id_levels SET size = size + ? WHERE level = ? RETURNING size, after",
            *(added, level),
        )
        excess = size - CAPACITIES[level]
        if excess < MIN_SLICE:
            return 0
        upper, lower = _LEVELS[level : level + 2]
        last = self._sql.value(
            f"SELECT hash FROM {upper} WHERE hash > ? ORDER BY hash LIMIT 1 OFFSET ?", after, excess
        )
        taken, ends = (
            f"FROM {upper} WHERE hash > ? AND hash <= ?",
            (after, last or _PAST_EVERY_HASH),
        )
        # An upper level's entry is always the newer one, so it replaces a lower level's.
        self._sql.change(f"INSERT OR REPLACE INTO {lower} SELECT * {taken}", *ends)
        moved = self._sql.change(f"DELETE {taken}", *ends)
        # Sweeps do not keep the size, so it is counted afresh after each round of the hashes.
        size = size - moved if last else self._sql.value(f"SELECT count(*) FROM {upper}")
        self._sql.change(
            "UPDATE onceward_id_levels SET size = ?, after = ? WHERE level = ?",
            *(size, last or b"", level),
        )
        return moved


def _places(hashes: Sequence[bytes]) -> str:
    return f"[{('0,' * len(hashes))[:-1]}]"
