"""Dead letters on SQLite."""

from collections.abc import Collection, Sequence

from onceward._store.cipher import Cipher
from onceward._store.sqlite.sql import Sql
from onceward._store.tables.dead_letters import LetterRow
from onceward._store.tables.documents import decrypted_rows, encrypted_row
from onceward._store.tables.events import PAGE_BYTES


class SqliteDeadLetters:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def add(self, rows: Sequence[LetterRow], now: int) -> None:
        rows = [encrypted_row(self._cipher, "dead_letters", row.org, row) for row in rows]
        self._sql.change_for(
            "INSERT OR IGNORE INTO onceward_dead_letters SELECT NULL, ?1, * FROM ({rows})",
            *(rows, now),
        )

    def newest(
        self, org: str, transaction_id: bytes | None, before: int, limit: int
    ) -> list[tuple[int, int, bytes]]:
        only = () if transaction_id is None else (transaction_id,)
        rows = self._sql.rows(
            f"""SELECT number, kept_at, identity, document FROM onceward_dead_letters
            WHERE number IN (
                SELECT number FROM (
                    SELECT number, sum(size) OVER (ORDER BY number DESC) - size AS before FROM (
                        SELECT number, length(document) AS size FROM onceward_dead_letters
                        WHERE org = ?1 AND number < ?2 {"AND transaction_id = ?5" * len(only)}
                        ORDER BY number DESC LIMIT ?3
                    )
                ) WHERE before < ?4
            ) ORDER BY number DESC""",
            *(org, before, limit, PAGE_BYTES, *only),
        )
        return decrypted_rows(self._cipher, "dead_letters", org, rows)

    def count(self, org: str, at_most: int) -> int:
        some = "SELECT 1 FROM onceward_dead_letters WHERE org = ? LIMIT ?"
        return int(self._sql.value(f"SELECT count(*) FROM ({some})", org, at_most))

    def delete(self, org: str, numbers: Collection[int]) -> int:
        return self._sql.change_for(
            "DELETE FROM onceward_dead_letters WHERE org = ?1 AND number IN ({rows})",
            *([(number,) for number in numbers], org),
        )
