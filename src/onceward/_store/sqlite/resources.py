"""Resources on SQLite, where a write transaction already locks everything."""

from collections.abc import Collection, Mapping

from onceward._store.cipher import Cipher, place_of
from onceward._store.sqlite.pages import page_from
from onceward._store.sqlite.sql import Sql

_DOCUMENT = "SELECT id, document FROM onceward_resources WHERE org = ?"


class SqliteResources:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def insert(
        self, org: str, id: str, kind: str, parent: str, key: str | None, document: bytes
    ) -> bool:
        inserted = self._sql.change(
            "INSERT OR IGNORE INTO onceward_resources VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            *(
                org,
                id,
                kind.encode(),
                parent.encode(),
                key and key.encode(),
                self._encrypted(org, id, document),
            ),
        )
        return inserted == 1

    def update(self, org: str, id: str, key: str | None, document: bytes) -> None:
        self._sql.change(
            """UPDATE onceward_resources SET uniqueness_key = ?, document = ?
            WHERE org = ? AND id = ?""",
            *(key and key.encode(), self._encrypted(org, id, document), org, id),
        )

    def get(self, org: str, id: str, *, lock: bool = False) -> bytes | None:
        rows = self._sql.rows(f"{_DOCUMENT} AND id = ?", org, id)
        return self._decrypted(org, *rows[0]) if rows else None

    def get_by_key(self, org: str, key: str) -> bytes | None:
        rows = self._sql.rows(f"{_DOCUMENT} AND uniqueness_key = ?", org, key.encode())
        return self._decrypted(org, *rows[0]) if rows else None

    def page(
        self, org: str, kind: str, parent: str, after: int, limit: int
    ) -> list[tuple[int, bytes]]:
        rows = self._sql.rows(
            page_from("onceward_resources", "org = ? AND kind = ? AND parent = ? AND seq > ?", "?"),
            *(org, kind.encode(), parent.encode(), after, limit),
        )
        return [(seq, text and self._decrypted(org, id, text)) for seq, id, text in rows]

    def parts(self, org: str, id: str, names: Collection[bytes]) -> dict[bytes, bytes]:
        rows = self._sql.rows_for(
            """SELECT name, document FROM onceward_resource_parts
            WHERE org = ?1 AND id = ?2 AND name IN ({rows})""",
            *([(name,) for name in names], org, id),
        )
        return {
            name: self._cipher.decrypt(part, place_of("resource_parts", org, id, name))
            for name, part in rows
        }

    def put_parts(self, org: str, id: str, parts: Mapping[bytes, bytes]) -> None:
        parts = {
            name: self._cipher.encrypt(part, place_of("resource_parts", org, id, name))
            for name, part in parts.items()
        }
        self._sql.change_for(
            "INSERT OR REPLACE INTO onceward_resource_parts SELECT ?1, ?2, * FROM ({rows})",
            *(list(parts.items()), org, id),
        )

    def _encrypted(self, org: str, id: str, document: bytes) -> bytes:
        return self._cipher.encrypt(document, place_of("resources", org, id))

    def _decrypted(self, org: str, id: str, document: bytes) -> bytes:
        return self._cipher.decrypt(document, place_of("resources", org, id))
