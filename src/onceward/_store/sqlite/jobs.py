"""Jobs on SQLite, where the one write lock stands for each repository's."""

from collections.abc import Collection, Sequence

from onceward._store.cipher import Cipher
from onceward._store.sqlite.sql import Sql
from onceward._store.tables.events import PAGE_BYTES
from onceward._store.tables.jobs import (
    BATCH_BYTES,
    Batch,
    DiscardRecord,
    JobRecord,
    RepositoryRecord,
    ResponseRecord,
    decode_discard,
    decode_jobs,
    decode_repository,
    decode_responses,
    encode,
    job_rows,
    response_rows,
)

_SAVE = """
INSERT INTO onceward_jobs SELECT ?1, * FROM ({rows}) WHERE true
ON CONFLICT (name) DO UPDATE SET
    status = excluded.status, queue = excluded.queue, due_at = excluded.due_at,
    record = excluded.record
"""

_RESPOND = "INSERT INTO onceward_responses SELECT ?1, * FROM ({rows})"

_NEWEST = """
json_each(?2) CROSS JOIN onceward_jobs j ON j.rowid IN (
    SELECT rowid FROM onceward_jobs WHERE repository = ?1 AND status = value AND number < ?3
    ORDER BY number DESC LIMIT ?4
) ORDER BY number DESC LIMIT ?4
"""

# The sizes are summed apart from the records, which `length` does not read.
_FIRST_BATCH = f"""
SELECT CAST(group_concat(record) AS BLOB) FROM onceward_jobs WHERE rowid IN (
    SELECT place FROM (
        SELECT place, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
        FROM (SELECT j.rowid AS place, length(record) AS size FROM {{chosen}})
    ) WHERE before < {BATCH_BYTES}
)
"""

_RESPONSES = """
SELECT records FROM onceward_responses
WHERE repository = ?1 AND last_position > ?2 AND last_position <= (
    SELECT max(last_position) FROM (
        SELECT last_position, sum(size) OVER (ORDER BY last_position) - size AS before FROM (
            SELECT last_position, length(records) AS size FROM onceward_responses
            WHERE repository = ?1 AND last_position > ?2 AND last_position <= coalesce((
                SELECT min(last_position) FROM onceward_responses
                WHERE repository = ?1 AND last_position >= ?2 + ?3
            ), ?2 + ?3)
        )
    ) WHERE before < ?4
) ORDER BY last_position
"""


class SqliteJobs:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def create_repository(self, repository: RepositoryRecord) -> None:
        self._sql.change(
            "INSERT OR IGNORE INTO onceward_repositories VALUES (?, ?, ?)",
            *(repository.id, repository.org, encode(repository)),
        )

    def repository(self, id: str, *, lock: bool = False) -> RepositoryRecord | None:
        record = self._sql.value("SELECT record FROM onceward_repositories WHERE id = ?", id)
        return decode_repository(record) if record else None

    def repositories(self, org: str | None) -> list[RepositoryRecord]:
        rows = self._sql.rows(
            "SELECT record FROM onceward_repositories WHERE org = ?1 OR ?1 IS NULL ORDER BY id", org
        )
        return [decode_repository(record) for (record,) in rows]

    def get(self, repository: str, ids: Collection[str]) -> Batch:
        return self._jobs(
            repository,
            "json_each(?2) CROSS JOIN onceward_jobs j ON name = ?1 || value",
            *(f"{repository}/", encode(list(ids)).decode()),
        )

    def ids_from(self, repository: str, start: str, above: str, limit: int) -> list[str]:
        rows = self._sql.rows(
            "SELECT name FROM onceward_jobs WHERE name >= max(?1, ?3) AND name < ?1 || '~' "
            "AND name != ?3 ORDER BY name LIMIT ?2",
            *(f"{repository}/{start}", limit, f"{repository}/{above}"),
        )
        return [name.partition("/")[2] for (name,) in rows]

    def ready(self, repository: str, job_type: str, limit: int) -> Batch:
        return self._jobs(
            repository,
            """onceward_jobs j WHERE queue = ? AND NOT EXISTS (SELECT 1 FROM onceward_seal)
            ORDER BY priority DESC, number LIMIT ?""",
            *(f"{repository}/{job_type}", limit),
        )

    def due(self, repository: str, now: int, limit: int) -> Batch:
        return self._jobs(
            repository,
            "onceward_jobs j WHERE repository = ? AND due_at <= ? ORDER BY due_at LIMIT ?",
            *(repository, now, limit),
        )

    def overdue_repositories(self, now: int) -> list[tuple[str, str]]:
        return self._sql.rows(
            """SELECT org, id FROM onceward_repositories
            WHERE EXISTS (SELECT 1 FROM onceward_jobs WHERE repository = id AND due_at <= ?)""",
            now,
        )

    def newest(self, repository: str, statuses: Sequence[str], below: int, limit: int) -> Batch:
        return self._jobs(repository, _NEWEST, repository, encode(statuses).decode(), below, limit)

    def save(
        self,
        repository: RepositoryRecord,
        jobs: Collection[JobRecord],
        responses: Sequence[ResponseRecord],
    ) -> None:
        self._sql.change_for(_SAVE, job_rows(repository.id, jobs, self._cipher), repository.id)
        self._sql.change_for(_RESPOND, response_rows(responses), repository.id)
        self._sql.change(
            "UPDATE onceward_repositories SET record = ? WHERE id = ?",
            *(encode(repository), repository.id),
        )

    def responses(self, repository: str, after: int, limit: int) -> list[ResponseRecord]:
        rows = self._sql.rows(_RESPONSES, repository, after, limit, PAGE_BYTES)
        return [response for (records,) in rows for response in decode_responses(records)]

    def replace_responses(self, repository: str, responses: Sequence[ResponseRecord]) -> None:
        self._sql.change(
            "DELETE FROM onceward_responses WHERE repository = ? AND last_position BETWEEN ? AND ?",
            *(repository, responses[0].position, responses[-1].position),
        )
        self._sql.change_for(_RESPOND, response_rows(responses), repository)

    def add_discard(self, discard: DiscardRecord) -> bool:
        added = self._sql.change(
            "INSERT OR IGNORE INTO onceward_discards VALUES (?, ?, ?, ?, ?)",
            *(discard.key, discard.repository, discard.position, discard.id_digest),
            encode(discard),
        )
        return added > 0

    def discards(
        self, repository: str, id_digest: bytes | None, below: int, limit: int
    ) -> list[DiscardRecord]:
        rows = self._sql.rows(
            f"""SELECT record FROM onceward_discards
            WHERE repository = ?1 AND {"id_digest = ?2" if id_digest else "?2 IS NULL"}
            AND position < ?4 ORDER BY position DESC LIMIT ?3""",
            *(repository, id_digest, limit, below),
        )
        return [decode_discard(record) for (record,) in rows]

    def _jobs(self, repository: str, chosen: str, *parameters: object) -> Batch:
        return decode_jobs(
            repository,
            self._cipher,
            self._sql.value(_FIRST_BATCH.format(chosen=chosen), *parameters),
        )
