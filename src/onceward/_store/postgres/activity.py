"""Manual changes and counters on PostgreSQL."""

from collections.abc import Sequence

import msgspec

from onceward._store.postgres.sql import NOW, Sql
from onceward._store.tables.activity import Tally

# Every process locks its rows in the same order, so that two of them cannot deadlock.
_ADD = """
INSERT INTO onceward.tallies AS t
SELECT * FROM json_populate_recordset(NULL::onceward.tallies, $1::text::json)
ORDER BY org, bucket, name
ON CONFLICT (org, bucket, name) DO UPDATE SET amount = t.amount + excluded.amount
"""

_SWEEP = f"""
DELETE FROM onceward.tallies WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM onceward.tallies WHERE expires_at <= {NOW} LIMIT $1 FOR UPDATE SKIP LOCKED
))
"""


class PostgresActivity:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def record(self, org: str, subject: bytes, document: bytes) -> None:
        self._sql.change(
            "INSERT INTO onceward.changes (org, subject, document) VALUES ($1, $2, $3)",
            *(org, subject, document),
        )

    def changes(
        self, org: str, subject: bytes | None, before: int, limit: int
    ) -> list[tuple[int, bytes]]:
        return self._sql.rows(
            """SELECT seq, document FROM onceward.changes
            WHERE org = $1 AND ($2::bytea IS NULL OR subject = $2) AND seq < $4
            ORDER BY seq DESC LIMIT $3""",
            *(org, subject, limit, before or 2**63 - 1),
        )

    def add(self, tallies: Sequence[Tally]) -> None:
        self._sql.change(_ADD, msgspec.json.encode(tallies).decode())

    def tallies(self, org: str, buckets: Sequence[str]) -> list[tuple[str, str, int]]:
        return self._sql.rows(
            """SELECT bucket, name, amount FROM onceward.tallies
            WHERE org = $1 AND bucket = ANY ($2::text[])""",
            *(org, list(buckets)),
        )

    def sweep(self, limit: int) -> int:
        return self._sql.change(_SWEEP, limit)
