"""Events on SQLite. The one write lock makes it safe to look ids up and then add them."""

from collections.abc import Callable, Collection, Iterator, Sequence

import msgspec

from onceward._store.cipher import Cipher
from onceward._store.event_storage import ChunkCodec, hash_ids
from onceward._store.sqlite.conflicts import SqliteConflicts
from onceward._store.sqlite.id_index import IdIndex
from onceward._store.sqlite.sql import Sql
from onceward._store.sqlite.totals import SqliteTotals
from onceward._store.tables.events import (
    CHUNK_EVENTS,
    PAGE_BYTES,
    Chunk,
    Draft,
    Located,
    first_page,
)

_CHUNK = "SELECT org, id, last_position, accepted_at, events FROM onceward_chunks"
# The length of a blob is known without reading it. The LIMIT keeps blobs out of the window.
_READ = f"""
{_CHUNK} WHERE org = ?1 AND last_position > ?2 AND last_position <= (
    SELECT max(last_position) FROM (
        SELECT last_position, sum(size) OVER (ORDER BY last_position) - size AS before FROM (
            SELECT last_position, length(events) AS size FROM onceward_chunks
            WHERE org = ?1 AND last_position > ?2 AND last_position <= ?3 + (
                SELECT min(last_position) FROM onceward_chunks WHERE org = ?1 AND last_position > ?2
            ) LIMIT -1
        )
    ) WHERE before < ?4
) ORDER BY last_position
"""
_LATEST = """
SELECT coalesce((SELECT head FROM onceward_feeds WHERE org = ?), 0),
       coalesce((SELECT max(id) FROM onceward_chunks), 0)
"""
_PUBLISH = """
INSERT INTO onceward_chunks (
    org, accepted_at, expires_at, id, last_position, late_expiries, sweep_at, events
) SELECT ?1, ?2, ?3, * FROM ({rows})
"""
_IDS_DUE = """
SELECT org, id, events FROM onceward_chunks WHERE id IN (
    SELECT id FROM (
        SELECT id, sum(size) OVER (ORDER BY id) - size AS before FROM (
            SELECT id, length(events) AS size FROM onceward_chunks WHERE sweep_at <= ?1 LIMIT ?2
        )
    ) WHERE before < ?3
)
"""
_MAY_GO = """
sweep_at IS NULL AND accepted_at < ?1
AND last_position <= coalesce((SELECT position FROM onceward_totals_marks WHERE org = c.org), 0)
AND NOT EXISTS (
    SELECT 1 FROM onceward_consumers WHERE org = c.org AND position < c.last_position
)
"""
_FEEDS_DUE = f"""
SELECT org FROM onceward_feeds f WHERE (
    SELECT {_MAY_GO} FROM onceward_chunks c WHERE org = f.org ORDER BY last_position LIMIT 1
) LIMIT 1
"""
_DELETE_OLDEST = f"""
DELETE FROM onceward_chunks WHERE id IN (
    SELECT id FROM (
        SELECT id, min(may_go) OVER feed AS may_go, sum(size) OVER feed - size AS before FROM (
            SELECT id, last_position, length(events) AS size, {_MAY_GO} AS may_go
            FROM onceward_chunks c WHERE org = ?2 ORDER BY last_position LIMIT ?3
        ) WINDOW feed AS (ORDER BY last_position)
    ) WHERE may_go AND before < ?4
) RETURNING last_position
"""

_encode = msgspec.json.encode


class SqliteEvents:
    def __init__(self, sql: Sql, cipher: Cipher, now: Callable[[], int]) -> None:
        self._sql = sql
        self._now = now
        self._index = IdIndex(sql)
        self._codec = ChunkCodec(cipher)
        self.totals = SqliteTotals(sql, cipher)
        self.conflicts = SqliteConflicts(sql, cipher)

    def append(self, org: str, drafts: Sequence[Draft], expires_at: int) -> Located:
        ids = [id for draft in drafts for id in draft.ids]
        hashes = hash_ids(org, ids)
        ordered = sorted(hashes)
        located = self._locate(ids, hashes, ordered)
        known = set().union(*located.values())
        # The write lock is ours, so nobody else takes these numbers.
        head, chunk = self._sql.rows(_LATEST, org)[0]
        chunk_of: dict[bytes, int] = {}
        rows = []
        end = 0
        for draft in drafts:
            start, end = end, end + len(draft.ids)
            new = hashes[start:end]
            if dropped := known and known.intersection(draft.ids):
                new = [hash for id, hash in zip(draft.ids, new, strict=True) if id not in dropped]
            if new:
                head += len(new)
                chunk += 1
                chunk_of |= dict.fromkeys(new, chunk)
                late = draft.late_expiries
                sweep_at = max(late.values(), default=expires_at)
                packed = self._codec.pack(org, chunk, draft.encode_without(dropped))
                rows.append((chunk, head, _encode(late) if late else None, sweep_at, packed))
        if rows:
            if known:
                ordered = [hash for hash in ordered if hash in chunk_of]
            self._sql.change_for(_PUBLISH, rows, org, self._now(), expires_at)
            self._index.add(ordered, [chunk_of[hash] for hash in ordered])
            self._sql.change("INSERT OR REPLACE INTO onceward_feeds VALUES (?, ?)", org, head)
        return located

    def locate(self, org: str, ids: Collection[str]) -> Located:
        hashes = hash_ids(org, ids)
        return self._locate(ids, hashes, sorted(hashes))

    def chunks(self, located: Located) -> Iterator[tuple[Chunk, set[str]]]:
        for chunk, ids in sorted(located.items()):
            yield self._codec.chunk(*self._sql.rows(f"{_CHUNK} WHERE id = ?", chunk)[0]), ids

    def read(self, org: str, after: int, limit: int) -> list[Chunk]:
        rows = self._sql.rows(_READ, org, after, limit + CHUNK_EVENTS, PAGE_BYTES)
        return first_page(self._codec.chunk(*row) for row in rows)

    def head(self, org: str, *, lock: bool = False) -> int:
        return self._sql.value("SELECT head FROM onceward_feeds WHERE org = ?", org) or 0

    def other_writers(self) -> set[str]:
        return set()

    def rewrite(self, org: str, chunk: Chunk) -> None:
        select = "SELECT id FROM onceward_chunks WHERE org = ? AND last_position = ?"
        for (id,) in self._sql.rows(select, org, chunk.last_position):
            packed = self._codec.pack(org, id, chunk.events)
            self._sql.change("UPDATE onceward_chunks SET events = ? WHERE id = ?", packed, id)

    def void(self, org: str, positions: Collection[int]) -> set[int]:
        rows = self._sql.rows(
            """INSERT OR IGNORE INTO onceward_voids
            SELECT ?, value, ? FROM json_each(?) RETURNING position""",
            *(org, self._now(), _encode(list(positions)).decode()),
        )
        return {position for (position,) in rows}

    def voided(self, org: str, after: int, through: int) -> dict[int, int]:
        rows = self._sql.rows(
            """SELECT position, voided_at FROM onceward_voids
            WHERE org = ? AND position > ? AND position <= ?""",
            *(org, after, through),
        )
        return dict(rows)

    def sweep_ids(self, expired_by: int, max_chunks: int) -> int:
        due = self._sql.rows(_IDS_DUE, expired_by, max_chunks, PAGE_BYTES)
        if due:
            hashes = [hash for row in due for hash in self._codec.hashes_in(*row)]
            self._index.remove(hashes, [chunk for _, chunk, _ in due])
            self._sql.change_for(
                "UPDATE onceward_chunks SET sweep_at = NULL WHERE id IN ({rows})",
                [(chunk,) for _, chunk, _ in due],
            )
        return len(due)

    def sweep_events(self, accepted_before: int, max_chunks: int) -> int:
        if (org := self._sql.value(_FEEDS_DUE, accepted_before)) is None:
            return 0
        ends = self._sql.rows(_DELETE_OLDEST, accepted_before, org, max_chunks, PAGE_BYTES)
        for table in ("onceward_voids", "onceward_conflicts"):
            delete = f"DELETE FROM {table} WHERE org = ? AND position <= ?"
            self._sql.change(delete, org, *max(ends, default=[0]))
        return len(ends)

    def _locate(self, ids: Collection[str], hashes: list[bytes], ordered: list[bytes]) -> Located:
        """The ids that have not expired, by their chunk."""
        if not (hits := self._index.look_up(ordered)):
            return {}
        id_of = dict(zip(hashes, ids, strict=True))
        located: Located = {}
        for hash, chunk in hits:
            located.setdefault(chunk, set()).add(id_of[hash])
        for chunk, late_expiries in self._sql.rows_for(
            """SELECT id, late_expiries FROM onceward_chunks
            WHERE expires_at <= ?1 AND id IN ({rows})""",
            [(chunk,) for chunk in located],
            self._now(),
        ):
            late = msgspec.json.decode(late_expiries or b"{}")
            if alive := {id for id in located.pop(chunk) if late.get(id, 0) > self._now()}:
                located[chunk] = alive
        return located
