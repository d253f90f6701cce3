"""Plain rows on SQLite, and the triggers that note which of them change."""

from collections.abc import Sequence
from typing import Any

import msgspec

from onceward._store.migrations import newest_version
from onceward._store.sqlite.id_index import IdIndex
from onceward._store.sqlite.sql import Sql
from onceward._store.tables.rows import CHUNKS, KEYS, PAGE_ROWS, TABLES, ChunkIds, Key, Row, Table

_IDENTITY = "id, org, label, fingerprint, credentials, owner, details, started_at"
#: The two tables that hold keys, with what stands for each column of a row.
_KEY_PARTS = {
    "onceward_claims": f"{_IDENTITY}, lease_until, 0, NULL, NULL, NULL".split(", "),
    "onceward_outcomes": f"{_IDENTITY}, 0, failed, finished_at, expires_at, outcome".split(", "),
}
_PUT_CLAIMS = f"INSERT INTO onceward_claims ({_IDENTITY}, lease_until) {{rows}}"
# Rowids give the order of time. Rows come in any order, so each millisecond has a range of its own.
_PUT_OUTCOME = f"""
INSERT INTO onceward_outcomes (rowid, {_IDENTITY}, failed, finished_at, expires_at, outcome)
VALUES (
    coalesce((
        SELECT max(rowid) + 1 FROM onceward_outcomes
        WHERE rowid >= ?11 << 20 AND rowid < (?11 + 1) << 20
    ), ?11 << 20),
    ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?10, ?11, ?12, ?13
)
"""

_LOG = "CREATE TABLE IF NOT EXISTS onceward_copy_{name} (entry INTEGER PRIMARY KEY, {key})"
_NOTE = """
CREATE TRIGGER IF NOT EXISTS onceward_copy_{event}_{part} AFTER {event} ON {part}
BEGIN INSERT INTO onceward_copy_{name} ({key}) {keys}; END
"""
_VERSIONS = {"INSERT": ["new"], "UPDATE": ["old", "new"], "DELETE": ["old"]}


def track_changes(sql: Sql, on: bool) -> None:
    for table in TABLES:
        names = {"name": table.name, "key": ", ".join(table.key)}
        sql.change(_LOG.format(**names))
        for part in _parts(table):
            for event, versions in _VERSIONS.items():
                keys = " UNION ".join(
                    "SELECT " + ", ".join(f"{version}.{column}" for column in table.key)
                    for version in versions
                )
                note = _NOTE.format(event=event, part=part, keys=keys, **names)
                sql.change(note if on else f"DROP TRIGGER IF EXISTS onceward_copy_{event}_{part}")
        if not on:
            sql.change(f"DROP TABLE onceward_copy_{table.name}")


class SqliteRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def has_newer_schema(self) -> bool:
        applied: int = self._sql.value("SELECT max(version) FROM onceward_migrations")
        return applied > newest_version(__package__)

    def memo(self) -> bytes:
        return bytes(self._sql.value("SELECT memo FROM onceward_copy"))

    def swap_memo(self, old: bytes, new: bytes) -> bool:
        return self._sql.change("UPDATE onceward_copy SET memo = ? WHERE memo = ?", new, old) == 1

    def scan(self, table: Table, after: Any) -> tuple[list[Key], Any]:
        key = ", ".join(table.key)
        later = f"WHERE ({key}) > ({', '.join(f'?{n + 1}' for n in range(len(table.key)))})"
        parts = [f"SELECT {key} FROM {part} {later if after else ''}" for part in _parts(table)]
        select = f"{' UNION ALL '.join(parts)} ORDER BY {key} LIMIT {PAGE_ROWS}"
        keys = self._sql.rows(select, *(after or ()))
        return keys, keys[-1] if len(keys) == PAGE_ROWS else None

    def changed(self, table: Table) -> list[tuple[Any, Key]]:
        select = f"SELECT * FROM onceward_copy_{table.name} ORDER BY entry LIMIT {PAGE_ROWS}"
        return [(row[0], row[1:]) for row in self._sql.rows(select)]

    def forget_changes(self, table: Table, entries: Sequence[Any]) -> None:
        self._sql.change(f"DELETE FROM onceward_copy_{table.name} WHERE entry <= ?", max(entries))

    def sizes(self, table: Table, keys: Sequence[Key]) -> list[int]:
        sizes: dict[Key, int] = {}
        for part, columns in _parts(table).items():
            size = " + ".join(f"coalesce(length({column}), 0)" for column in columns)
            select = f"SELECT {size}, {', '.join(table.key)} {_with_keys(table, part)}"
            sizes |= {row[1:]: row[0] for row in self._sql.rows_for(select, keys)}
        return [sizes.get(key, 0) for key in keys]

    def get(self, table: Table, keys: Sequence[Key]) -> list[Row]:
        rows = []
        for part, columns in _parts(table).items():
            select = f"SELECT {', '.join(columns)} {_with_keys(table, part)}"
            rows += self._sql.rows_for(select, keys)
        return rows

    def put(self, table: Table, keys: Sequence[Key], rows: Sequence[Row]) -> None:
        sql, key = self._sql, ", ".join(table.key)
        for part in _parts(table):
            # SQLite scans the table for a bare VALUES of several columns.
            sql.change_for(f"DELETE FROM {part} WHERE ({key}) IN (SELECT * FROM ({{rows}}))", keys)
        if table is KEYS:
            sql.change_for(_PUT_CLAIMS, [row[:9] for row in rows if row[-1] is None])
            for row in rows:
                if row[-1] is not None:
                    sql.change(_PUT_OUTCOME, *row)
            return
        # `SqliteIdRows` sets the expiry of a chunk that still has ids.
        more, values = (", expires_at", ", 0") if table is CHUNKS else ("", "")
        into = f"onceward_{table.name} ({', '.join(table.columns)}{more})"
        sql.change_for(f"INSERT OR REPLACE INTO {into} SELECT *{values} FROM ({{rows}})", rows)

    def count(self, table: Table, at_most: int) -> int:
        every = " UNION ALL ".join(f"SELECT 1 FROM {part}" for part in _parts(table))
        return int(self._sql.value(f"SELECT count(*) FROM ({every} LIMIT ?)", at_most))

    def last_number(self, table: Table) -> int:
        name = f"onceward_{table.name}"
        highest = self._sql.value(f"SELECT max({table.numbered}) FROM {name}")
        noted = self._sql.value("SELECT seq FROM sqlite_sequence WHERE name = ?", name)
        return max(highest or 0, noted or 0)

    def skip_numbers(self, table: Table, last: int) -> None:
        name = f"onceward_{table.name}"
        self._sql.change("DELETE FROM sqlite_sequence WHERE name = ?", name)
        self._sql.change("INSERT INTO sqlite_sequence VALUES (?, ?)", name, last)


class SqliteIdRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._index = IdIndex(sql)

    def remember(self, chunks: Sequence[ChunkIds], now: int) -> None:
        chunk_of: dict[bytes, int] = {}
        for chunk, hashes, expires_at, late in chunks:
            chunk_of |= dict.fromkeys(hashes, chunk)
            self._sql.change(
                "UPDATE onceward_chunks SET expires_at = ?, late_expiries = ? WHERE id = ?",
                *(expires_at, msgspec.json.encode(dict(late.values())) if late else None, chunk),
            )
        ordered = sorted(chunk_of)
        self._index.add(ordered, [chunk_of[hash] for hash in ordered])

    def forget(self, hashes: Sequence[bytes], chunks: Sequence[int], now: int) -> None:
        self._index.remove(hashes, chunks)

    def locate(self, hashes: Sequence[bytes], now: int) -> list[tuple[bytes, int]]:
        return self._index.look_up(hashes)


def _parts(table: Table) -> dict[str, list[str]]:
    return _KEY_PARTS if table is KEYS else {f"onceward_{table.name}": list(table.columns)}


def _with_keys(table: Table, part: str) -> str:
    same = " AND ".join(f"{column} = column{n}" for n, column in enumerate(table.key, 1))
    return f"FROM ({{rows}}) CROSS JOIN {part} ON {same}"
