"""Resources on PostgreSQL."""

from collections.abc import Collection, Mapping

from onceward._store.cipher import Cipher, place_of
from onceward._store.postgres.pages import page_from
from onceward._store.postgres.sql import Sql

_DOCUMENT = "SELECT id, document FROM onceward.resources WHERE org = $1"


class PostgresResources:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def insert(
        self, org: str, id: str, kind: str, parent: str, key: str | None, document: bytes
    ) -> bool:
        inserted = self._sql.change(
            """INSERT INTO onceward.resources VALUES (DEFAULT, $1, $2, $3, $4, $5, $6)
            ON CONFLICT DO NOTHING""",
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
            """UPDATE onceward.resources SET uniqueness_key = $3, document = $4
            WHERE org = $1 AND id = $2""",
            *(org, id, key and key.encode(), self._encrypted(org, id, document)),
        )

    def get(self, org: str, id: str, *, lock: bool = False) -> bytes | None:
        rows = self._sql.rows(f"{_DOCUMENT} AND id = $2" + " FOR UPDATE" * lock, org, id)
        return self._decrypted(org, *rows[0]) if rows else None

    def get_by_key(self, org: str, key: str) -> bytes | None:
        rows = self._sql.rows(f"{_DOCUMENT} AND uniqueness_key = $2", org, key.encode())
        return self._decrypted(org, *rows[0]) if rows else None

    def page(
        self, org: str, kind: str, parent: str, after: int, limit: int
    ) -> list[tuple[int, bytes]]:
        rows = self._sql.rows(
            page_from(
                "onceward.resources", "org = $1 AND kind = $2 AND parent = $3 AND seq > $4", "$5"
            ),
            *(org, kind.encode(), parent.encode(), after, limit),
        )
        return [(seq, text and self._decrypted(org, id, text)) for seq, id, text in rows]

    def parts(self, org: str, id: str, names: Collection[bytes]) -> dict[bytes, bytes]:
        rows = self._sql.rows(
            """SELECT name, document FROM onceward.resource_parts
            WHERE org = $1 AND id = $2 AND name = ANY ($3::bytea[])""",
            *(org, id, list(names)),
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
        self._sql.change(
            """INSERT INTO onceward.resource_parts
            SELECT $1, $2, * FROM unnest($3::bytea[], $4::bytea[])
            ON CONFLICT (id, name, org) DO UPDATE SET document = excluded.document""",
            *(org, id, list(parts), list(parts.values())),
        )

    def _encrypted(self, org: str, id: str, document: bytes) -> bytes:
        return self._cipher.encrypt(document, place_of("resources", org, id))

    def _decrypted(self, org: str, id: str, document: bytes) -> bytes:
        return self._cipher.decrypt(document, place_of("resources", org, id))
