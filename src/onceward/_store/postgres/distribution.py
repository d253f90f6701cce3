"""Moves a store's event ids to the workers of its Citus cluster, while the store is in use."""

from collections.abc import Callable
from functools import partial
from importlib import resources

from onceward._base.errors import ConfigurationError
from onceward._store.contract import Distribution, Mode
from onceward._store.postgres.event_id_parts import EventIdParts
from onceward._store.postgres.schema import change_schema
from onceward._store.postgres.sql import Sql
from onceward._store.postgres.transaction import PostgresTransaction

_DEFAULT_PARTS = 8
#: An id's part is read from the first byte of its hash, which these divide evenly.
_PART_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_IDS_PER_MOVE = 10_000

_NODES = "SELECT groupid FROM pg_dist_node WHERE isactive AND noderole = 'primary'"
_NEXT_TO_MOVE = """
SELECT uuid_send(hash), chunk, expires_at FROM onceward.event_ids_unmoved
WHERE hash > coalesce($1::text::uuid, '00000000-0000-0000-0000-000000000000') ORDER BY hash LIMIT $2
"""
_PLACEMENT = """
SELECT nodename || ':' || nodeport, count(*) FROM pg_dist_shard
JOIN pg_dist_shard_placement USING (shardid)
WHERE logicalrelid = 'onceward.event_id_parts'::regclass GROUP BY 1 ORDER BY 1
"""


def distribute(
    parts: int | None, on_moved: Callable[[int], object], tx: PostgresTransaction
) -> Distribution:
    """Each stage commits by itself, and is skipped if an earlier run has done it."""
    sql = tx.sql
    if parts not in (None, *_PART_COUNTS):
        raise ConfigurationError(f"The number of parts is a power of two up to 256, not {parts}.")
    _check_cluster(sql)
    change_schema(sql, partial(_create_parts, sql, parts))
    # This waits for the writers in flight. Later ones fail, reconnect and find the parts.
    rename = "ALTER TABLE IF EXISTS onceward.event_ids RENAME TO event_ids_unmoved"
    change_schema(sql, partial(sql.script, rename))
    moved = 0
    if _exists(sql, "event_ids_unmoved"):
        ids = EventIdParts(sql, moving=False)
        while (count := tx.run(Mode.GROUP, partial(_move_some, ids))) is not None:
            moved += count
            on_moved(moved)
        sql.rows("SELECT recover_prepared_transactions()")
        change_schema(sql, partial(sql.script, "DROP TABLE IF EXISTS onceward.event_ids_unmoved"))
    return Distribution(moved, dict(sql.rows(_PLACEMENT)))


def _check_cluster(sql: Sql) -> None:
    if not sql.rows("SELECT 1 FROM pg_extension WHERE extname = 'citus'"):
        raise ConfigurationError(
            "This database does not have Citus. Install it on the server and on each worker, and "
            "run CREATE EXTENSION citus in this database on each."
        )
    groups = {group for (group,) in sql.rows(_NODES)}
    if 0 not in groups or len(groups) < 2:
        raise ConfigurationError(
            "The cluster needs its coordinator and at least one worker. In this database, run "
            "SELECT citus_set_coordinator_host(HOST, PORT), and for each worker "
            "SELECT citus_add_node(HOST, PORT)."
        )
    if not sql.value("SELECT citus_is_coordinator()"):
        raise ConfigurationError("This server is a Citus worker. Point the URL at the coordinator.")


def _create_parts(sql: Sql, parts: int | None) -> None:
    if not _exists(sql, "event_id_layout"):
        script = (resources.files(__package__) / "distribution.sql").read_text(encoding="utf-8")
        sql.script(script.format(parts=parts or _DEFAULT_PARTS))
    existing = sql.value("SELECT cardinality(parts) FROM onceward.event_id_layout")
    if parts not in (None, existing):
        raise ConfigurationError(
            f"The store's ids are already in {existing} parts, and that cannot change. "
            "For another number, copy the store to a new one that has it."
        )


def _move_some(ids: EventIdParts, tx: PostgresTransaction) -> int | None:
    """How many ids it copied, or None at the end. The old table stays whole until it is dropped."""
    after = tx.sql.value("SELECT moved_through::text FROM onceward.event_id_layout FOR UPDATE")
    if not (rows := tx.sql.rows(_NEXT_TO_MOVE, after, _IDS_PER_MOVE)):
        return None
    if alive := [row for row in rows if row[2] > tx.now]:
        hashes, chunks, expiries = zip(*alive, strict=True)
        ids.remember(hashes, chunks, expiries, tx.now, tx.now)
    through = rows[-1][0].hex()
    tx.sql.change("UPDATE onceward.event_id_layout SET moved_through = $1::text::uuid", through)
    return len(alive)


def _exists(sql: Sql, table: str) -> bool:
    return bool(sql.value("SELECT to_regclass($1::text) IS NOT NULL", f"onceward.{table}"))
