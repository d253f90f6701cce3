"""The index from each event id's hash to its chunk. Other files reach it by `event_ids_of`."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from onceward._store.postgres.arrays import array_of, nullable_array_of, uuids_of
from onceward._store.postgres.event_id_parts import EventIdParts
from onceward._store.postgres.sql import Sql

# Sorted, so that two writers with ids in common cannot deadlock. Gives the ids that were known,
# and looks for them only if there were any.
_REMEMBER = """
WITH offered AS MATERIALIZED (
    SELECT unnest($1::text::uuid[]) AS hash, unnest($2::text::bigint[]) AS chunk,
           unnest($3::text::bigint[]) AS late_expiry
), remembered AS (
    INSERT INTO onceward.event_ids AS e
    SELECT hash, chunk, coalesce(late_expiry, $4) FROM offered ORDER BY hash
    ON CONFLICT (hash) DO UPDATE SET chunk = excluded.chunk, expires_at = excluded.expires_at
    WHERE e.expires_at <= $5
    RETURNING hash
)
SELECT uuid_send(hash) FROM (SELECT hash FROM offered EXCEPT ALL SELECT hash FROM remembered) known
WHERE (SELECT count(*) FROM remembered) < $6
"""

_ADD_NEW = """
SELECT onceward.add_new_ids($1::text::uuid[], $2::text::bigint[], $3::text::bigint[], $4)
"""
#: A failed `_ADD_NEW` leaves dead rows, so it is tried only after this many groups of new ids.
_NEW_GROUPS_IN_A_ROW = 4

# One lookup for each hash. Given the choice, the planner scans a table that it takes to be small.
_LOCATE = """
SELECT uuid_send(wanted), chunk FROM unnest($1::text::uuid[]) wanted, LATERAL (
    SELECT chunk FROM onceward.event_ids WHERE hash = wanted AND expires_at > $2 OFFSET 0
) found
"""

# A locked id is being reused by a writer, and so is no longer ours to forget. If that writer rolls
# back, one expired row stays behind, which every reader ignores.
_FORGET = """
DELETE FROM onceward.event_ids WHERE ctid = ANY (ARRAY(
    SELECT place FROM unnest($1::text::uuid[]) due, LATERAL (
        SELECT ctid AS place FROM onceward.event_ids WHERE hash = due AND expires_at <= $2
        FOR UPDATE SKIP LOCKED
    ) unlocked
))
"""

_TABLES = """
SELECT to_regclass('onceward.event_ids') IS NULL,
       to_regclass('onceward.event_ids_unmoved') IS NOT NULL
"""


class EventIds(Protocol):
    def remember(
        self,
        hashes: Sequence[bytes],
        chunks: Sequence[int],
        late_expiries: Sequence[int | None],
        expires_at: int,
        now: int,
    ) -> list[bytes]:
        """Index the hashes that are new, and give the others. `late_expiries` may be empty."""

    def locate(self, hashes: Iterable[bytes], now: int) -> list[tuple[bytes, int]]:
        """Each hash that has not expired, with its chunk."""

    def forget(self, hashes: Iterable[bytes], expired_by: int) -> None: ...


def event_ids_of(sql: Sql) -> EventIds:
    """Wherever the ids are now. Moving them takes away a table, which ends this connection."""
    [(distributed, moving)] = sql.rows(_TABLES)
    return EventIdParts(sql, moving=moving) if distributed else _OneTable(sql)


class _OneTable:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._new_groups = 0

    def remember(
        self,
        hashes: Sequence[bytes],
        chunks: Sequence[int],
        late_expiries: Sequence[int | None],
        expires_at: int,
        now: int,
    ) -> list[bytes]:
        offered = uuids_of(hashes), array_of(chunks), nullable_array_of(late_expiries), expires_at
        if self._new_groups >= _NEW_GROUPS_IN_A_ROW:
            if self._sql.value(_ADD_NEW, *offered):
                return []
            self._new_groups = 0
        rows = self._sql.rows(_REMEMBER, *offered, now, len(hashes))
        self._new_groups = 0 if rows else self._new_groups + 1
        return [hash for (hash,) in rows]

    def locate(self, hashes: Iterable[bytes], now: int) -> list[tuple[bytes, int]]:
        return self._sql.rows(_LOCATE, uuids_of(hashes), now)

    def forget(self, hashes: Iterable[bytes], expired_by: int) -> None:
        self._sql.change(_FORGET, uuids_of(hashes), expired_by)
