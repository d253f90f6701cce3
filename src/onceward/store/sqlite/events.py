"""Events on SQLite. The one write lock makes it safe to look ids up and then add them."""

from collections.abc import Callable, Collection, Sequence

import msgspec

from onceward.store.event_ids import hash_ids, ids_in
from onceward.store.sqlite.sql import Sql
from onceward.store.tables.events import Chunk, Draft

# Hashes travel as one blob. The JSON array gives a number for each, and so its place in the blob.
_HASH = "substr(?1, j.key * 16 + 1, 16)"
_LOOK_UP = f"""
SELECT json_group_array(json_array(j.key, chunk))
FROM json_each(?2) j CROSS JOIN onceward_event_ids ON hash = {_HASH}
"""
_REMEMBER = f"INSERT OR REPLACE INTO onceward_event_ids SELECT {_HASH}, value FROM json_each(?2) j"
_FORGET = f"""
DELETE FROM onceward_event_ids WHERE chunk = ?3 AND hash IN (SELECT {_HASH} FROM json_each(?2) j)
"""
_CHUNK = "SELECT last_position, accepted_at, events FROM onceward_chunks"

_encode = msgspec.json.encode


class SqliteEvents:
    def __init__(self, sql: Sql, now: Callable[[], int]) -> None:
        self._sql = sql
        self._now = now

    def append(self, org: str, drafts: Sequence[Draft], expires_at: int) -> set[str]:
        ids = [id for draft in drafts for id in draft.ids]
        hashes = dict(zip(ids, hash_ids(org, ids), strict=True))
        known = set().union(*self._locate(hashes).values())
        head = self.head(org)
        chunk_of: dict[bytes, int] = {}
        for draft in drafts:
            if new := [hashes[id] for id in draft.ids if id not in known]:
                head += len(new)
                chunk = self._sql.value(
                    "INSERT INTO onceward_chunks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                    *(org, head, self._now(), expires_at),
                    _encode(draft.late_expiries) if draft.late_expiries else None,
                    max(draft.late_expiries.values(), default=expires_at),
                    draft.encode_without(known if len(new) < len(draft.ids) else ()),
                )
                chunk_of.update(dict.fromkeys(new, chunk))
        if chunk_of:
            ordered = sorted(chunk_of)
            chunks = _encode([chunk_of[hash] for hash in ordered]).decode()
            self._sql.change(_REMEMBER, b"".join(ordered), chunks)
            self._sql.change("INSERT OR REPLACE INTO onceward_feeds VALUES (?, ?)", org, head)
        return known

    def known(self, org: str, ids: Collection[str]) -> set[str]:
        return set().union(*self._locate(dict(zip(ids, hash_ids(org, ids), strict=True))).values())

    def chunks_of(self, org: str, ids: Collection[str]) -> list[tuple[Chunk, set[str]]]:
        located = self._locate(dict(zip(ids, hash_ids(org, ids), strict=True)))
        return [
            (Chunk(*self._sql.rows(f"{_CHUNK} WHERE id = ?", chunk)[0]), located[chunk])
            for chunk in sorted(located)
        ]

    def read(self, org: str, after: int, limit: int) -> list[Chunk]:
        rows = self._sql.rows(
            f"""{_CHUNK} WHERE org = ?1 AND last_position > ?2 AND last_position <= ?3 + (
                SELECT min(last_position) FROM onceward_chunks WHERE org = ?1 AND last_position > ?2
            ) ORDER BY last_position""",
            *(org, after, limit),
        )
        return [Chunk(*row) for row in rows]

    def head(self, org: str) -> int:
        return self._sql.value("SELECT head FROM onceward_feeds WHERE org = ?", org) or 0

    def sweep_ids(self, expired_by: int, max_chunks: int) -> int:
        due = self._sql.rows(
            "SELECT id, org, events FROM onceward_chunks WHERE sweep_at <= ? LIMIT ?",
            *(expired_by, max_chunks),
        )
        for chunk, org, events in due:
            hashes = hash_ids(org, ids_in(events))
            self._sql.change(_FORGET, b"".join(hashes), _places(hashes), chunk)
            self._sql.change("UPDATE onceward_chunks SET sweep_at = NULL WHERE id = ?", chunk)
        return len(due)

    def sweep_events(self, accepted_before: int, max_chunks: int) -> int:
        return self._sql.change(
            """DELETE FROM onceward_chunks WHERE id IN (
                SELECT id FROM onceward_chunks WHERE sweep_at IS NULL AND accepted_at < ? LIMIT ?
            )""",
            *(accepted_before, max_chunks),
        )

    def _locate(self, hashes: dict[str, bytes]) -> dict[int, set[str]]:
        """The ids that have not expired, by their chunk."""
        ids = list(hashes)
        hits = self._sql.value(_LOOK_UP, b"".join(hashes.values()), _places(ids))
        located: dict[int, set[str]] = {}
        for place, chunk in msgspec.json.decode(hits):
            located.setdefault(chunk, set()).add(ids[place])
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


def _places(items: Collection[object]) -> str:
    return f"[{('0,' * len(items))[:-1]}]"
