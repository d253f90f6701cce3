"""Customers on PostgreSQL."""

from collections.abc import Collection

from onceward._store.cipher import Cipher, place_of
from onceward._store.postgres.pages import page_from
from onceward._store.postgres.sql import Sql

# Names are claimed in sorted order, so that two customers who want the same ones cannot deadlock.
_CLAIM = """
INSERT INTO onceward.customer_names
SELECT $1, name, $2 FROM unnest($3::bytea[]) name ORDER BY name
ON CONFLICT DO NOTHING
"""


class PostgresCustomers:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def insert(self, org: str, id: str, document: bytes) -> None:
        document = self._cipher.encrypt(document, _place(org, id))
        self._sql.change(
            "INSERT INTO onceward.customers (org, id, document) VALUES ($1, $2, $3)",
            *(org, id, document),
        )

    def claim_names(self, org: str, id: str, names: Collection[str]) -> int:
        return self._sql.change(_CLAIM, org, id, _encoded(names))

    def update(self, org: str, id: str, document: bytes, archived: bool) -> None:
        document = self._cipher.encrypt(document, _place(org, id))
        self._sql.change(
            "UPDATE onceward.customers SET document = $3, archived = $4 WHERE org = $1 AND id = $2",
            *(org, id, document, archived),
        )

    def get(self, org: str, id: str, *, lock: bool = False) -> bytes | None:
        select = "SELECT document FROM onceward.customers WHERE org = $1 AND id = $2"
        document: bytes | None = self._sql.value(select + " FOR UPDATE" * lock, org, id)
        return document and self._cipher.decrypt(document, _place(org, id))

    def page(
        self, org: str, archived: bool, ids: Collection[str] | None, after: int, limit: int
    ) -> list[tuple[int, bytes]]:
        return self._page(
            org,
            "org = $2 AND archived = $3 AND ($4::text[] IS NULL OR id = ANY ($4)) AND seq > $5",
            *(limit, org, archived, None if ids is None else list(ids), after),
        )

    def containing(self, org: str, word: str, after: int, limit: int) -> list[tuple[int, bytes]]:
        word = "" if self._cipher.key_ids else word  # The store cannot look inside a ciphertext.
        return self._page(
            org,
            """org = $2 AND seq > $3 AND encode(document, 'escape') COLLATE "C" ILIKE $4""",
            *(limit, org, after, f"%{word}%"),
        )

    def release_names(self, org: str, id: str, names: Collection[str]) -> None:
        self._sql.change(
            """DELETE FROM onceward.customer_names
            WHERE org = $1 AND customer_id = $2 AND name = ANY ($3::bytea[])""",
            *(org, id, _encoded(names)),
        )

    def owners(self, org: str, names: Collection[str]) -> dict[str, str]:
        rows = self._sql.rows(
            """SELECT name, customer_id FROM onceward.customer_names
            WHERE org = $1 AND name = ANY ($2::bytea[])""",
            *(org, _encoded(names)),
        )
        return {name.decode(): id for name, id in rows}

    def note_alias_changes(
        self, org: str, names: Collection[str], owner_before: str | None, now: int
    ) -> None:
        self._sql.change(
            """INSERT INTO onceward.alias_changes (org, changed_at, name, owner_before)
            SELECT $1, $2, unnest($3::bytea[]), $4::text""",
            *(org, now, _encoded(names), owner_before),
        )

    def alias_changes(self, org: str, after: int) -> list[tuple[str, str | None]]:
        rows = self._sql.rows(
            """SELECT name, owner_before FROM onceward.alias_changes
            WHERE org = $1 AND changed_at > $2 ORDER BY seq DESC""",
            *(org, after),
        )
        return [(name.decode(), owner) for name, owner in rows]

    def _page(self, org: str, where: str, *parameters: object) -> list[tuple[int, bytes]]:
        rows = self._sql.rows(page_from("onceward.customers", where, "$1"), *parameters)
        return [(seq, self._cipher.decrypt(text, _place(org, id))) for seq, id, text in rows]


def _place(org: str, id: str) -> bytes:
    return place_of("customers", org, id)


def _encoded(names: Collection[str]) -> list[bytes]:
    return [name.encode() for name in names]
