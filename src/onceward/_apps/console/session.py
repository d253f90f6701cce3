"""Who is signed in.

The cookie is a random text that names a record in the store, so any worker can serve it and
signing out ends it. The record leads to the token, which is checked on each request.
"""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from onceward._apps.console.rendering import ROOT
from onceward._base.errors import Unauthorized
from onceward._base.times import MINUTE_MS
from onceward._core.instance import Onceward, internals
from onceward._core.keys.outcome import Outcome, encode_outcome
from onceward._core.keys.request import DIGEST_BYTES, encode_label
from onceward._core.tokens import Access, Scope, hash_token
from onceward._store.contract import FullBackend, Transaction
from onceward._store.tables.keys import Claim, Completion

#: Gives what the token with this hash may do, or raises `Unauthorized`.
Identify = Callable[[bytes], Awaitable[Access]]

#: Sessions and forms are kept as keys, which every store holds and expires. No real org can have
#: this name.
OWN_ORG = ":console"

_COOKIE = "onceward_console"
_SESSION_SECONDS = 12 * 3600


class Session(NamedTuple):
    #: The store as the token's org sees it.
    once: Onceward
    access: Access
    csrf: str

    @property
    def beyond_keys(self) -> bool:
        return isinstance(internals(self.once).store.backend, FullBackend)

    def may(self, scope: Scope) -> bool:
        return self.access.may(scope)


class Sessions:
    def __init__(self, once: Onceward, identify: Identify) -> None:
        self._once = once
        self._identify = identify

    async def begin(self, request: Request, response: Response, secret: str) -> Response:
        """Sign in with a token, and put the session's cookie on the response."""
        token_hash, cookie = hash_token(secret), secrets.token_urlsafe(32)
        (await self._identify(token_hash)).require("read")
        claim = _claim(cookie, _masked(token_hash, cookie))
        done = encode_outcome(Outcome(204, [], b""))

        def keep(tx: Transaction) -> None:
            tx.keys.claim([claim])
            tx.keys.finish(
                [Completion(claim.id, claim.owner, done, False, _SESSION_SECONDS * 1000)]
            )

        await internals(self._once).store.write(keep)
        return set_cookie(request, response, _COOKIE, cookie, _SESSION_SECONDS)

    async def resume(self, request: Request) -> Session:
        """Raises `Unauthorized` if there is no session, or it or its token has ended."""
        cookie = request.cookies.get(_COOKIE, "")
        record = await internals(self._once).store.read(lambda tx: tx.keys.get(_id(cookie)))
        if not record or record.outcome is None:
            raise Unauthorized("Sign in first.")
        access = await self._identify(_masked(record.credentials, cookie))
        return Session(self._once.org(access.org), access, _derived(cookie, b"form").hex())

    async def end(self, request: Request, response: Response) -> Response:
        claim = _claim(request.cookies.get(_COOKIE, ""), b"")

        def forget(tx: Transaction) -> None:
            if record := tx.keys.get(claim.id):
                tx.keys.claim([replace(claim, replaces_done=record.owner)])
                tx.keys.release(claim.id, claim.owner)

        await internals(self._once).store.write(forget)
        return set_cookie(request, response, _COOKIE, "", 0)


def _derived(cookie: str, purpose: bytes) -> bytes:
    return hmac.digest(hash_token(cookie), purpose, "sha256")


def _id(cookie: str) -> bytes:
    return _derived(cookie, b"id")[:DIGEST_BYTES]


def _masked(token_hash: bytes, cookie: str) -> bytes:
    """Its own inverse. `ONCEWARD_TOKEN` may be guessable, so the store must not see its hash."""
    return bytes(a ^ b for a, b in zip(token_hash, _derived(cookie, b"mask"), strict=True))


def _claim(cookie: str, credentials: bytes) -> Claim:
    label, owner = encode_label(("session", "", "")), secrets.randbits(62) + 1
    return Claim(_id(cookie), OWN_ORG, label, bytes(DIGEST_BYTES), credentials, owner, MINUTE_MS)


def set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int
) -> Response:
    # A proxy that ends TLS may not be trusted to say so, but the browser names its own origin.
    origin = request.headers.get("origin", "")
    response.set_cookie(
        name,
        value,
        max_age=seconds,
        path=ROOT,
        secure=request.url.scheme == "https" or origin.startswith("https:"),
        httponly=True,
        samesite="lax",  # A link in an alert opens signed in. Other sites' forms carry no cookie.
    )
    return response
