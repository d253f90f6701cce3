"""Work across the tables of an SQLite store."""

from onceward._store.sql_contents import EXACTLY_COUNTED, SqlContents

_IN_ORDER_OF_INSERTION = (
    *("outcomes", "chunks", "day_totals", "conflicts", "dead_letters"),
    *("customers", "resources", "resource_parts", "jobs"),
)
_WITHOUT_ROWID = ("customer_names", "event_counts", "voids", "repositories")


class SqliteContents(SqlContents):
    prefix, mark = "onceward_", "?"
    orders = {"claims": "id", "consumers": "org, name"} | dict.fromkeys(
        _IN_ORDER_OF_INSERTION, "rowid"
    )

    def count_rows(self, table: str) -> int | None:
        if (count := self._count_some(table)) < EXACTLY_COUNTED:
            return count
        name = self.prefix + table
        spanned = f"SELECT (SELECT max(rowid) FROM {name}) - (SELECT min(rowid) FROM {name}) + 1"
        select = f"SELECT count(*) FROM {name}" if table in _WITHOUT_ROWID else spanned
        return int(self._sql.rows(select)[0][0])
