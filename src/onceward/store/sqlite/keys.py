"""Keys on SQLite. Each write is one statement that checks its own conditions."""

from collections.abc import Sequence

from msgspec.structs import astuple

from onceward.store.sqlite.sql import NOW, Sql
from onceward.store.tables.keys import Claim, Completion, KeyFilter, KeyRecord, KeyRow, Lease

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
# replaces_done, details.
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

# Columns: id, owner, outcome, failed, retention_ms.
_FINISH = f"""
INSERT INTO onceward_outcomes
SELECT id, org, label, fingerprint, credentials, owner, started_at,
       {NOW}, {NOW} + column5, column4, column3, details
FROM ({{rows}}) CROSS JOIN onceward_claims ON id = column1 AND owner = column2
"""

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

_IDENTITY = "id, label, fingerprint, credentials, owner"
_UNFINISHED = f"SELECT {_IDENTITY}, lease_until <= {NOW}, 0, started_at, NULL, NULL, details"
_FINISHED = f"SELECT {_IDENTITY}, 0, failed, started_at, finished_at, expires_at, details"
_IN_STATE = {
    "running": f"FROM onceward_claims WHERE org = ? AND lease_until > {NOW}",
    "unknown": f"FROM onceward_claims WHERE org = ? AND lease_until <= {NOW}",
    "done": f"FROM onceward_outcomes WHERE org = ? AND expires_at > {NOW}",
    "failed": f"FROM onceward_outcomes WHERE org = ? AND expires_at > {NOW} AND failed",
}

# The + keeps the planner on the index of ids.
_FIND = f"""
{_UNFINISHED} FROM onceward_claims WHERE +org = ?1 AND id BETWEEN ?2 AND ?3
UNION ALL
{_FINISHED} FROM onceward_outcomes WHERE +org = ?1 AND id BETWEEN ?2 AND ?3 AND expires_at > {NOW}
LIMIT ?4
"""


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
            won = self._sql.change_for(_CLAIM, [*map(astuple, open_to)])
            self._expects_new = won > 0
            if won == len(claims):
                return [True] * won
            found = self._look_up([(claim.id,) for claim in claims])
        return [
            (record := found.get(claim.id)) is not None and (record.owner == claim.owner or record)
            for claim in claims
        ]

    def finish(self, completions: Sequence[Completion]) -> list[bool]:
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

    def release(self, id: bytes, owner: int) -> bool:
        delete = "DELETE FROM onceward_claims WHERE id = ? AND owner = ?"
        return self._sql.change(delete, id, owner) == 1

    def get(self, id: bytes) -> KeyRecord | None:
        return self._look_up([(id,)]).get(id)

    def find(self, org: str, id_prefix: bytes, limit: int) -> list[KeyRow]:
        return self._key_rows(_FIND, org, id_prefix, id_prefix + b"\xff" * 16, limit)

    def browse(self, org: str, state: KeyFilter, limit: int) -> list[KeyRow]:
        finished = state in ("done", "failed")
        columns, newest = (_FINISHED, "expires_at") if finished else (_UNFINISHED, "started_at")
        statement = f"{columns} {_IN_STATE[state]} ORDER BY {newest} DESC LIMIT ?"
        return self._key_rows(statement, org, limit)

    def count(self, org: str, state: KeyFilter) -> int:
        return int(self._sql.value(f"SELECT count(*) {_IN_STATE[state]}", org))

    def sweep(self, limit: int) -> int:
        return self._sql.change(_SWEEP, limit)

    def _look_up(self, ids: list[tuple[bytes]]) -> dict[bytes, KeyRecord]:
        rows = self._sql.rows_for(_LOOK_UP, ids)
        return {
            id: KeyRecord(fingerprint, credentials, owner, outcome, lapsed == 1, age_ms, details)
            for id, fingerprint, credentials, owner, outcome, lapsed, age_ms, details in rows
        }

    def _key_rows(self, statement: str, *parameters: object) -> list[KeyRow]:
        rows = [KeyRow(*row) for row in self._sql.rows(statement, *parameters)]
        for row in rows:
            row.lapsed, row.failed = bool(row.lapsed), bool(row.failed)
        return rows
