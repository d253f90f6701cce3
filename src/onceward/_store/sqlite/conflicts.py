"""Conflicts on SQLite."""

from collections.abc import Collection, Sequence

from onceward._store.cipher import Cipher
from onceward._store.sqlite.sql import Sql
from onceward._store.tables.conflicts import ConflictRow
from onceward._store.tables.documents import decrypted_rows, encrypted_row

_DROP_OLDEST = """
DELETE FROM onceward_conflicts WHERE org = ?1 AND number <= (
    SELECT number FROM onceward_conflicts WHERE org = ?1 ORDER BY number DESC LIMIT 1 OFFSET ?2
)
"""
_DELETE_FOR = """
DELETE FROM onceward_conflicts WHERE org = ?1 AND EXISTS (
    SELECT 1 FROM ({rows}) WHERE column1 IN (first_name, copy_name)
)
"""


class SqliteConflicts:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def add(self, org: str, rows: Sequence[ConflictRow], now: int, most_kept: int) -> None:
        rows = [encrypted_row(self._cipher, "conflicts", org, row) for row in rows]
        insert = "INSERT OR IGNORE INTO onceward_conflicts SELECT NULL, ?1, ?2, * FROM ({rows})"
        if self._sql.change_for(insert, rows, org, now):
            self._sql.change(_DROP_OLDEST, org, most_kept)

    def newest(
        self, org: str, transaction_id: bytes | None, before: int, limit: int
    ) -> list[tuple[int, int, bytes]]:
        only = () if transaction_id is None else (transaction_id,)
        rows = self._sql.rows(
            f"""SELECT number, seen_at, identity, document FROM onceward_conflicts
            WHERE org = ?1 AND number < ?2 {"AND transaction_id = ?4" * len(only)}
            ORDER BY number DESC LIMIT ?3""",
            *(org, before, limit, *only),
        )
        return decrypted_rows(self._cipher, "conflicts", org, rows)

    def count(self, org: str, since: int) -> int:
        select = "SELECT count(*) FROM onceward_conflicts WHERE org = ? AND seen_at > ?"
        return int(self._sql.value(select, org, since))

    def delete_for(self, org: str, names: Collection[str]) -> int:
        return self._sql.change_for(_DELETE_FOR, [(name.encode(),) for name in names], org)
