"""Bearer tokens on SQLite."""

from collections.abc import Collection

from msgspec.structs import astuple

from onceward._store.sqlite.sql import NOW, Sql
from onceward._store.tables.tokens import TokenRow

_COLUMNS = "hash, id, org, name, created_at, revoked_at, scopes, expires_at"


class SqliteTokens:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def insert(self, hash: bytes, token: TokenRow) -> bool:
        statement = (
            f"INSERT OR IGNORE INTO onceward_tokens ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        )
        return self._sql.change(statement, hash, *astuple(token)) == 1

    def active(self, hashes: Collection[bytes]) -> dict[bytes, TokenRow]:
        rows = self._sql.rows_for(
            f"""SELECT {_COLUMNS} FROM onceward_tokens WHERE hash IN ({{rows}})
            AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > {NOW})""",
            [(hash,) for hash in hashes],
        )
        return {hash: TokenRow(*columns) for hash, *columns in rows}

    def all(self, org: str | None) -> list[TokenRow]:
        rows = self._sql.rows(
            f"""SELECT {_COLUMNS} FROM onceward_tokens WHERE org = coalesce(?, org)
            ORDER BY created_at, id""",
            org,
        )
        return [TokenRow(*row[1:]) for row in rows]

    def revoke(self, org: str, id: str) -> bool:
        statement = f"""
            UPDATE onceward_tokens SET revoked_at = coalesce(revoked_at, {NOW})
            WHERE org = ? AND id = ?"""
        return self._sql.change(statement, org, id) == 1
