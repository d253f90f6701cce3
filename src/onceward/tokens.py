"""Bearer tokens. Each belongs to an org, and only its hash is stored."""

import secrets
from datetime import datetime
from hashlib import sha256

from msgspec import Struct

from onceward import audit
from onceward.errors import NotFound
from onceward.mechanism import Mechanism, check_text, reads, writes
from onceward.store.contract import Mode, Transaction
from onceward.store.store import Step
from onceward.store.tables.tokens import TokenRow
from onceward.times import from_ms
from onceward.waiting import operation

NO_REASON = "No reason was given."


class Token(Struct):
    id: str
    org: str
    name: str
    created_at: datetime
    revoked_at: datetime | None


def hash_token(secret: str) -> bytes:
    # A fast hash is enough, since a token is random and not a password.
    return sha256(secret.encode(errors="surrogatepass")).digest()


def _look_up(tx: Transaction, hashes: list[bytes]) -> list[Token | None]:
    active = {hash: _token(row) for hash, row in tx.tokens.active(set(hashes)).items()}
    return [active.get(hash) for hash in hashes]


# Every request asks the store, so that a revocation takes effect at once. Grouping makes it cheap.
_LOOK_UP = Step(_look_up, Mode.READ)


class Tokens(Mechanism):
    @writes
    def create(
        self,
        tx: Transaction,
        name: str = "default",
        *,
        who: str | None = None,
        why: str = NO_REASON,
    ) -> tuple[Token, str]:
        """Make a token. Its secret is given here and never again."""
        label = check_text("name", name, 128).encode()
        row = TokenRow(f"tok_{secrets.token_hex(8)}", self.org, label, tx.now, None)
        secret = f"ow_{secrets.token_urlsafe(32)}"
        tx.tokens.insert(hash_token(secret), row)
        audit.record(tx, self.org, "token.create", row.id, who, why, name=name)
        return _token(row), secret

    @writes
    def revoke(
        self, tx: Transaction, id: str, *, who: str | None = None, why: str = NO_REASON
    ) -> None:
        if not (id.isascii() and id.isprintable() and tx.tokens.revoke(self.org, id)):
            raise NotFound(f"The org {self.org} has no token with the id {id!r:.200}.")
        audit.record(tx, self.org, "token.revoke", id, who, why)

    @operation
    async def authenticate(self, secret: str) -> Token | None:
        """The token with this secret, of whichever org, unless it is revoked."""
        return await self._store.submit(_LOOK_UP, hash_token(secret))

    @reads
    def list(self, tx: Transaction, *, all_orgs: bool = False) -> list[Token]:
        return [_token(row) for row in tx.tokens.all(None if all_orgs else self.org)]


def _token(row: TokenRow) -> Token:
    revoked_at = None if row.revoked_at is None else from_ms(row.revoked_at)
    return Token(row.id, row.org, row.name.decode(), from_ms(row.created_at), revoked_at)
