"""Plain rows on PostgreSQL."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import msgspec

from onceward._store.migrations import newest_version
from onceward._store.postgres.arrays import array_of
from onceward._store.postgres.event_ids import EventIds, event_ids_of
from onceward._store.postgres.sql import Sql
from onceward._store.tables.rows import KEYS, PAGE_ROWS, ChunkIds, Key, Row, Table

#: What a table's unique index is on, where that is not its key's columns in their order.
_INDEXED = {
    "customers": ("{id}", "{org}"),
    "customer_names": ("{name}", "{org}"),
    "resources": ("{id}", "{org}"),
    "resource_parts": ("{id}", "{name}", "{org}"),
    "event_counts": ("{org}", "sha256({name})"),
}
#: Unique values that can pass from one row to another.
_ALSO_UNIQUE = {"resources": ("uniqueness_key", "org")}
_SEQUENCES = {"chunks": "onceward.chunk_ids", "dead_letters": "onceward.dead_letter_numbers"}
#: A finished key keeps its lease here, and a step that was forgotten has no outcome.
_OF_KEYS = {
    "lease_until": "CASE WHEN expires_at IS NULL THEN lease_until ELSE 0 END",
    "outcome": "CASE WHEN expires_at IS NOT NULL THEN coalesce(outcome, '') END",
}

_TYPES = """
SELECT table_name::text, column_name::text, data_type::text FROM information_schema.columns
WHERE table_schema = 'onceward'
"""


class PostgresRows:
    """Each column travels as a JSON array, because the driver converts a list slowly."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    @cached_property
    def _types(self) -> dict[tuple[str, str], str]:
        return {(table, column): type for table, column, type in self._sql.rows(_TYPES)}

    def has_newer_schema(self) -> bool:
        applied: int = self._sql.value("SELECT max(version) FROM onceward.migrations")
        return applied > newest_version(__package__)

    def memo(self) -> bytes:
        return bytes(self._sql.value("SELECT memo FROM onceward.copy"))

    def swap_memo(self, old: bytes, new: bytes) -> bool:
        return self._sql.change("UPDATE onceward.copy SET memo = $1 WHERE memo = $2", new, old) == 1

    def scan(self, table: Table, after: Any) -> tuple[list[Key], Any]:
        order = _indexed(table, table.key)
        marks = [f"${n}::{self._types[table.name, c]}" for n, c in enumerate(table.key, 1)]
        later = f"WHERE ({order}) > ({_indexed(table, marks)})" if after else ""
        keys = self._sql.rows(
            f"""SELECT {", ".join(table.key)} FROM onceward.{table.name} {later}
            ORDER BY {order} LIMIT {PAGE_ROWS}""",
            *(after or ()),
        )
        return keys, keys[-1] if len(keys) == PAGE_ROWS else None

    def changed(self, table: Table) -> list[tuple[Any, Key]]:
        select = f"SELECT * FROM onceward.copy_{table.name} ORDER BY entry LIMIT {PAGE_ROWS}"
        return [(row[-1], row[:-1]) for row in self._sql.rows(select)]

    def forget_changes(self, table: Table, entries: Sequence[Any]) -> None:
        # An entry with a lower number may have committed since, so these are named one by one.
        delete = f"DELETE FROM onceward.copy_{table.name} WHERE entry = ANY ($1::text::bigint[])"
        self._sql.change(delete, array_of(entries))

    def sizes(self, table: Table, keys: Sequence[Key]) -> list[int]:
        large = [column for column in table.rest if self._types[table.name, column] == "bytea"]
        size = " + ".join(["0", *(f"coalesce(length({column}), 0)" for column in large)])
        select = f"SELECT place, size FROM {self._with_keys(table, f'{size} AS size')}"
        sizes = dict(self._sql.rows(select, *_columns_of(keys)))
        return [sizes.get(place, 0) for place in range(1, len(keys) + 1)]

    def get(self, table: Table, keys: Sequence[Key]) -> list[Row]:
        columns = ", ".join(_OF_KEYS.get(c, c) if table is KEYS else c for c in table.columns)
        select = f"SELECT found.* FROM {self._with_keys(table, columns)}"
        return self._sql.rows(select, *_columns_of(keys))

    def put(self, table: Table, keys: Sequence[Key], rows: Sequence[Row]) -> None:
        sql, name = self._sql, f"onceward.{table.name}"
        held = f"SELECT address FROM {self._with_keys(table, 'ctid AS address')}"
        sql.change(f"DELETE FROM {name} WHERE ctid = ANY (ARRAY({held}))", *_columns_of(keys))
        if not rows:
            return
        given, values = self._given(table, table.columns)
        columns = _columns_of(rows)
        if unique := _ALSO_UNIQUE.get(table.name):
            same = " AND ".join(f"{c} = {values[table.columns.index(c)]}" for c in unique)
            sql.change(f"DELETE FROM {name} USING {given} WHERE {same}", *columns)
        sql.change(
            f"""INSERT INTO {name} ({", ".join(table.columns)}) OVERRIDING SYSTEM VALUE
            SELECT {", ".join(values)} FROM {given}""",
            *columns,
        )

    def count(self, table: Table, at_most: int) -> int:
        some = f"SELECT FROM onceward.{table.name} LIMIT $1"
        return int(self._sql.value(f"SELECT count(*) FROM ({some}) counted", at_most))

    def last_number(self, table: Table) -> int:
        return int(self._sql.value(f"SELECT last_value FROM {self._sequence(table)}"))

    def skip_numbers(self, table: Table, last: int) -> None:
        sequence = self._sequence(table)
        self._sql.rows(
            f"SELECT setval('{sequence}', greatest(last_value, $1)) FROM {sequence}", last
        )

    def _sequence(self, table: Table) -> str:
        select = "SELECT pg_get_serial_sequence($1::text, $2::text)"
        return _SEQUENCES.get(table.name) or str(
            self._sql.value(select, f"onceward.{table.name}", table.numbered)
        )

    def _given(self, table: Table, columns: Sequence[str]) -> tuple[str, list[str]]:
        """The parameters as a table, and each of its columns as a value of the right type."""
        numbers = range(1, len(columns) + 1)
        arrays = ", ".join(f"json_array_elements_text(${n}::text::json)" for n in numbers)
        names = ", ".join(f"given_{n}" for n in numbers)
        types = [self._types[table.name, column] for column in columns]
        return f"ROWS FROM ({arrays}) WITH ORDINALITY given ({names}, place)", [
            f"decode(given_{n}, 'base64')" if type == "bytea" else f"given_{n}::{type}"
            for n, type in enumerate(types, 1)
        ]

    def _with_keys(self, table: Table, columns: str) -> str:
        """One lookup for each key. Given the choice, the planner scans a table that looks small."""
        given, values = self._given(table, table.key)
        return f"""{given}, LATERAL (
            SELECT {columns} FROM onceward.{table.name}
            WHERE ({_indexed(table, table.key)}) = ({_indexed(table, values)}) OFFSET 0
        ) found"""


class PostgresIdRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    @cached_property
    def _ids(self) -> EventIds:
        return event_ids_of(self._sql)

    def remember(self, chunks: Sequence[ChunkIds], now: int) -> None:
        hashes: list[bytes] = []
        numbers: list[int] = []
        expiries: list[int] = []
        for chunk, its, usual, late in chunks:
            hashes += its
            numbers += [chunk] * len(its)
            expiries += [late[hash][1] if hash in late else usual for hash in its]
        self._ids.remember(hashes, numbers, expiries, now, now)

    def forget(self, hashes: Sequence[bytes], chunks: Sequence[int], now: int) -> None:
        self._ids.forget(hashes, now)

    def locate(self, hashes: Sequence[bytes], now: int) -> list[tuple[bytes, int]]:
        return self._ids.locate(hashes, now)


def _indexed(table: Table, values: Iterable[str]) -> str:
    """A key's values as its table's index has them."""
    by_column = dict(zip(table.key, values, strict=True))
    return ", ".join(_INDEXED.get(table.name, [f"{{{c}}}" for c in table.key])).format(**by_column)


def _columns_of(rows: Sequence[Row]) -> list[str]:
    return [msgspec.json.encode(column).decode() for column in zip(*rows, strict=True)]
