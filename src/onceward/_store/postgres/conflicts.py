"""Conflicts on PostgreSQL."""

from collections.abc import Collection, Sequence

from onceward._store.cipher import Cipher
from onceward._store.postgres.sql import Sql
from onceward._store.tables.conflicts import ConflictRow
from onceward._store.tables.documents import decrypted_rows, encrypted_row

_ADD = """
INSERT INTO onceward.conflicts (
    org, seen_at, identity, transaction_id, position, first_name, copy_name, document
) SELECT $1, $2, * FROM unnest(
    $3::bytea[], $4::bytea[], $5::bigint[], $6::bytea[], $7::bytea[], $8::bytea[]
) ON CONFLICT (org, identity) DO NOTHING
"""
_DROP_OLDEST = """
DELETE FROM onceward.conflicts WHERE org = $1 AND number <= (
    SELECT number FROM onceward.conflicts WHERE org = $1 ORDER BY number DESC LIMIT 1 OFFSET $2
)
"""
_DELETE_FOR = """
DELETE FROM onceward.conflicts
WHERE org = $1 AND (first_name = ANY ($2::bytea[]) OR copy_name = ANY ($2::bytea[]))
"""


class PostgresConflicts:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def add(self, org: str, rows: Sequence[ConflictRow], now: int, most_kept: int) -> None:
        rows = [encrypted_row(self._cipher, "conflicts", org, row) for row in rows]
        if self._sql.change(_ADD, org, now, *map(list, zip(*rows, strict=True))):
            self._sql.change(_DROP_OLDEST, org, most_kept)

    def newest(
        self, org: str, transaction_id: bytes | None, before: int, limit: int
    ) -> list[tuple[int, int, bytes]]:
        only = () if transaction_id is None else (transaction_id,)
        rows = self._sql.rows(
            f"""SELECT number, seen_at, identity, document FROM onceward.conflicts
            WHERE org = $1 AND number < $2 {"AND transaction_id = $4" * len(only)}
            ORDER BY number DESC LIMIT $3""",
            *(org, before, limit, *only),
        )
        return decrypted_rows(self._cipher, "conflicts", org, rows)

    def count(self, org: str, since: int) -> int:
        select = "SELECT count(*) FROM onceward.conflicts WHERE org = $1 AND seen_at > $2"
        return int(self._sql.value(select, org, since))

    def delete_for(self, org: str, names: Collection[str]) -> int:
        return self._sql.change(_DELETE_FOR, org, [name.encode() for name in names])
