"""Consumers on SQLite, where a write transaction already locks everything."""

from onceward._store.sqlite.sql import Sql

_ONE = "WHERE org = ?1 AND name = ?2"


class SqliteConsumers:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def position(self, org: str, name: str) -> int | None:
        select = f"SELECT position FROM onceward_consumers {_ONE}"
        position: int | None = self._sql.value(select, org, name.encode())
        return position

    def lock(self, org: str, name: str) -> int:
        insert = "INSERT OR IGNORE INTO onceward_consumers (org, name) VALUES (?, ?)"
        self._sql.change(insert, org, name.encode())
        return self.position(org, name) or 0

    def move(self, org: str, name: str, position: int, now: int) -> None:
        self._sql.change(
            f"UPDATE onceward_consumers SET position = ?3, moved_at = ?4, stall = NULL {_ONE}",
            *(org, name.encode(), position, now),
        )

    def offer(self, org: str, name: str, position: int) -> int:
        key = org, name.encode()
        earlier = self._sql.value(f"SELECT offered FROM onceward_consumers {_ONE}", *key)
        self._sql.change(f"UPDATE onceward_consumers SET offered = ?3 {_ONE}", *key, position)
        return earlier or 0

    def reached(self, org: str) -> list[tuple[str, int]]:
        rows = self._sql.rows(
            """SELECT name, max(position, offered) FROM onceward_consumers
            WHERE org = ?1 ORDER BY 1""",
            org,
        )
        return [(name.decode(), position) for name, position in rows]

    def stall(self, org: str, name: str, document: bytes) -> None:
        update = f"UPDATE onceward_consumers SET stall = ?3 {_ONE}"
        self._sql.change(update, org, name.encode(), document)

    def stalls(self, org: str) -> list[tuple[str, bytes]]:
        select = "SELECT name, stall FROM onceward_consumers WHERE org = ?1 AND stall IS NOT NULL"
        return [(name.decode(), stall) for name, stall in self._sql.rows(select, org)]

    def all(self, org: str) -> list[tuple[str, int, int]]:
        select = "SELECT name, position, moved_at FROM onceward_consumers WHERE org = ? ORDER BY 1"
        return [(name.decode(), position, at) for name, position, at in self._sql.rows(select, org)]

    def delete(self, org: str, name: str) -> bool:
        return self._sql.change(f"DELETE FROM onceward_consumers {_ONE}", org, name.encode()) > 0
