"""Jobs on PostgreSQL. Nothing here outlives a transaction, so a pooler may sit in between."""

from collections.abc import Collection, Sequence

from onceward._store.cipher import Cipher
from onceward._store.postgres.sql import Sql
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
SELECT 1 FROM onceward.save_jobs(
    $1, $2, $3::text::text[], $4::text::bigint[], $5::text::text[], $6::text::text[],
    $7::text::integer[], $8::text::bigint[], $9::bytea[], $10::text::bigint[], $11::bytea[]
)
"""

_RESPONSES = """
SELECT records FROM (
    SELECT last_position, records,
           sum(length(records)) OVER (ORDER BY last_position) - length(records) AS before
    FROM onceward.responses
    WHERE repository = $1 AND last_position > $2 AND last_position <= coalesce((
        SELECT min(last_position) FROM onceward.responses
        WHERE repository = $1 AND last_position >= $3
    ), $3)
) page WHERE before < $4 ORDER BY last_position
"""


class PostgresJobs:
    def __init__(self, sql: Sql, cipher: Cipher) -> None:
        self._sql = sql
        self._cipher = cipher

    def create_repository(self, repository: RepositoryRecord) -> None:
        self._sql.change(
            "INSERT INTO onceward.repositories VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            *(repository.id, repository.org, encode(repository)),
        )

    def repository(self, id: str, *, lock: bool = False) -> RepositoryRecord | None:
        query = "SELECT record FROM onceward.repositories WHERE id = $1"
        record = self._sql.value(f"{query} FOR UPDATE" if lock else query, id)
        return decode_repository(record) if record else None

    def repositories(self, org: str | None) -> list[RepositoryRecord]:
        rows = self._sql.rows(
            "SELECT record FROM onceward.repositories WHERE org = $1 OR $1 IS NULL ORDER BY id", org
        )
        return [decode_repository(record) for (record,) in rows]

    def get(self, repository: str, ids: Collection[str]) -> Batch:
        names = _array([f"{repository}/{id}" for id in ids])
        return self._jobs(repository, "get_jobs($1::text::text[], $2)", names)

    def ids_from(self, repository: str, start: str, above: str, limit: int) -> list[str]:
        rows = self._sql.rows(
            """SELECT name FROM onceward.jobs WHERE name >= $1::text AND name < $1::text || '~'
            AND name > $3 ORDER BY name LIMIT $2""",
            *(f"{repository}/{start}", limit, f"{repository}/{above}"),
        )
        return [name.partition("/")[2] for (name,) in rows]

    def ready(self, repository: str, job_type: str, limit: int) -> Batch:
        unless_sealed = "ready_jobs($1, $2, $3) WHERE NOT EXISTS (SELECT FROM onceward.seal)"
        return self._jobs(repository, unless_sealed, f"{repository}/{job_type}", limit)

    def due(self, repository: str, now: int, limit: int) -> Batch:
        return self._jobs(repository, "due_jobs($1, $2, $3, $4)", repository, now, limit)

    def overdue_repositories(self, now: int) -> list[tuple[str, str]]:
        return self._sql.rows(
            """SELECT org, id FROM onceward.repositories
            WHERE (
                SELECT min(due_at) FROM onceward.jobs WHERE repository = id AND due_at IS NOT NULL
            ) <= $1""",
            now,
        )

    def newest(self, repository: str, statuses: Sequence[str], below: int, limit: int) -> Batch:
        call = "newest_jobs($1, $2::text::text[], $3, $4, $5)"
        return self._jobs(repository, call, repository, _array(statuses), below, limit)

    def save(
        self,
        repository: RepositoryRecord,
        jobs: Collection[JobRecord],
        responses: Sequence[ResponseRecord],
    ) -> None:
        *columns, records = [*zip(*job_rows(repository.id, jobs, self._cipher), strict=True)] or [
            ()
        ] * 7
        chunks = dict(response_rows(responses))
        self._sql.change(
            _SAVE,
            *(repository.id, encode(repository), *map(_array, columns), list(records)),
            *(_array(list(chunks)), list(chunks.values())),
        )

    def responses(self, repository: str, after: int, limit: int) -> list[ResponseRecord]:
        rows = self._sql.rows(_RESPONSES, repository, after, after + limit, PAGE_BYTES)
        return [response for (records,) in rows for response in decode_responses(records)]

    def replace_responses(self, repository: str, responses: Sequence[ResponseRecord]) -> None:
        self._sql.change(
            """DELETE FROM onceward.responses
            WHERE repository = $1 AND last_position BETWEEN $2 AND $3""",
            *(repository, responses[0].position, responses[-1].position),
        )
        chunks = dict(response_rows(responses))
        self._sql.change(
            """INSERT INTO onceward.responses (repository, last_position, records)
            SELECT $1, * FROM unnest($2::text::bigint[], $3::bytea[])""",
            *(repository, _array(list(chunks)), list(chunks.values())),
        )

    def add_discard(self, discard: DiscardRecord) -> bool:
        added = self._sql.change(
            "INSERT INTO onceward.discards VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
            *(discard.key, discard.repository, discard.position, discard.id_digest),
            encode(discard),
        )
        return added > 0

    def discards(
        self, repository: str, id_digest: bytes | None, below: int, limit: int
    ) -> list[DiscardRecord]:
        rows = self._sql.rows(
            """SELECT record FROM onceward.discards
            WHERE repository = $1 AND ($2::bytea IS NULL OR id_digest = $2)
            AND position < $4 ORDER BY position DESC LIMIT $3""",
            *(repository, id_digest, limit, below),
        )
        return [decode_discard(record) for (record,) in rows]

    def _jobs(self, repository: str, call: str, *parameters: object) -> Batch:
        return decode_jobs(
            repository,
            self._cipher,
            self._sql.value(f"SELECT onceward.{call}", *parameters, BATCH_BYTES),
        )


def _array(values: Sequence[object]) -> str:
    """For numbers, nulls and plain ASCII names, an array literal is JSON in other brackets."""
    return f"{{{encode(values)[1:-1].decode()}}}"
