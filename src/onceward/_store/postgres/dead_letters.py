"""Dead letters on PostgreSQL."""

from collections.abc import Collection, Sequence

from onceward._store.cipher import Cipher
from onceward._store.postgres.sql import Sql
from onceward._store.tables.dead_letters import LetterHead, LetterRow
from onceward._store.tables.documents import decrypted_rows, encrypted_row
from onceward._store.tables.events import PAGE_BYTES

# Numbered as given, then sorted, so that two writers with letters in common cannot deadlock.
_ADD = """
WITH numbered AS MATERIALIZED (
    SELECT nextval('onceward.dead_letter_numbers') AS number, $1::bigint, *
    FROM unnest($2::text[], $3::bytea[], $4::bytea[], $5::bytea[])
    AS l (org, identity, transaction_id, document)
)
INSERT INTO onceward.dead_letters SELECT * FROM numbered ORDER BY org, identity, number
ON CONFLICT (org, identity) DO UPDATE SET document = excluded.document
"""


class PostgresDeadLetters:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def add(self, rows: Sequence[LetterRow], now: int) -> None:
        rows = [encrypted_row(self._cipher, "dead_letters", row.org, row) for row in rows]
        if rows:
            self._sql.change(_ADD, now, *map(list, zip(*rows, strict=True)))

    def newest(
        self, org: str, transaction_id: bytes | None, before: int, limit: int
    ) -> list[tuple[int, int, bytes]]:
        only = () if transaction_id is None else (transaction_id,)
        rows = self._sql.rows(
            f"""SELECT number, kept_at, identity, document FROM (
                SELECT *, sum(length(document)) OVER (ORDER BY number DESC)
                          - length(document) AS before
                FROM onceward.dead_letters
                WHERE org = $1 AND number < $2 {"AND transaction_id = $5" * len(only)}
                ORDER BY number DESC LIMIT $3
            ) page WHERE before < $4 ORDER BY number DESC""",
            *(org, before, limit, PAGE_BYTES, *only),
        )
        return decrypted_rows(self._cipher, "dead_letters", org, rows)

    def count(self, org: str, at_most: int) -> int:
        some = "SELECT 1 FROM onceward.dead_letters WHERE org = $1 LIMIT $2"
        return int(self._sql.value(f"SELECT count(*) FROM ({some}) letters", org, at_most))

    def heads(self, after: tuple[str, int], limit: int) -> list[LetterHead]:
        rows = self._sql.rows(
            """SELECT org, number, identity, transaction_id FROM onceward.dead_letters
            WHERE (org, number) > ($1, $2) ORDER BY org, number LIMIT $3""",
            *(*after, limit),
        )
        return [LetterHead(*row) for row in rows]

    def numbers_of(self, org: str, identities: Collection[bytes]) -> list[int]:
        rows = self._sql.rows(
            "SELECT number FROM onceward.dead_letters WHERE org = $1 AND identity = ANY ($2)",
            *(org, list(identities)),
        )
        return [number for (number,) in rows]

    def delete(self, org: str, numbers: Collection[int]) -> int:
        self.end_resends(org, numbers)
        return self._delete("onceward.dead_letters", org, numbers)

    def ask_to_resend(self, org: str, consumer: str, numbers: Collection[int]) -> None:
        self._sql.change(
            """INSERT INTO onceward.resends SELECT $1, unnest($2::bigint[]), $3
            ON CONFLICT DO NOTHING""",
            *(org, list(numbers), consumer.encode()),
        )

    def resends(self, org: str, consumer: str, limit: int) -> list[int]:
        rows = self._sql.rows(
            """SELECT number FROM onceward.resends WHERE org = $1 AND consumer = $2
            ORDER BY number LIMIT $3""",
            *(org, consumer.encode(), limit),
        )
        return [number for (number,) in rows]

    def resending(self, org: str, lowest: int, highest: int) -> set[int]:
        select = "SELECT number FROM onceward.resends WHERE org = $1 AND number BETWEEN $2 AND $3"
        return {number for (number,) in self._sql.rows(select, org, lowest, highest)}

    def end_resends(self, org: str, numbers: Collection[int]) -> None:
        self._delete("onceward.resends", org, numbers)

    def _delete(self, table: str, org: str, numbers: Collection[int]) -> int:
        delete = f"DELETE FROM {table} WHERE org = $1 AND number = ANY ($2::bigint[])"
        return self._sql.change(delete, org, list(numbers)) if numbers else 0
