"""Resources on SQLite, where a write transaction already locks everything."""

from collections.abc import Collection, Mapping

from onceward._store.sqlite.sql import Sql

_DOCUMENT = "SELECT document FROM onceward_resources WHERE org = ?"


class SqliteResources:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def insert(
        self, org: str, id: str, kind: str, parent: str, key: str | None, document: bytes
    ) -> bool:
        inserted = self._sql.change(
            "INSERT OR IGNORE INTO onceward_resources VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            *(org, id, kind.encode(), parent.encode(), key and key.encode(), document),
        )
        return inserted == 1

    def update(self, org: str, id: str, key: str | None, document: bytes) -> None:
        self._sql.change(
            """UPDATE onceward_resources SET uniqueness_key = ?, document = ?
            WHERE org = ? AND id = ?""",
            *(key and key.encode(), document, org, id),
        )

    def get(self, org: str, id: str, *, lock: bool = False) -> bytes | None:
        document: bytes | None = self._sql.value(f"{_DOCUMENT} AND id = ?", org, id)
        return document

    def get_by_key(self, org: str, key: str) -> bytes | None:
        document: bytes | None = self._sql.value(
            f"{_DOCUMENT} AND uniqueness_key = ?", org, key.encode()
        )
        return document

    def page(
        self, org: str, kind: str, parent: str, after: int, limit: int
    ) -> list[tuple[int, bytes]]:
        return self._sql.rows(
            """SELECT seq, document FROM onceward_resources
            WHERE org = ? AND kind = ? AND parent = ? AND seq > ? ORDER BY seq LIMIT ?""",
            *(org, kind.encode(), parent.encode(), after, limit),
        )

    def parts(self, org: str, id: str, names: Collection[bytes]) -> dict[bytes, bytes]:
        rows = self._sql.rows_for(
            """SELECT name, document FROM onceward_resource_parts
            WHERE org = ?1 AND id = ?2 AND name IN ({rows})""",
            *([(name,) for name in names], org, id),
        )
        return dict(rows)

    def put_parts(self, org: str, id: str, parts: Mapping[bytes, bytes]) -> None:
        self._sql.change_for(
            "INSERT OR REPLACE INTO onceward_resource_parts SELECT ?1, ?2, * FROM ({rows})",
            *(list(parts.items()), org, id),
        )
