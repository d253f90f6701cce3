"""Events on PostgreSQL."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from onceward.store.event_storage import ChunkCodec, hash_ids
from onceward.store.postgres.sql import Sql
from onceward.store.tables.events import CHUNK_EVENTS, PAGE_BYTES, Chunk, Draft, first_page

# Sorted, so that two writers with ids in common cannot deadlock. Gives the ids that were known,
# and looks for them only if there were any.
_REMEMBER = """
WITH offered AS MATERIALIZED (
    SELECT unnest($1::text::uuid[]) AS hash, unnest($2::text::bigint[]) AS chunk,
           unnest($3::text::bigint[]) AS late_expiry
), remembered AS (
    INSERT INTO onceward.event_ids AS e
    SELECT hash, chunk, coalesce(late_expiry, $4) FROM offered ORDER BY hash
    ON CONFLICT (hash) DO UPDATE SET chunk = excluded.chunk, expires_at = excluded.expires_at
    WHERE e.expires_at <= $5
    RETURNING hash
)
SELECT uuid_send(hash) FROM (SELECT hash FROM offered EXCEPT ALL SELECT hash FROM remembered) known
WHERE (SELECT count(*) FROM remembered) < $6
"""

_ADD_NEW = """
SELECT onceward.add_new_ids($1::text::uuid[], $2::text::bigint[], $3::text::bigint[], $4)
"""
#: A failed `_ADD_NEW` leaves dead rows, so it is tried only after this many groups of new ids.
_NEW_GROUPS_IN_A_ROW = 4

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

_LOCATE = """
SELECT uuid_send(hash), chunk FROM onceward.event_ids
WHERE hash = ANY ($1::text::uuid[]) AND expires_at > $2
"""

# The length of a value is known without reading it.
_BYTES_BEFORE = "sum(length(events)) OVER (ORDER BY last_position) - length(events)"

_READ = f"""
SELECT last_position, accepted_at, events FROM (
    SELECT last_position, accepted_at, events, {_BYTES_BEFORE} AS before FROM onceward.chunks
    WHERE org = $1 AND last_position > $2 AND last_position <= $3 + (
        SELECT min(last_position) FROM onceward.chunks WHERE org = $1 AND last_position > $2
    )
) page WHERE before < $4 ORDER BY last_position
"""

_WITH_IDS = "FROM onceward.chunks WHERE id = ANY ($1::text::bigint[]) ORDER BY last_position"
_PAGES = f"SELECT id, ({_BYTES_BEFORE}) / $2::bigint {_WITH_IDS}"
_BY_ID = f"SELECT id, last_position, accepted_at, events {_WITH_IDS}"


class PostgresEvents:
    def __init__(self, sql: Sql, now: Callable[[], int]) -> None:
        self._sql = sql
        self._now = now
        self._codec = ChunkCodec()
        self._new_groups = 0

    def append(self, org: str, drafts: Sequence[Draft], expires_at: int) -> set[str]:
        chunk_ids = self._sql.value(
            "SELECT array_agg(nextval('onceward.chunk_ids')) FROM generate_series(1, $1::int)",
            len(drafts),
        )
        known = self._remember(org, drafts, chunk_ids, expires_at)
        total = 0
        published = []
        for draft, chunk in zip(drafts, chunk_ids, strict=True):
            dropped = known.intersection(draft.ids) if known else known
            if len(dropped) < len(draft.ids):
                total += len(draft.ids) - len(dropped)
                sweep_at = max(draft.late_expiries.values(), default=expires_at)
                packed = self._codec.pack(draft.encode_without(dropped))
                published.append((chunk, total, sweep_at, packed))
        if published:
            *numbers, events = zip(*published, strict=True)
            arrays = [_array(map(str, column)) for column in numbers]
            self._sql.change(_PUBLISH, org, total, self._now(), *arrays, list(events))
        return known

    def known(self, org: str, ids: Collection[str]) -> set[str]:
        return set().union(*self._locate(org, ids).values())

    def chunks_of(self, org: str, ids: Collection[str]) -> Iterator[tuple[Chunk, set[str]]]:
        located = self._locate(org, ids)
        pages = [(chunk, 0) for chunk in located]
        if len(pages) > 1:
            pages = self._sql.rows(_PAGES, _array(map(str, located)), PAGE_BYTES)
        for _, page in groupby(pages, itemgetter(1)):
            for chunk, *columns in self._sql.rows(_BY_ID, _array(str(id) for id, _ in page)):
                yield self._codec.chunk(*columns), located[chunk]

    def read(self, org: str, after: int, limit: int) -> list[Chunk]:
        rows = self._sql.rows(_READ, org, after, limit + CHUNK_EVENTS, PAGE_BYTES)
        return first_page(self._codec.chunk(*row) for row in rows)

    def head(self, org: str) -> int:
        return self._sql.value("SELECT head FROM onceward.feeds WHERE org = $1", org) or 0

    def sweep_ids(self, expired_by: int, max_chunks: int) -> int:
        due = self._sql.rows(
            """UPDATE onceward.chunks SET sweep_at = NULL WHERE id = ANY (ARRAY(
                SELECT id FROM onceward.chunks WHERE sweep_at <= $1
                ORDER BY sweep_at LIMIT $2 FOR UPDATE SKIP LOCKED
            )) RETURNING org, events""",
            *(expired_by, max_chunks),
        )
        hashes = [hash for org, events in due for hash in self._codec.hashes_in(org, events)]
        # A locked id is being reused by a writer, and so is no longer ours to forget. If that
        # writer rolls back, one expired row stays behind, which every reader ignores.
        self._sql.change(
            """DELETE FROM onceward.event_ids WHERE hash = ANY (ARRAY(
                SELECT hash FROM onceward.event_ids
                WHERE hash = ANY ($1::text::uuid[]) AND expires_at <= $2 FOR UPDATE SKIP LOCKED
            ))""",
            *(_uuids(hashes), expired_by),
        )
        return len(due)

    def sweep_events(self, accepted_before: int, max_chunks: int) -> int:
        return self._sql.change(
            """DELETE FROM onceward.chunks WHERE id = ANY (ARRAY(
                SELECT id FROM onceward.chunks WHERE sweep_at IS NULL AND accepted_at < $1
                LIMIT $2 FOR UPDATE SKIP LOCKED
            ))""",
            *(accepted_before, max_chunks),
        )

    def _remember(
        self, org: str, drafts: Sequence[Draft], chunk_ids: list[int], expires_at: int
    ) -> set[str]:
        """Index the ids that are new, and give the others."""
        ids: list[str] = []
        chunks: list[str] = []
        late: dict[str, int] = {}
        for draft, chunk in zip(drafts, chunk_ids, strict=True):
            ids += draft.ids
            chunks += [str(chunk)] * len(draft.ids)
            late |= draft.late_expiries
        hashes = hash_ids(org, ids)
        expiries = [str(late.get(id, "NULL")) for id in ids] if late else []
        offered = _uuids(hashes), _array(chunks), _array(expiries), expires_at
        if self._new_groups >= _NEW_GROUPS_IN_A_ROW:
            if self._sql.value(_ADD_NEW, *offered):
                return set()
            self._new_groups = 0
        rows = self._sql.rows(_REMEMBER, *offered, self._now(), len(ids))
        self._new_groups = 0 if rows else self._new_groups + 1
        id_of = dict(zip(hashes, ids, strict=True)) if rows else {}
        return {id_of[hash] for (hash,) in rows}

    def _locate(self, org: str, ids: Collection[str]) -> dict[int, set[str]]:
        """The ids that have not expired, by their chunk."""
        id_of = dict(zip(hash_ids(org, ids), ids, strict=True))
        located: dict[int, set[str]] = {}
        for hash, chunk in self._sql.rows(_LOCATE, _uuids(id_of), self._now()):
            located.setdefault(chunk, set()).add(id_of[hash])
        return located


# Array literals, because the driver converts a list one element at a time.
def _array(elements: Iterable[str]) -> str:
    return f"{{{','.join(elements)}}}"


def _uuids(hashes: Iterable[bytes]) -> str:
    return f"{{{b''.join(hashes).hex(',', 16)}}}"
