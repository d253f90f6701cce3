"""The triggers that note which rows change while a store is being copied."""

from functools import partial

from onceward._store.postgres.schema import change_schema
from onceward._store.postgres.sql import Sql
from onceward._store.tables.rows import TABLES

# The function has its owner's rights, since a role that writes keys has no grant on the new table.
_TRACK = """
CREATE TABLE IF NOT EXISTS onceward.copy_{name} AS SELECT {key} FROM onceward.{name} WITH NO DATA;
ALTER TABLE onceward.copy_{name}
ADD IF NOT EXISTS entry bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY;
CREATE OR REPLACE FUNCTION onceward.copy_{name}() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO onceward.copy_{name} ({key})
    SELECT {old} WHERE TG_OP <> 'INSERT' UNION SELECT {new} WHERE TG_OP <> 'DELETE';
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER copy AFTER INSERT OR UPDATE OR DELETE ON onceward.{name}
FOR EACH ROW EXECUTE FUNCTION onceward.copy_{name}()
"""
_UNTRACK = """
DROP FUNCTION IF EXISTS onceward.copy_{name} CASCADE;
DROP TABLE IF EXISTS onceward.copy_{name}
"""


def track_changes(sql: Sql, on: bool) -> None:
    """A table at a time, so that nobody waits on one while we wait for another."""
    for table in TABLES:
        old, new = (", ".join(f"{row}.{column}" for column in table.key) for row in ("OLD", "NEW"))
        script = _TRACK if on else _UNTRACK
        script = script.format(name=table.name, key=", ".join(table.key), old=old, new=new)
        change_schema(sql, partial(sql.script, script))
