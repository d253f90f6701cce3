"""Keys on PostgreSQL. A group travels as one JSON parameter, in one round trip."""

from collections.abc import Sequence
from itertools import starmap
from operator import attrgetter

import msgspec

from onceward._store.postgres.sql import NOW, Sql
from onceward._store.tables.keys import (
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

_LAPSED = f"(expires_at IS NULL AND lease_until <= {NOW})"
_PRESENT = f"coalesce(expires_at > {NOW}, true)"
_ROW = f"""
SELECT id, label, fingerprint, credentials, owner, {_LAPSED}, failed,
       started_at, finished_at, expires_at, details
FROM onceward.keys
"""
_IN_STATE = {
    "running": f"WHERE org = $1 AND expires_at IS NULL AND lease_until > {NOW}",
    "unknown": f"WHERE org = $1 AND {_LAPSED}",
    "done": f"WHERE org = $1 AND expires_at > {NOW} AND NOT failed",
    "failed": f"WHERE org = $1 AND expires_at > {NOW} AND failed",
}

_CLAIM = "SELECT onceward.claim_keys($1::text::json)::text"
_CLAIM_NEW = "SELECT onceward.claim_new_keys($1::text::json)"

_RENEW = """
UPDATE onceward.keys k SET lease_until = (SELECT onceward.begin_write()) + l.lease_ms
FROM json_to_recordset($1::text::json) AS l (id text, owner bigint, lease_ms bigint)
WHERE k.id = decode(l.id, 'base64') AND k.owner = l.owner AND k.finished_at IS NULL
"""

_AMEND = """
UPDATE onceward.keys SET details = $3
WHERE id = $1 AND owner = $2 AND finished_at IS NULL
RETURNING onceward.begin_write()
"""

_REWRITE = """
UPDATE onceward.keys SET outcome = $3, details = $4
WHERE id = $1 AND owner = $2 AND finished_at IS NOT NULL
RETURNING onceward.begin_write()
"""

# The time at which one scan stops, so that it looks at a bounded number of keys.
_FLOOR = """
SELECT finished_at FROM onceward.keys WHERE org = $1 AND finished_at < $2 AND finished_at >= $3
ORDER BY finished_at DESC OFFSET 10000 LIMIT 1
"""
# The sum keeps the planner on the index of the failed, who are few.
_TIME = {"done": "finished_at", "failed": "finished_at + 0"}

_RELEASE = """
DELETE FROM onceward.keys k USING json_array_elements($1::text::json) AS held
WHERE k.id = decode(held ->> 0, 'base64') AND k.owner = (held ->> 1)::bigint
AND k.finished_at IS NULL
RETURNING k.id, k.owner, onceward.begin_write()
"""

# Hops from org to org along the index, since expiries are sorted within each.
_SWEEP = f"""
WITH RECURSIVE orgs (name) AS (
    SELECT min(org) FROM onceward.keys
    UNION ALL
    SELECT (SELECT min(org) FROM onceward.keys WHERE org > name) FROM orgs WHERE name IS NOT NULL
)
DELETE FROM onceward.keys WHERE id = ANY (ARRAY(
    SELECT id FROM orgs, LATERAL (
        SELECT id FROM onceward.keys WHERE org = name AND expires_at <= {NOW}
        ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
    ) due LIMIT $1
))
"""

_decode_answers = msgspec.json.Decoder(
    list[bool | tuple[str, str, int, str | None, bool, int, str]]
).decode
_by_id = attrgetter("id")


class PostgresKeys:
    def __init__(self, sql: Sql, expects_new: bool = False) -> None:
        self._sql = sql
        self._expects_new = expects_new

    def claim(self, claims: Sequence[Claim]) -> list[KeyRecord | bool]:
        asked = _json(claims)
        # After new keys, more are likely. If only some are, the rest is as if they were resent.
        if self._expects_new and self._sql.value(_CLAIM_NEW, asked) == len(claims):
            return [True] * len(claims)
        answers = _decode_answers(self._sql.value(_CLAIM, asked))
        self._expects_new = answers.count(True) == len(claims)
        return [answer if isinstance(answer, bool) else _record(*answer) for answer in answers]

    def finish(self, completions: Sequence[Completion]) -> list[bool]:
        # Rows are locked in the order of their ids everywhere, so that groups cannot deadlock.
        ordered = _json(sorted(completions, key=_by_id))
        owners = self._sql.value("SELECT onceward.finish_keys($1::text::json)::text", ordered)
        finished = set(msgspec.json.decode(owners))
        return [c.owner in finished or self._holds(c.owner, c.id) for c in completions]

    def renew(self, leases: Sequence[Lease]) -> None:
        self._sql.change(_RENEW, _json(sorted(leases, key=_by_id)))

    def amend(self, id: bytes, owner: int, details: bytes) -> bool:
        return bool(self._sql.rows(_AMEND, id, owner, details))

    def rewrite(self, id: bytes, owner: int, outcome: bytes, details: bytes) -> bool:
        return bool(self._sql.rows(_REWRITE, id, owner, outcome, details))

    def release(self, id: bytes, owner: int) -> bool:
        return self.release_all([(id, owner)])[0]

    def release_all(self, held: Sequence[tuple[bytes, int]]) -> list[bool]:
        rows = self._sql.rows(_RELEASE, _json(sorted(held)))
        released = {(bytes(id), owner) for id, owner, _ in rows}
        return [each in released for each in held]

    def get(self, id: bytes) -> KeyRecord | None:
        rows = self._sql.rows(
            f"""SELECT fingerprint, credentials, owner, outcome, {_LAPSED},
            {NOW} - started_at, details
            FROM onceward.keys WHERE id = $1 AND {_PRESENT}""",
            id,
        )
        return KeyRecord(*rows[0]) if rows else None

    def find(self, org: str, id_prefix: bytes, limit: int) -> list[KeyRow]:
        rows = self._sql.rows(
            f"{_ROW} WHERE org || '' = $1 AND id BETWEEN $2 AND $3 AND {_PRESENT} LIMIT $4",
            *(org, id_prefix, id_prefix + b"\xff" * 16, limit),
        )
        return [KeyRow(*row) for row in rows]

    def namesakes(self, ids: Sequence[bytes]) -> list[bool]:
        answers = self._sql.value("SELECT onceward.key_namesakes($1::text::json)::text", _json(ids))
        return msgspec.json.decode(answers, type=list[bool])

    def browse(self, scan: KeyScan) -> Scanned:
        time = _TIME.get(scan.state, "started_at")
        below = min(scan.below, (scan.until, b""))
        floor = scan.state == "done" and self._sql.value(_FLOOR, scan.org, below[0], scan.since)
        holds = " OR ".join(
            f"position(${number} IN label || details) > 0"
            for number, _ in enumerate(scan.needles, 6)
        )
        found = self._sql.rows(
            f"""{_ROW} {_IN_STATE[scan.state]} AND ({holds or "true"})
            AND {time} BETWEEN $2 AND $3 AND ({time} < $3 OR id < $4)
            ORDER BY {time} DESC, id DESC LIMIT $5""",
            *(scan.org, floor or scan.since, *below, scan.limit, *scan.needles),
        )
        rows = [(row.position, row) for row in starmap(KeyRow, found)]
        if len(rows) == scan.limit:
            return Scanned(rows, rows[-1][0])
        return Scanned(rows, (floor, b"") if floor else None)

    def count(self, org: str, state: KeyFilter, at_most: int = NEWEST[0]) -> int:
        some = f"SELECT FROM onceward.keys {_IN_STATE[state]} LIMIT $2"
        return int(self._sql.value(f"SELECT count(*) FROM ({some}) counted", org, at_most))

    def sweep(self, limit: int) -> int:
        return self._sql.change(_SWEEP, limit)

    def _holds(self, owner: int, id: bytes) -> bool:
        record = self.get(id)
        return record is not None and record.owner == owner


def _json(rows: Sequence[object]) -> str:
    return msgspec.json.encode(rows).decode()


def _record(
    fingerprint: str,
    credentials: str,
    owner: int,
    outcome: str | None,
    lapsed: bool,
    age_ms: int,
    details: str,
) -> KeyRecord:
    stored = None if outcome is None else bytes.fromhex(outcome)
    return KeyRecord(
        bytes.fromhex(fingerprint),
        bytes.fromhex(credentials),
        owner,
        stored,
        lapsed,
        age_ms,
        bytes.fromhex(details),
    )
