"""Totals by customer and day on SQLite, where a write transaction already locks everything."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from onceward._store.cipher import Cipher
from onceward._store.sqlite.sql import Sql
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
_OF_NAMES = """
FROM onceward_day_totals INDEXED BY onceward_day_totals_name
WHERE org = ?1 AND day BETWEEN ?2 AND ?3 AND name IN ({rows})
"""
_WITH_KEYS = f"""
{_ROW} FROM (SELECT ?1 AS wanted_org, ?2 AS full_too, * FROM ({{rows}}))
CROSS JOIN onceward_day_totals INDEXED BY onceward_day_totals_name
ON (org, name, day, known_at, voids) = (wanted_org, column1, column2, column3, column4)
WHERE full_too OR length(document) < {FULL_ROW_BYTES}
"""
_BEHIND = """
SELECT org FROM onceward_feeds LEFT JOIN onceward_totals_marks USING (org)
WHERE head > coalesce(position, 0)
"""
_COUNT = """
INSERT INTO onceward_event_counts SELECT ?1, * FROM ({rows}) WHERE true
ON CONFLICT (org, name) DO UPDATE SET count = count + excluded.count
"""
_UNMATCHED = """
FROM onceward_event_counts c WHERE org = ?1 AND count > 0 AND name >= ?2 AND name < ?3
AND NOT EXISTS (SELECT 1 FROM onceward_customer_names WHERE org = ?1 AND name = c.name)
"""


class SqliteTotals:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def mark(self, org: str, *, lock: bool = False) -> Mark:
        select = "SELECT position, erasures FROM onceward_totals_marks WHERE org = ?"
        rows = self._sql.rows(select, org)
        return Mark(*rows[0]) if rows else Mark(0, 0)

    def set_mark(self, org: str, mark: Mark) -> None:
        self._sql.change("REPLACE INTO onceward_totals_marks VALUES (?, ?, ?)", org, *mark)

    def orgs_behind(self) -> list[str]:
        return [org for (org,) in self._sql.rows(_BEHIND)]

    def days(self, org: str, names: Collection[str], first: int, last: int) -> dict[int, int]:
        select = f"SELECT day, sum(length(document)) {_OF_NAMES} GROUP BY day"
        sizes: dict[int, int] = {}
        for day, size in sorted(self._for_names(select, names, org, first, last)):
            sizes[day] = sizes.get(day, 0) + size
        return sizes

    def rows(
        self, org: str, names: Collection[str] | None, first: int, last: int
    ) -> list[TotalRow]:
        if names is None:
            rows = self._sql.rows(
                f"""{_ROW} FROM onceward_day_totals INDEXED BY onceward_day_totals_day
                WHERE org = ? AND day BETWEEN ? AND ? AND name <> x''""",
                *(org, first, last),
            )
        else:
            rows = self._for_names(f"{_ROW} {_OF_NAMES}", names, org, first, last)
        return [row_of(self._cipher, org, row) for row in rows]

    def span(self, org: str, names: Collection[str], first: int, last: int) -> tuple[int, int]:
        select = f"SELECT min(after), max(through) {_OF_NAMES} GROUP BY org"
        spans = self._for_names(select, names, org, first, last) or [(0, 0)]
        return min(after for after, _ in spans), max(through for _, through in spans)

    def with_keys(self, org: str, keys: Collection[TotalKey], *, full: bool) -> list[TotalRow]:
        wanted = [(name.encode(), *rest) for name, *rest in keys]
        return [
            row_of(self._cipher, org, row)
            for row in self._sql.rows_for(_WITH_KEYS, wanted, org, full)
        ]

    def begun_before(
        self, org: str, names: Collection[str], position: int, limit: int
    ) -> list[TotalRow]:
        select = f"{_ROW} FROM onceward_day_totals WHERE org = ? AND name = ? AND after < ? LIMIT ?"
        for name in names:
            if rows := self._sql.rows(select, org, name.encode(), position, limit):
                return [row_of(self._cipher, org, row) for row in rows]
        return []

    def replace(self, org: str, old_ids: Collection[int], rows: Sequence[TotalRow]) -> None:
        self._sql.change_for(
            "DELETE FROM onceward_day_totals WHERE id IN ({rows})", [(id,) for id in old_ids]
        )
        self._sql.change_for(
            "INSERT INTO onceward_day_totals SELECT NULL, ?1, * FROM ({rows})",
            [stored_row(self._cipher, org, row) for row in rows],
            org,
        )

    def count(self, org: str, events: Mapping[str, int]) -> None:
        self._sql.change_for(_COUNT, [(name.encode(), n) for name, n in events.items()], org)
        self._sql.change_for(
            "DELETE FROM onceward_event_counts WHERE org = ?1 AND count = 0 AND name IN ({rows})",
            *([(name.encode(),) for name in events], org),
        )

    def unmatched(self, org: str, prefix: str, skip: int, limit: int) -> list[tuple[str, int]]:
        page = f"SELECT name, count {_UNMATCHED} ORDER BY count DESC, name LIMIT ?4 OFFSET ?5"
        rows = self._sql.rows(page, org, *starting_with(prefix), limit, skip)
        return [(name.decode(), count) for name, count in rows]

    def count_unmatched(self, org: str, prefix: str) -> int:
        return self._sql.value(f"SELECT sum(count) {_UNMATCHED}", org, *starting_with(prefix)) or 0

    def _for_names(self, statement: str, names: Collection[str], *first: object) -> list[Any]:
        return self._sql.rows_for(statement, [(name.encode(),) for name in names], *first)
