"""Which columns of an SQL store are encrypted, and how they are put under a new key."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from onceward._store.cipher import Cipher, place_of
from onceward._store.encrypted_keys import change_details
from onceward._store.tables.contents import Rekeyed
from onceward._store.tables.events import PAGE_BYTES
from onceward._store.tables.jobs import renewed_record

#: Up to this, a table's rows are counted one by one.
EXACTLY_COUNTED = 10_000
_ROWS = 200


class _Sql(Protocol):
    def rows(self, statement: str, *parameters: object) -> list[Any]: ...
    def change(self, statement: str, *parameters: object) -> int: ...


class Column(NamedTuple):
    name: str
    #: The columns that its ciphertext is bound to.
    bound_to: str
    #: Takes a cipher, the stored value and those columns. Gives the value under the first key.
    renew: Callable[..., bytes]


def _whole(table: str, bound_to: str, name: str = "document") -> list[Column]:
    return [Column(name, bound_to, partial(_renew_whole, table))]


def _renew_whole(table: str, cipher: Cipher, stored: bytes, *bound_to: Any) -> bytes:
    return cipher.renewed(stored, place_of(table, *bound_to))


_OUTCOME = Column("outcome", "id", Cipher.renewed)
_DETAILS = Column("details", "id", lambda cipher, *row: change_details(cipher.renewed, *row))
_ENCRYPTED = {
    "keys": [_DETAILS, _OUTCOME],
    "claims": [_DETAILS],
    "outcomes": [_DETAILS, _OUTCOME],
    "chunks": _whole("chunks", "org, id", "events"),
    "day_totals": _whole("day_totals", "org, name, day, known_at, through"),
    "conflicts": _whole("conflicts", "org, identity"),
    "dead_letters": _whole("dead_letters", "org, identity"),
    "consumers": _whole("consumers", "org, name", "stall"),
    "customers": _whole("customers", "org, id"),
    "resources": _whole("resources", "org, id"),
    "resource_parts": _whole("resource_parts", "org, id, name"),
    "jobs": [Column("record", "repository", renewed_record)],
}


class SqlContents:
    #: What comes before a table's name, and before a parameter's number.
    prefix: str
    mark: str
    #: The columns of a unique index of each encrypted table.
    orders: Mapping[str, str]

    def __init__(self, sql: _Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def encrypted_tables(self) -> Sequence[str]:
        return list(self.orders)

    def rekey(self, table: str, after: tuple[Any, ...] | None) -> Rekeyed:
        if not (batch := self._next_batch(table, after)):
            return Rekeyed(0, None)
        name, order, width = self.prefix + table, self.orders[table], len(batch[0])
        within = f"{self._is(order, '>=', 1)} AND {self._is(order, '<=', width + 1)}"
        changed = set()
        for column, bound_to, renew in _ENCRYPTED[table]:
            select = f"SELECT {order}, {column}, {bound_to} FROM {name} WHERE {within}"
            update = (
                f"UPDATE {name} SET {column} = {self.mark}1 "
                f"WHERE {column} = {self.mark}2 AND {self._is(order, '=', 3)}"
            )
            for row in self._sql.rows(f"{select} ORDER BY {order}", *batch[0], *batch[-1]):
                key, stored = tuple(row[:width]), row[width]
                renewed = stored and renew(self._cipher, stored, *row[width + 1 :])
                if renewed != stored and self._sql.change(update, renewed, stored, *key):
                    changed.add(key)
        return Rekeyed(len(changed), batch[-1])

    def _next_batch(self, table: str, after: tuple[Any, ...] | None) -> list[tuple[Any, ...]]:
        """The keys of the next rows. The length of a value is known without reading it."""
        order = self.orders[table]
        size = " + ".join(f"coalesce(length({column.name}), 0)" for column in _ENCRYPTED[table])
        later = f"WHERE {self._is(order, '>', 1)}" if after else ""
        select = f"SELECT {size}, {order} FROM {self.prefix}{table} {later} ORDER BY {order}"
        batch, total = [], 0
        for row_bytes, *key in self._sql.rows(f"{select} LIMIT {_ROWS}", *(after or ())):
            batch.append(tuple(key))
            if (total := total + row_bytes) >= PAGE_BYTES:
                break
        return batch

    def _is(self, order: str, comparison: str, first_parameter: int) -> str:
        numbers = range(first_parameter, first_parameter + order.count(",") + 1)
        return f"({order}) {comparison} ({', '.join(f'{self.mark}{n}' for n in numbers)})"

    def _count_some(self, table: str) -> int:
        some = f"SELECT 1 FROM {self.prefix}{table} LIMIT {EXACTLY_COUNTED}"
        return int(self._sql.rows(f"SELECT count(*) FROM ({some}) counted")[0][0])
