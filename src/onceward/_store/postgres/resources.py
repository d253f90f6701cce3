"""Resources on PostgreSQL."""

from collections.abc import Collection, Mapping

from onceward._store.postgres.sql import Sql

_DOCUMENT = "SELECT document FROM onceward.resources WHERE org = $1"


class PostgresResources:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def insert(
        self, org: str, id: str, kind: str, parent: str, key: str | None, document: bytes
    ) -> bool:
        inserted = self._sql.change(
            """INSERT INTO onceward.resources VALUES (DEFAULT, $1, $2, $3, $4, $5, $6)
            ON CONFLICT DO NOTHING""",
            *(org, id, kind.encode(), parent.encode(), key and key.encode(), document),
        )
        return inserted == 1

    def update(self, org: str, id: str, key: str | None, document: bytes) -> None:
        self._sql.change(
            """UPDATE onceward.resources SET uniqueness_key = $3, document = $4
            WHERE org = $1 AND id = $2""",
            *(org, id, key and key.encode(), document),
        )

    def get(self, org: str, id: str, *, lock: bool = False) -> bytes | None:
        document: bytes | None = self._sql.value(
            f"{_DOCUMENT} AND id = $2" + " FOR UPDATE" * lock, org, id
        )
        return document

    def get_by_key(self, org: str, key: str) -> bytes | None:
        document: bytes | None = self._sql.value(
            f"{_DOCUMENT} AND uniqueness_key = $2", org, key.encode()
        )
        return document

    def page(
        self, org: str, kind: str, parent: str, after: int, limit: int
    ) -> list[tuple[int, bytes]]:
        return self._sql.rows(
            """SELECT seq, document FROM onceward.resources
            WHERE org = $1 AND kind = $2 AND parent = $3 AND seq > $4 ORDER BY seq LIMIT $5""",
            *(org, kind.encode(), parent.encode(), after, limit),
        )

    def parts(self, org: str, id: str, names: Collection[bytes]) -> dict[bytes, bytes]:
        rows = self._sql.rows(
            """SELECT name, document FROM onceward.resource_parts
            WHERE org = $1 AND id = $2 AND name = ANY ($3::bytea[])""",
            *(org, id, list(names)),
        )
        return dict(rows)

    def put_parts(self, org: str, id: str, parts: Mapping[bytes, bytes]) -> None:
        self._sql.change(
            """INSERT INTO onceward.resource_parts
            SELECT $1, $2, * FROM unnest($3::bytea[], $4::bytea[])
            ON CONFLICT (id, name, org) DO UPDATE SET document = excluded.document""",
            *(org, id, list(parts), list(parts.values())),
        )
