"""Work across the tables of a PostgreSQL store."""

from onceward._store.sql_contents import EXACTLY_COUNTED, SqlContents

_ESTIMATE = """
SELECT greatest(reltuples::bigint, pg_stat_get_live_tuples(oid))
FROM pg_class WHERE oid = $1::text::regclass
"""
_PRIMARY_KEYS = {
    **dict.fromkeys(["keys", "chunks", "day_totals"], "id"),
    **dict.fromkeys(["conflicts", "dead_letters"], "org, number"),
    **dict.fromkeys(["customers", "resources"], "id, org"),
    "resource_parts": "id, name, org",
    "consumers": "org, name",
    "jobs": "name",
}


class PostgresContents(SqlContents):
    prefix, mark = "onceward.", "$"
    orders = _PRIMARY_KEYS

    def count_rows(self, table: str) -> int | None:
        if (count := self._count_some(table)) < EXACTLY_COUNTED:
            return count
        return max(count, int(self._sql.rows(_ESTIMATE, self.prefix + table)[0][0]))
