"""Bearer tokens. Each belongs to an org, and only its hash is stored."""

import secrets
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Literal, get_args

from msgspec import Struct

from onceward._base.errors import Forbidden, InvalidInput, NotFound
from onceward._base.times import Duration, duration_ms, from_ms
from onceward._base.waiting import operation
from onceward._core import audit
from onceward._core.mechanism import (
    Mechanism,
    Page,
    check_limit,
    check_text,
    position_of,
    reads,
    writes,
)
from onceward._store.contract import Mode, Transaction
from onceward._store.store import Command, Store
from onceward._store.tables.tokens import TokenRow

NO_REASON = "No reason was given."


#: What a token may do. `admin` covers the others.
Scope = Literal["ingest", "jobs", "read", "metrics", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
_DEFAULT_SCOPES: tuple[Scope, ...] = ("admin",)


class Token(Struct):
    """A bearer token, without its secret."""

    id: str
    org: str
    name: str
    created_at: datetime
    revoked_at: datetime | None
    scopes: list[str]
    expires_at: datetime | None


class Access(Struct, frozen=True):
    """Who is calling, and what they may do."""

    org: str
    name: str
    scopes: tuple[str, ...]

    def may(self, *any_of: Scope) -> bool:
        return "admin" in self.scopes or any(scope in self.scopes for scope in any_of)

    def require(self, *any_of: Scope) -> None:
        if not self.may(*any_of):
            raise Forbidden(
                f"This needs a token with the scope {' or '.join(any_of)}, and yours has only "
                f"{', '.join(self.scopes)}. Make one with `onceward tokens create --scope "
                f"{any_of[0]}`."
            )


def hash_token(secret: str) -> bytes:
    # A fast hash is enough, since a token is random and not a password.
    return sha256(secret.encode(errors="surrogatepass")).digest()


def _look_up(tx: Transaction, hashes: list[bytes]) -> list[Token | None]:
    active = {hash: _token(row) for hash, row in tx.tokens.active(set(hashes)).items()}
    return [active.get(hash) for hash in hashes]


# Every request asks the store, so that a revocation takes effect at once. Grouping makes it cheap.
_LOOK_UP = Command(_look_up, Mode.READ)


async def token_with_hash(store: Store, hash: bytes) -> Token | None:
    return await store.submit(_LOOK_UP, hash)


class Tokens(Mechanism):
    """`once.tokens`: the bearer tokens with which the org uses the server and its console."""

    @writes
    def create(
        self,
        tx: Transaction,
        name: str = "default",
        *,
        scopes: Sequence[Scope] = _DEFAULT_SCOPES,
        expires_in: Duration | None = None,
        who: str | None = None,
        why: str = NO_REASON,
    ) -> tuple[Token, str]:
        """Make a token. Its secret is given here and never again."""
        label = check_text("name", name, 128).encode()
        granted = " ".join(_checked(scopes))
        expires_at = None if expires_in is None else tx.now + duration_ms("expires_in", expires_in)
        id = f"tok_{secrets.token_hex(8)}"
        row = TokenRow(id, self.org, label, tx.now, None, granted, expires_at)
        secret = f"ow_{secrets.token_urlsafe(32)}"
        tx.tokens.insert(hash_token(secret), row)
        audit.record(tx, self.org, "token.create", row.id, who, why, name=name, scopes=granted)
        return _token(row), secret

    @writes
    def revoke(
        self, tx: Transaction, id: str, *, who: str | None = None, why: str = NO_REASON
    ) -> None:
        """Stop a token from working, at once, and end its sessions in the console."""
        if not (id.isascii() and id.isprintable() and tx.tokens.revoke(self.org, id)):
            raise NotFound(f"The org {self.org} has no token with the id {id!r:.200}.")
        audit.record(tx, self.org, "token.revoke", id, who, why)

    @operation
    async def authenticate(self, secret: str) -> Token | None:
        """The token with this secret, of whichever org, unless it is revoked or expired."""
        return await token_with_hash(self._store, hash_token(secret))

    @reads
    def list(
        self,
        tx: Transaction,
        *,
        all_orgs: bool = False,
        after: str | None = None,
        limit: int = 1000,
    ) -> Page[Token]:
        """A page of tokens, oldest first, with those that are revoked or expired."""
        start = position_of(after)
        end = start + check_limit(limit)
        rows = tx.tokens.all(None if all_orgs else self.org)
        return Page(map(_token, rows[start:end]), str(end) if end < len(rows) else None)


def _checked(scopes: Sequence[Scope]) -> list[Scope]:
    if isinstance(scopes, str) or not scopes or any(scope not in SCOPES for scope in scopes):
        raise InvalidInput(
            f"scopes must be a list of one or more of {', '.join(SCOPES)}, not {scopes!r:.120}."
        )
    return [scope for scope in SCOPES if scope in scopes]


def _token(row: TokenRow) -> Token:
    return Token(
        row.id,
        row.org,
        row.name.decode(),
        from_ms(row.created_at),
        None if row.revoked_at is None else from_ms(row.revoked_at),
        row.scopes.split(),
        None if row.expires_at is None else from_ms(row.expires_at),
    )
