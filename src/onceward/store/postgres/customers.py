"""Customers on PostgreSQL."""

from collections.abc import Collection

from onceward.store.contract import Transient
from onceward.store.postgres.sql import Sql

# Names are claimed in sorted order, so that two customers who want the same ones cannot deadlock.
_CLAIM = """
INSERT INTO onceward.customer_names
SELECT $1, name, $2 FROM unnest($3::bytea[]) name ORDER BY name
ON CONFLICT DO NOTHING
"""

_WRITE_GATHERED = """
WITH customers AS (
    INSERT INTO onceward.customers (org, id, document)
    SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[])
)
INSERT INTO onceward.customer_names
SELECT org, name, id FROM unnest($4::text[], $5::text[], $6::bytea[]) AS wanted (org, id, name)
ORDER BY name
ON CONFLICT DO NOTHING
"""

#: An org, a customer's id, and its document or one of its names.
_Row = tuple[str, str, bytes]


class PostgresCustomers:
    """Where many callers share a transaction, their new customers and names share a statement.

    Each is told that its names are free. If one was not, the whole transaction fails, and the
    store then serves the callers one by one.
    """

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self.begin(gathering=False)

    def begin(self, *, gathering: bool) -> None:
        self._gathering = gathering
        self._customers: list[_Row] = []
        self._names: list[_Row] = []

    def stop_gathering(self) -> None:
        self._write_gathered()
        self._gathering = False

    def insert(self, org: str, id: str, document: bytes) -> None:
        if self._gathering:
            self._customers.append((org, id, document))
        else:
            self._sql.change(
                "INSERT INTO onceward.customers (org, id, document) VALUES ($1, $2, $3)",
                *(org, id, document),
            )

    def claim_names(self, org: str, id: str, names: Collection[str]) -> int:
        if not self._gathering:
            return self._sql.change(_CLAIM, org, id, _encoded(names))
        self._names += [(org, id, name) for name in _encoded(names)]
        return len(names)

    def update(self, org: str, id: str, document: bytes, archived: bool) -> None:
        self._caught_up().change(
            "UPDATE onceward.customers SET document = $3, archived = $4 WHERE org = $1 AND id = $2",
            *(org, id, document, archived),
        )

    def get(self, org: str, id: str, *, lock: bool = False) -> bytes | None:
        select = "SELECT document FROM onceward.customers WHERE org = $1 AND id = $2"
        document: bytes | None = self._caught_up().value(select + " FOR UPDATE" * lock, org, id)
        return document

    def page(
        self, org: str, archived: bool, ids: Collection[str] | None, after: int, limit: int
    ) -> list[tuple[int, bytes]]:
        return self._caught_up().rows(
            """SELECT seq, document FROM onceward.customers
            WHERE org = $1 AND archived = $2 AND ($3::text[] IS NULL OR id = ANY ($3)) AND seq > $4
            ORDER BY seq LIMIT $5""",
            *(org, archived, None if ids is None else list(ids), after, limit),
        )

    def release_names(self, org: str, id: str, names: Collection[str]) -> None:
        self._caught_up().change(
            """DELETE FROM onceward.customer_names
            WHERE org = $1 AND customer_id = $2 AND name = ANY ($3::bytea[])""",
            *(org, id, _encoded(names)),
        )

    def owners(self, org: str, names: Collection[str]) -> dict[str, str]:
        rows = self._caught_up().rows(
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

    def _caught_up(self) -> Sql:
        self._write_gathered()
        return self._sql

    def _write_gathered(self) -> None:
        customers, names, self._customers, self._names = self._customers, self._names, [], []
        if customers or names:
            claimed = self._sql.change(_WRITE_GATHERED, *_columns(customers), *_columns(names))
            if claimed < len(names):
                raise Transient("An alias that was taken to be free has an owner.")


def _columns(rows: list[_Row]) -> list[list[object]]:
    return [[row[column] for row in rows] for column in range(3)]


def _encoded(names: Collection[str]) -> list[bytes]:
    return [name.encode() for name in names]
