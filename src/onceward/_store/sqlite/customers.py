"""Customers on SQLite, where a write transaction already locks everything."""

from collections.abc import Collection

import msgspec

from onceward._store.cipher import Cipher, place_of
from onceward._store.sqlite.pages import page_from
from onceward._store.sqlite.sql import Sql


class SqliteCustomers:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def insert(self, org: str, id: str, document: bytes) -> None:
        document = self._cipher.encrypt(document, _place(org, id))
        self._sql.change(
            "INSERT INTO onceward_customers (org, id, document) VALUES (?, ?, ?)", org, id, document
        )

    def update(self, org: str, id: str, document: bytes, archived: bool) -> None:
        document = self._cipher.encrypt(document, _place(org, id))
        self._sql.change(
            "UPDATE onceward_customers SET document = ?, archived = ? WHERE org = ? AND id = ?",
            *(document, archived, org, id),
        )

    def get(self, org: str, id: str, *, lock: bool = False) -> bytes | None:
        document: bytes | None = self._sql.value(
            "SELECT document FROM onceward_customers WHERE org = ? AND id = ?", org, id
        )
        return document and self._cipher.decrypt(document, _place(org, id))

    def page(
        self, org: str, archived: bool, ids: Collection[str] | None, after: int, limit: int
    ) -> list[tuple[int, bytes]]:
        if ids is None:
            return self._page(
                org, "org = ? AND archived = ? AND seq > ?", org, archived, after, limit
            )
        return self._page(
            org,
            "org = ? AND +archived = ? AND +seq > ? AND id IN (SELECT value FROM json_each(?))",
            *(org, archived, after, msgspec.json.encode(list(ids)).decode(), limit),
        )

    def containing(self, org: str, word: str, after: int, limit: int) -> list[tuple[int, bytes]]:
        word = "" if self._cipher.key_ids else word  # The store cannot look inside a ciphertext.
        where = "+org = ? AND seq > ? AND CAST(document AS TEXT) LIKE ?"
        return self._page(org, where, org, after, f"%{word}%", limit)

    def claim_names(self, org: str, id: str, names: Collection[str]) -> int:
        return self._sql.change_for(
            "INSERT OR IGNORE INTO onceward_customer_names SELECT ?1, column1, ?2 FROM ({rows})",
            *(_encoded(names), org, id),
        )

    def release_names(self, org: str, id: str, names: Collection[str]) -> None:
        self._sql.change_for(
            """DELETE FROM onceward_customer_names
            WHERE org = ?1 AND customer_id = ?2 AND name IN ({rows})""",
            *(_encoded(names), org, id),
        )

    def owners(self, org: str, names: Collection[str]) -> dict[str, str]:
        rows = self._sql.rows_for(
            """SELECT name, customer_id FROM onceward_customer_names
            WHERE org = ?1 AND name IN ({rows})""",
            *(_encoded(names), org),
        )
        return {name.decode(): id for name, id in rows}

    def note_alias_changes(
        self, org: str, names: Collection[str], owner_before: str | None, now: int
    ) -> None:
        self._sql.change_for(
            "INSERT INTO onceward_alias_changes SELECT NULL, ?1, ?2, column1, ?3 FROM ({rows})",
            *(_encoded(names), org, now, owner_before),
        )

    def alias_changes(self, org: str, after: int) -> list[tuple[str, str | None]]:
        rows = self._sql.rows(
            """SELECT name, owner_before FROM onceward_alias_changes
            WHERE org = ? AND changed_at > ? ORDER BY seq DESC""",
            *(org, after),
        )
        return [(name.decode(), owner) for name, owner in rows]

    def _page(self, org: str, where: str, *parameters: object) -> list[tuple[int, bytes]]:
        rows = self._sql.rows(page_from("onceward_customers", where, "?"), *parameters)
        return [(seq, self._cipher.decrypt(text, _place(org, id))) for seq, id, text in rows]


def _place(org: str, id: str) -> bytes:
    return place_of("customers", org, id)


def _encoded(names: Collection[str]) -> list[tuple[bytes]]:
    return [(name.encode(),) for name in names]
