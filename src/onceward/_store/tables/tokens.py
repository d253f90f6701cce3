"""Bearer tokens in the store, which sees only their hashes."""

from collections.abc import Collection
from typing import Protocol

from msgspec import Struct


class TokenRow(Struct, gc=False):
    id: str
    org: str
    #: UTF-8.
    name: bytes
    created_at: int
    revoked_at: int | None
    #: Joined by spaces.
    scopes: str
    expires_at: int | None


class TokenTable(Protocol):
    def insert(self, hash: bytes, token: TokenRow) -> bool:
        """Store the token, unless its id is taken."""

    def active(self, hashes: Collection[bytes]) -> dict[bytes, TokenRow]:
        """Those of the tokens that are neither revoked nor expired."""

    def all(self, org: str | None) -> list[TokenRow]:
        """The tokens of one org or of all, oldest first."""

    def revoke(self, org: str, id: str) -> bool:
        """Says whether the org has such a token."""
