"""Keys on SQLite. Each write is one statement that checks its own conditions."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import astuple

from onceward._store.sqlite.sql import NOW, Sql
from onceward._store.tables.keys import (
    ID_PREFIX_BYTES,
    NEWEST,
    Claim,
    Completion,
    KeyFilter,
    KeyRecord,
    KeyRow,
    KeyScan,
    Lease,
    Scanned,
)

_LOOK_UP = f"""
SELECT column1, coalesce(c.fingerprint, o.fingerprint), coalesce(c.credentials, o.credentials),
       coalesce(c.owner, o.owner), o.outcome, c.id IS NOT NULL AND c.lease_until <= {NOW},
       {NOW} - coalesce(c.started_at, o.started_at), coalesce(c.details, o.details)
FROM ({{rows}})
LEFT JOIN onceward_claims c ON c.id = column1
LEFT JOIN onceward_outcomes o ON o.id = column1 AND o.expires_at > {NOW}
WHERE c.id IS NOT NULL OR o.id IS NOT NULL
"""

# Columns: id, org, label, fingerprint, credentials, owner, lease_ms, replaces_lapsed,
# replaces_done, details, and one that is not stored.
_CLAIM = f"""
INSERT OR REPLACE INTO onceward_claims
SELECT column1, column2, column3, column4, column5, column6,
       coalesce((SELECT started_at FROM onceward_claims WHERE id = column1), {NOW}),
       {NOW} + column7, column10
FROM ({{rows}})
WHERE NOT EXISTS (
    SELECT 1 FROM onceward_claims
    WHERE id = column1 AND (owner IS NOT column8 OR lease_until > {NOW})
) AND NOT EXISTS (
    SELECT 1 FROM onceward_outcomes
    WHERE id = column1 AND owner IS NOT column9 AND expires_at > {NOW}
)
"""

# Columns: id, owner, outcome, failed, retention_ms, details, steps.
_FINISH = f"""
INSERT INTO onceward_outcomes
SELECT id, org, label, fingerprint, credentials, owner, started_at,
       {NOW}, {NOW} + column5, column4, column3, coalesce(column6, details)
FROM ({{rows}}) CROSS JOIN onceward_claims ON id = column1 AND owner = column2
"""

# Those that have expired are of an earlier use of the key, and must not come back.
_EXPIRE_STEPS = f"""
UPDATE onceward_outcomes SET expires_at = (SELECT expires_at FROM onceward_outcomes WHERE id = ?3)
WHERE id BETWEEN ?1 AND ?2 AND +expires_at > {NOW}
"""

_RELEASE = "DELETE FROM onceward_claims WHERE (id, owner) IN ({rows}) RETURNING id, owner"

_RENEW = f"""
UPDATE onceward_claims SET lease_until = {NOW} + column3
FROM ({{rows}}) WHERE id = column1 AND owner = column2
"""

# Hops from org to org along the index, since expiries are sorted within each.
_SWEEP = f"""
DELETE FROM onceward_outcomes WHERE rowid IN (
    WITH RECURSIVE orgs (name) AS (
        SELECT min(org) FROM onceward_outcomes
        UNION ALL
        SELECT (SELECT min(org) FROM onceward_outcomes WHERE org > name)
        FROM orgs WHERE name IS NOT NULL
    )
    SELECT o.rowid FROM orgs CROSS JOIN onceward_outcomes o
    ON org = name AND expires_at <= {NOW} LIMIT ?
)
"""

_LAST_ID = b"\xff" * 16
_IDENTITY = "id, label, fingerprint, credentials, owner"
_UNFINISHED = f"SELECT {_IDENTITY}, lease_until <= {NOW}, 0, started_at, NULL, NULL, details"
_FINISHED = f"SELECT {_IDENTITY}, 0, failed, started_at, finished_at, expires_at, details"
_IN_STATE = {
    "running": f"FROM onceward_claims WHERE org = ? AND lease_until > {NOW}",
    "unknown": f"FROM onceward_claims WHERE org = ? AND lease_until <= {NOW}",
    "done": f"FROM onceward_outcomes WHERE org = ? AND expires_at > {NOW} AND NOT failed",
    "failed": f"FROM onceward_outcomes WHERE org = ? AND expires_at > {NOW} AND failed",
}

# The + keeps the planner on the index of ids.
_FIND = f"""
{_UNFINISHED} FROM onceward_claims WHERE +org = ?1 AND id BETWEEN ?2 AND ?3
UNION ALL
{_FINISHED} FROM onceward_outcomes WHERE +org = ?1 AND id BETWEEN ?2 AND ?3 AND expires_at > {NOW}
LIMIT ?4
"""

_NAMESAKES = """
SELECT column1 FROM ({rows})
WHERE EXISTS (SELECT 1 FROM onceward_claims WHERE id BETWEEN column2 AND column3 AND id != column1)
OR EXISTS (SELECT 1 FROM onceward_outcomes WHERE id BETWEEN column2 AND column3 AND id != column1)
"""

# Outcomes are only ever appended, so their rowids give the order of time with no index.
_NEWEST_ROWID = "SELECT max(rowid) FROM onceward_outcomes WHERE rowid < ?"
# The rowid at which one scan stops. Those of a store that was copied lie far apart.
_FLOOR = "SELECT rowid FROM onceward_outcomes WHERE rowid < ? ORDER BY rowid DESC LIMIT 1 OFFSET ?"
_ROWS_PER_SCAN = 50_000


class SqliteKeys:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._expects_new = False

    def claim(self, claims: Sequence[Claim]) -> list[KeyRecord | bool]:
        # After new keys, more are likely, so we write at once. Otherwise we look first, which lets
        # replays through without the write lock.
        expects_new, self._expects_new = self._expects_new, False
        open_to = claims
        if not expects_new and (found := self._look_up([(claim.id,) for claim in claims])):
            open_to = [
                c
                for c in claims
                if c.id not in found or found[c.id].owner in (c.replaces_lapsed, c.replaces_done)
            ]
        if open_to:
            won = self.insert(open_to)
            self._expects_new = won > 0
            if won == len(claims):
                return [True] * won
            found = self._look_up([(claim.id,) for claim in claims])
        return [
            (record := found.get(claim.id)) is not None and (record.owner == claim.owner or record)
            for claim in claims
        ]

    def insert(self, claims: Sequence[Claim]) -> int:
        """Write the claims that may win, and say how many those are."""
        return self._sql.change_for(_CLAIM, [*map(astuple, claims)])

    def finish(self, completions: Sequence[Completion]) -> list[bool]:
        for completion in completions:
            if completion.steps:
                return self._finish_with_steps(completions)
        return self._finish(completions)

    def _finish_with_steps(self, completions: Sequence[Completion]) -> list[bool]:
        # It begins a transaction if there is none. After an error, all of that is rolled back.
        self._sql.change("SAVEPOINT onceward_steps")
        answers = self._finish(completions)
        for done, is_held in zip(completions, answers, strict=True):
            if done.steps and is_held:
                ids = done.steps, done.steps + _LAST_ID
                self._sql.change(_EXPIRE_STEPS, *ids, done.id)
                self._sql.change("DELETE FROM onceward_claims WHERE id BETWEEN ? AND ?", *ids)
        self._sql.change("RELEASE onceward_steps")
        return answers

    def _finish(self, completions: Sequence[Completion]) -> list[bool]:
        rows = [*map(astuple, completions)]
        if self._sql.change_for(_FINISH, rows) == len(rows):
            return [True] * len(rows)
        found = self._look_up([(completion.id,) for completion in completions])
        return [c.id in found and found[c.id].owner == c.owner for c in completions]

    def renew(self, leases: Sequence[Lease]) -> None:
        self._sql.change_for(_RENEW, [astuple(lease) for lease in leases])

    def amend(self, id: bytes, owner: int, details: bytes) -> bool:
        update = "UPDATE onceward_claims SET details = ? WHERE id = ? AND owner = ?"
        return self._sql.change(update, details, id, owner) == 1

    def rewrite(self, id: bytes, owner: int, outcome: bytes, details: bytes) -> bool:
        update = "UPDATE onceward_outcomes SET outcome = ?, details = ? WHERE id = ? AND owner = ?"
        return self._sql.change(update, outcome, details, id, owner) == 1

    def release(self, id: bytes, owner: int) -> bool:
        return self.release_all([(id, owner)])[0]

    def release_all(self, held: Sequence[tuple[bytes, int]]) -> list[bool]:
        released = set(self._sql.rows_for(_RELEASE, held))
        return [each in released for each in held]

    def get(self, id: bytes) -> KeyRecord | None:
        return self._look_up([(id,)]).get(id)

    def find(self, org: str, id_prefix: bytes, limit: int) -> list[KeyRow]:
        return [*map(_row, self._sql.rows(_FIND, org, id_prefix, id_prefix + _LAST_ID, limit))]

    def namesakes(self, ids: Sequence[bytes]) -> list[bool]:
        ranges = [(id, id[:ID_PREFIX_BYTES], id[:ID_PREFIX_BYTES] + _LAST_ID) for id in ids]
        found = set(self._sql.rows_for(_NAMESAKES, ranges))
        return [(id,) in found for id in ids]

    def browse(self, scan: KeyScan) -> Scanned:
        if scan.state in ("running", "unknown"):
            select = f"{_UNFINISHED}, started_at, id {_IN_STATE[scan.state]}"
            place = "(started_at, id) < (?, ?) ORDER BY started_at DESC, id DESC"
            return self._scan(scan, select, "started_at", place, *scan.below)
        select = f"{_FINISHED}, rowid, x'' {_IN_STATE[scan.state]}"
        place = "rowid BETWEEN ? AND ? ORDER BY rowid DESC"
        if (top := self._sql.value(_NEWEST_ROWID, scan.below[0])) is None:
            return Scanned([], None)
        if scan.state == "failed":  # They are few, and have an index of their own.
            select = select.replace("WHERE", "INDEXED BY onceward_outcomes_failed WHERE", 1)
            return self._scan(scan, select, "finished_at", place, 0, top)
        bottom = self._sql.value(_FLOOR, top, _ROWS_PER_SCAN) or 0
        select = select.replace("WHERE", "NOT INDEXED WHERE", 1)
        scanned = self._scan(scan, select, "finished_at", place, bottom, top)
        return Scanned(scanned.rows, scanned.next or ((bottom, b"") if bottom > 0 else None))

    def _scan(self, scan: KeyScan, select: str, time: str, place: str, *bounds: object) -> Scanned:
        holds = " OR ".join(["instr(label, ?) OR instr(details, ?)"] * len(scan.needles)) or "1"
        found = self._sql.rows(
            f"{select} AND {time} >= ? AND {time} < ? AND ({holds}) AND {place} LIMIT ?",
            *(scan.org, scan.since, scan.until),
            *(needle for needle in scan.needles for _ in range(2)),
            *(*bounds, scan.limit),
        )
        rows = [(row[-2:], _row(row[:-2])) for row in found]
        return Scanned(rows, rows[-1][0] if len(rows) == scan.limit else None)

    def count(self, org: str, state: KeyFilter, at_most: int = NEWEST[0]) -> int:
        statement = f"SELECT count(*) FROM (SELECT 1 {_IN_STATE[state]} LIMIT ?)"
        return int(self._sql.value(statement, org, at_most))

    def sweep(self, limit: int) -> int:
        return self._sql.change(_SWEEP, limit)

    def _look_up(self, ids: list[tuple[bytes]]) -> dict[bytes, KeyRecord]:
        rows = self._sql.rows_for(_LOOK_UP, ids)
        return {
            id: KeyRecord(fingerprint, credentials, owner, outcome, lapsed == 1, age_ms, details)
            for id, fingerprint, credentials, owner, outcome, lapsed, age_ms, details in rows
        }


def _row(columns: Sequence[Any]) -> KeyRow:
    row = KeyRow(*columns)
    row.lapsed, row.failed = bool(row.lapsed), bool(row.failed)
    return row
