"""Manual changes and counters on SQLite."""

from collections.abc import Sequence

from msgspec.structs import astuple

from onceward._store.sqlite.sql import NOW, Sql
from onceward._store.tables.activity import Tally

_ADD = """
INSERT INTO onceward_tallies {rows}
ON CONFLICT (org, bucket, name) DO UPDATE SET amount = amount + excluded.amount
"""

_TALLIES = """
WITH asked (org) AS (SELECT ?1)
SELECT bucket, name, amount FROM asked CROSS JOIN ({rows})
CROSS JOIN onceward_tallies t ON t.org = asked.org AND bucket = column1
"""

_SWEEP = f"""
DELETE FROM onceward_tallies WHERE (org, bucket, name) IN (
    SELECT org, bucket, name FROM onceward_tallies WHERE expires_at <= {NOW} LIMIT ?
)
"""


class SqliteActivity:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def record(self, org: str, subject: bytes, document: bytes) -> None:
        self._sql.change(
            "INSERT INTO onceward_changes VALUES (NULL, ?, ?, ?)", org, subject, document
        )

    def changes(
        self, org: str, subject: bytes | None, before: int, limit: int
    ) -> list[tuple[int, bytes]]:
        about = "?2 IS NULL" if subject is None else "subject = ?2"
        return self._sql.rows(
            f"""SELECT seq, document FROM onceward_changes WHERE org = ?1 AND {about} AND seq < ?4
            ORDER BY seq DESC LIMIT ?3""",
            *(org, subject, limit, before or 2**63 - 1),
        )

    def add(self, tallies: Sequence[Tally]) -> None:
        self._sql.change_for(_ADD, [astuple(tally) for tally in tallies])

    def tallies(self, org: str, buckets: Sequence[str]) -> list[tuple[str, str, int]]:
        return self._sql.rows_for(_TALLIES, [(bucket,) for bucket in buckets], org)

    def sweep(self, limit: int) -> int:
        return self._sql.change(_SWEEP, limit)
