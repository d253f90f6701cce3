"""Dead letters on SQLite."""

from collections.abc import Collection, Sequence

from onceward._store.cipher import Cipher
from onceward._store.sqlite.sql import Sql
from onceward._store.tables.dead_letters import LetterHead, LetterRow
from onceward._store.tables.documents import decrypted_rows, encrypted_row
from onceward._store.tables.events import PAGE_BYTES


class SqliteDeadLetters:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def add(self, rows: Sequence[LetterRow], now: int) -> None:
        rows = [encrypted_row(self._cipher, "dead_letters", row.org, row) for row in rows]
        self._sql.change_for(
            """INSERT INTO onceward_dead_letters SELECT NULL, ?1, * FROM ({rows}) WHERE true
            ON CONFLICT (org, identity) DO UPDATE SET document = excluded.document""",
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

    def heads(self, after: tuple[str, int], limit: int) -> list[LetterHead]:
        rows = self._sql.rows(
            """SELECT org, number, identity, transaction_id FROM onceward_dead_letters
            WHERE (org, number) > (?, ?) ORDER BY org, number LIMIT ?""",
            *(*after, limit),
        )
        return [LetterHead(*row) for row in rows]

    def numbers_of(self, org: str, identities: Collection[bytes]) -> list[int]:
        rows = self._sql.rows_for(
            "SELECT number FROM onceward_dead_letters WHERE org = ?1 AND identity IN ({rows})",
            *([(identity,) for identity in identities], org),
        )
        return [number for (number,) in rows]

    def delete(self, org: str, numbers: Collection[int]) -> int:
        self.end_resends(org, numbers)
        return self._delete("onceward_dead_letters", org, numbers)

    def ask_to_resend(self, org: str, consumer: str, numbers: Collection[int]) -> None:
        self._sql.change_for(
            "INSERT OR IGNORE INTO onceward_resends SELECT ?1, column1, ?2 FROM ({rows})",
            *([(number,) for number in numbers], org, consumer.encode()),
        )

    def resends(self, org: str, consumer: str, limit: int) -> list[int]:
        rows = self._sql.rows(
            "SELECT number FROM onceward_resends WHERE org = ? AND consumer = ? ORDER BY 1 LIMIT ?",
            *(org, consumer.encode(), limit),
        )
        return [number for (number,) in rows]

    def resending(self, org: str, lowest: int, highest: int) -> set[int]:
        select = "SELECT number FROM onceward_resends WHERE org = ? AND number BETWEEN ? AND ?"
        return {number for (number,) in self._sql.rows(select, org, lowest, highest)}

    def end_resends(self, org: str, numbers: Collection[int]) -> None:
        self._delete("onceward_resends", org, numbers)

    def _delete(self, table: str, org: str, numbers: Collection[int]) -> int:
        return self._sql.change_for(
            f"DELETE FROM {table} WHERE org = ?1 AND number IN ({{rows}})",
            *([(number,) for number in numbers], org),
        )
