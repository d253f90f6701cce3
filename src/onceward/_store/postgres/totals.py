"""Totals by customer and day on PostgreSQL."""

from collections.abc import Collection, Mapping, Sequence

from onceward._store.cipher import Cipher
from onceward._store.postgres.sql import Sql
from onceward._store.tables.totals import (
    FULL_ROW_BYTES,
    Mark,
    TotalKey,
    TotalRow,
    row_of,
    starting_with,
    stored_row,
)

_ROW = "SELECT id, name, day, known_at, voids, after, through, document"
_NAMED = "org = $1 AND sha256(name) = ANY (ARRAY(SELECT sha256(unnest($2::bytea[]))))"
_OF_NAMES = f"FROM onceward.day_totals WHERE {_NAMED} AND day BETWEEN $3 AND $4"
# OFFSET 0 makes it one lookup for each key, whatever the planner believes of the table's size.
_WITH_KEYS = f"""
SELECT found.* FROM unnest($3::bytea[], $4::bigint[], $5::bigint[], $6::boolean[]) k (n, d, t, v),
LATERAL (
    {_ROW} FROM onceward.day_totals
    WHERE org = $1 AND sha256(name) = sha256(n) AND day = d AND known_at = t AND voids = v
    OFFSET 0
) found WHERE $2 OR length(document) < {FULL_ROW_BYTES}
"""
# The update changes nothing. It takes the row's lock, and sees what its last holder wrote.
_LOCK_MARK = """
INSERT INTO onceward.totals_marks AS m VALUES ($1, 0, 0)
ON CONFLICT (org) DO UPDATE SET position = m.position RETURNING position, erasures
"""
_BEHIND = """
SELECT org FROM onceward.feeds LEFT JOIN onceward.totals_marks USING (org)
WHERE head > coalesce(position, 0)
"""
_ADD = """
INSERT INTO onceward.day_totals (org, name, day, known_at, voids, after, through, document)
SELECT $1, * FROM unnest(
    $2::bytea[], $3::bigint[], $4::bigint[], $5::boolean[], $6::bigint[], $7::bigint[], $8::bytea[]
)
"""
_COUNT = """
INSERT INTO onceward.event_counts AS c SELECT $1, * FROM unnest($2::bytea[], $3::bigint[])
ON CONFLICT (org, sha256(name)) DO UPDATE SET count = c.count + excluded.count
"""
_UNMATCHED = """
FROM onceward.event_counts c WHERE org = $1 AND count > 0 AND name >= $2 AND name < $3
AND NOT EXISTS (SELECT FROM onceward.customer_names WHERE org = $1 AND name = c.name OFFSET 0)
"""


class PostgresTotals:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def mark(self, org: str, *, lock: bool = False) -> Mark:
        select = "SELECT position, erasures FROM onceward.totals_marks WHERE org = $1"
        rows = self._sql.rows(_LOCK_MARK if lock else select, org)
        return Mark(*rows[0]) if rows else Mark(0, 0)

    def set_mark(self, org: str, mark: Mark) -> None:
        update = "UPDATE onceward.totals_marks SET position = $2, erasures = $3 WHERE org = $1"
        self._sql.change(update, org, *mark)

    def orgs_behind(self) -> list[str]:
        return [org for (org,) in self._sql.rows(_BEHIND)]

    def days(self, org: str, names: Collection[str], first: int, last: int) -> dict[int, int]:
        select = f"SELECT day, sum(length(document)) {_OF_NAMES} GROUP BY day ORDER BY day"
        return dict(self._sql.rows(select, org, _encoded(names), first, last))

    def rows(
        self, org: str, names: Collection[str] | None, first: int, last: int
    ) -> list[TotalRow]:
        if names is None:
            rows = self._sql.rows(
                f"""{_ROW} FROM onceward.day_totals
                WHERE org = $1 AND day BETWEEN $2 AND $3 AND name <> ''""",
                *(org, first, last),
            )
        else:
            rows = self._sql.rows(f"{_ROW} {_OF_NAMES}", org, _encoded(names), first, last)
        return [row_of(self._cipher, org, row) for row in rows]

    def span(self, org: str, names: Collection[str], first: int, last: int) -> tuple[int, int]:
        select = f"SELECT min(after), max(through) {_OF_NAMES}"
        [(after, through)] = self._sql.rows(select, org, _encoded(names), first, last)
        return after or 0, through or 0

    def with_keys(self, org: str, keys: Collection[TotalKey], *, full: bool) -> list[TotalRow]:
        if not keys:
            return []
        names, *rest = zip(*keys, strict=True)
        rows = self._sql.rows(_WITH_KEYS, org, full, _encoded(names), *map(list, rest))
        return [row_of(self._cipher, org, row) for row in rows]

    def begun_before(
        self, org: str, names: Collection[str], position: int, limit: int
    ) -> list[TotalRow]:
        select = f"{_ROW} FROM onceward.day_totals WHERE {_NAMED} AND after < $3 LIMIT $4"
        rows = self._sql.rows(select, org, _encoded(names), position, limit)
        return [row_of(self._cipher, org, row) for row in rows]

    def replace(self, org: str, old_ids: Collection[int], rows: Sequence[TotalRow]) -> None:
        if old_ids:
            delete = "DELETE FROM onceward.day_totals WHERE id = ANY ($1::bigint[])"
            self._sql.change(delete, list(old_ids))
        if rows:
            columns = zip(*(stored_row(self._cipher, org, row) for row in rows), strict=True)
            self._sql.change(_ADD, org, *map(list, columns))

    def count(self, org: str, events: Mapping[str, int]) -> None:
        if events:
            names = _encoded(events)
            self._sql.change(_COUNT, org, names, list(events.values()))
            delete = f"DELETE FROM onceward.event_counts WHERE {_NAMED} AND count = 0"
            self._sql.change(delete, org, names)

    def unmatched(self, org: str, prefix: str, skip: int, limit: int) -> list[tuple[str, int]]:
        page = f"SELECT name, count {_UNMATCHED} ORDER BY count DESC, name LIMIT $4 OFFSET $5"
        rows = self._sql.rows(page, org, *starting_with(prefix), limit, skip)
        return [(name.decode(), count) for name, count in rows]

    def count_unmatched(self, org: str, prefix: str) -> int:
        return (
            self._sql.value(f"SELECT sum(count)::bigint {_UNMATCHED}", org, *starting_with(prefix))
            or 0
        )


def _encoded(names: Collection[str]) -> list[bytes]:
    return [name.encode() for name in names]
