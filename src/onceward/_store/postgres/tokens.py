"""Bearer tokens on PostgreSQL."""

from collections.abc import Collection

from msgspec.structs import astuple

from onceward._store.postgres.sql import NOW, Sql
from onceward._store.tables.tokens import TokenRow

_COLUMNS = "hash, id, org, name, created_at, revoked_at, scopes, expires_at"


class PostgresTokens:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def insert(self, hash: bytes, token: TokenRow) -> bool:
        statement = f"""
            INSERT INTO onceward.tokens ({_COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
            ON CONFLICT DO NOTHING"""
        return self._sql.change(statement, hash, *astuple(token)) == 1

    def active(self, hashes: Collection[bytes]) -> dict[bytes, TokenRow]:
        rows = self._sql.rows(
            f"""SELECT {_COLUMNS} FROM onceward.tokens WHERE hash = ANY ($1::bytea[])
            AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > {NOW})""",
            list(hashes),
        )
        return {hash: TokenRow(*columns) for hash, *columns in rows}

    def all(self, org: str | None) -> list[TokenRow]:
        rows = self._sql.rows(
            f"""SELECT {_COLUMNS} FROM onceward.tokens WHERE org = coalesce($1, org)
            ORDER BY created_at, id""",
            org,
        )
        return [TokenRow(*row[1:]) for row in rows]

    def revoke(self, org: str, id: str) -> bool:
        statement = f"""
            UPDATE onceward.tokens SET revoked_at = coalesce(revoked_at, {NOW})
            WHERE org = $1 AND id = $2"""
        return self._sql.change(statement, org, id) == 1
