"""Events on PostgreSQL."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from onceward._store.cipher import Cipher
from onceward._store.event_storage import ChunkCodec, hash_ids
from onceward._store.postgres.arrays import array_of
from onceward._store.postgres.conflicts import PostgresConflicts
from onceward._store.postgres.event_ids import EventIds, event_ids_of
from onceward._store.postgres.sql import Sql
from onceward._store.postgres.totals import PostgresTotals
from onceward._store.tables.events import (
    CHUNK_EVENTS,
    PAGE_BYTES,
    Chunk,
    Draft,
    Located,
    first_page,
)

_PUBLISH = """
WITH feed AS (
    INSERT INTO onceward.feeds AS f VALUES ($1, $2)
    ON CONFLICT (org) DO UPDATE SET head = f.head + $2 RETURNING head - $2 AS before
)
INSERT INTO onceward.chunks
SELECT id, before + through, $3, sweep_at, $1, events
FROM feed, unnest($4::text::bigint[], $5::text::bigint[], $6::text::bigint[], $7::bytea[])
AS c (id, through, sweep_at, events)
"""

# The length of a value is known without reading it.
_BYTES_BEFORE = "sum(length(events)) OVER (ORDER BY last_position) - length(events)"

_READ = f"""
SELECT org, id, last_position, accepted_at, events FROM (
    SELECT *, {_BYTES_BEFORE} AS before FROM onceward.chunks
    WHERE org = $1 AND last_position > $2 AND last_position <= $3 + (
        SELECT min(last_position) FROM onceward.chunks WHERE org = $1 AND last_position > $2
    )
) page WHERE before < $4 ORDER BY last_position
"""

# The subquery reads the array once. A bare cast would be made again for each row of a small table.
_WITH_IDS = """
FROM onceward.chunks WHERE id = ANY (ARRAY(SELECT unnest($1::text::bigint[])))
ORDER BY last_position
"""
_PAGES = f"SELECT id, ({_BYTES_BEFORE}) / $2::bigint {_WITH_IDS}"
_BY_ID = f"SELECT org, id, last_position, accepted_at, events {_WITH_IDS}"

_TAKE_IDS_DUE = f"""
UPDATE onceward.chunks SET sweep_at = NULL WHERE id = ANY (ARRAY(
    SELECT id FROM (
        SELECT id, {_BYTES_BEFORE} AS before FROM (
            SELECT id, last_position, events FROM onceward.chunks WHERE sweep_at <= $1
            ORDER BY sweep_at LIMIT $2 FOR UPDATE SKIP LOCKED
        ) due
    ) page WHERE before < $3
)) RETURNING org, id, events
"""

_MAY_GO = """
sweep_at IS NULL AND accepted_at < $1
AND last_position <= coalesce((SELECT position FROM onceward.totals_marks WHERE org = c.org), 0)
AND NOT EXISTS (
    SELECT FROM onceward.consumers WHERE org = c.org AND position < c.last_position
)
"""
_LOCK_FEED_DUE = f"""
SELECT org FROM onceward.feeds f WHERE (
    SELECT {_MAY_GO} FROM onceward.chunks c WHERE org = f.org ORDER BY last_position LIMIT 1
) LIMIT 1 FOR UPDATE
"""
_DELETE_OLDEST = f"""
DELETE FROM onceward.chunks WHERE id = ANY (ARRAY(
    SELECT id FROM (
        SELECT id, bool_and(may_go) OVER (ORDER BY last_position) AS may_go,
               {_BYTES_BEFORE} AS before
        FROM (
            SELECT id, last_position, events, {_MAY_GO} AS may_go
            FROM onceward.chunks c WHERE org = $2 ORDER BY last_position LIMIT $3
        ) oldest
    ) page WHERE may_go AND before < $4
)) RETURNING last_position
"""

# `begin_transaction` takes this lock. Waiting for it instead would hold up every later writer.
_OTHER_WRITERS = """
SELECT virtualtransaction FROM pg_locks
WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (8417, 1, 2)
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
AND pid <> pg_backend_pid()
"""


class PostgresEvents:
    def __init__(self, sql: Sql, cipher: Cipher, now: Callable[[], int]) -> None:
        self._sql = sql
        self._now = now
        self._codec = ChunkCodec(cipher)
        self.totals = PostgresTotals(sql, cipher)
        self.conflicts = PostgresConflicts(sql, cipher)

    @cached_property
    def _ids(self) -> EventIds:
        return event_ids_of(self._sql)

    def append(self, org: str, drafts: Sequence[Draft], expires_at: int) -> Located:
        chunk_ids = self._sql.value(
            "SELECT array_agg(nextval('onceward.chunk_ids')) FROM generate_series(1, $1::int)",
            len(drafts),
        )
        known = self._remember(org, drafts, chunk_ids, expires_at)
        located = self.locate(org, known) if known else {}  # Before the feed is locked.
        total = 0
        published = []
        for draft, chunk in zip(drafts, chunk_ids, strict=True):
            dropped = known.intersection(draft.ids) if known else known
            if len(dropped) < len(draft.ids):
                total += len(draft.ids) - len(dropped)
                sweep_at = max(draft.late_expiries.values(), default=expires_at)
                packed = self._codec.pack(org, chunk, draft.encode_without(dropped))
                published.append((chunk, total, sweep_at, packed))
        if published:
            *numbers, events = zip(*published, strict=True)
            arrays = map(array_of, numbers)
            self._sql.change(_PUBLISH, org, total, self._now(), *arrays, list(events))
        return located

    def locate(self, org: str, ids: Collection[str]) -> Located:
        id_of = dict(zip(hash_ids(org, ids), ids, strict=True))
        located: Located = {}
        for hash, chunk in self._ids.locate(id_of, self._now()):
            located.setdefault(chunk, set()).add(id_of[hash])
        return located

    def chunks(self, located: Located) -> Iterator[tuple[Chunk, set[str]]]:
        pages = [(chunk, 0) for chunk in located]
        if len(pages) > 1:
            pages = self._sql.rows(_PAGES, array_of(located), PAGE_BYTES)
        for _, page in groupby(pages, itemgetter(1)):
            for row in self._sql.rows(_BY_ID, array_of(id for id, _ in page)):
                yield self._codec.chunk(*row), located[row[1]]

    def read(self, org: str, after: int, limit: int) -> list[Chunk]:
        rows = self._sql.rows(_READ, org, after, limit + CHUNK_EVENTS, PAGE_BYTES)
        return first_page(self._codec.chunk(*row) for row in rows)

    def head(self, org: str, *, lock: bool = False) -> int:
        select = "SELECT head FROM onceward.feeds WHERE org = $1"
        return self._sql.value(select + " FOR UPDATE" * lock, org) or 0

    def other_writers(self) -> set[str]:
        return {name for (name,) in self._sql.rows(_OTHER_WRITERS)}

    def rewrite(self, org: str, chunk: Chunk) -> None:
        select = "SELECT id FROM onceward.chunks WHERE org = $1 AND last_position = $2"
        for (id,) in self._sql.rows(select, org, chunk.last_position):
            packed = self._codec.pack(org, id, chunk.events)
            self._sql.change("UPDATE onceward.chunks SET events = $1 WHERE id = $2", packed, id)

    def void(self, org: str, positions: Collection[int]) -> set[int]:
        rows = self._sql.rows(
            """INSERT INTO onceward.voids SELECT $1, unnest($2::text::bigint[]), $3
            ON CONFLICT DO NOTHING RETURNING position""",
            *(org, array_of(positions), self._now()),
        )
        return {position for (position,) in rows}

    def voided(self, org: str, after: int, through: int) -> dict[int, int]:
        rows = self._sql.rows(
            """SELECT position, voided_at FROM onceward.voids
            WHERE org = $1 AND position > $2 AND position <= $3""",
            *(org, after, through),
        )
        return dict(rows)

    def sweep_ids(self, expired_by: int, max_chunks: int) -> int:
        if due := self._sql.rows(_TAKE_IDS_DUE, expired_by, max_chunks, PAGE_BYTES):
            hashes = [hash for row in due for hash in self._codec.hashes_in(*row)]
            self._ids.forget(hashes, expired_by)
        return len(due)

    def sweep_events(self, accepted_before: int, max_chunks: int) -> int:
        if (org := self._sql.value(_LOCK_FEED_DUE, accepted_before)) is None:
            return 0
        ends = self._sql.rows(_DELETE_OLDEST, accepted_before, org, max_chunks, PAGE_BYTES)
        for table in ("onceward.voids", "onceward.conflicts"):
            delete = f"DELETE FROM {table} WHERE org = $1 AND position <= $2"
            self._sql.change(delete, org, *max(ends, default=[0]))
        return len(ends)

    def _remember(
        self, org: str, drafts: Sequence[Draft], chunk_ids: list[int], expires_at: int
    ) -> set[str]:
        """Index the ids that are new, and give the others."""
        ids: list[str] = []
        chunks: list[int] = []
        late: dict[str, int] = {}
        for draft, chunk in zip(drafts, chunk_ids, strict=True):
            ids += draft.ids
            chunks += [chunk] * len(draft.ids)
            late |= draft.late_expiries
        hashes = hash_ids(org, ids)
        expiries = [late.get(id) for id in ids] if late else []
        known = self._ids.remember(hashes, chunks, expiries, expires_at, self._now())
        id_of = dict(zip(hashes, ids, strict=True)) if known else {}
        return {id_of[hash] for hash in known}
