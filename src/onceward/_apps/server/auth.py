"""Which org a request belongs to, and what it may do."""

import hmac

from onceward._apps.server.call import Call
from onceward._apps.server.settings import Settings
from onceward._base.errors import Unauthorized
from onceward._core.instance import Onceward, internals
from onceward._core.mechanism import DEFAULT_ORG
from onceward._core.tokens import Access, hash_token, token_with_hash
from onceward._store.contract import FullBackend

_OWN_TOKEN = Access(DEFAULT_ORG, "ONCEWARD_TOKEN", ("admin",))
_OWN_SCRAPER = Access(DEFAULT_ORG, "ONCEWARD_METRICS_TOKEN", ("metrics",))


async def identify(once: Onceward, settings: Settings, token_hash: bytes) -> Access:
    """What the token with this hash may do."""
    for secret, access in ((settings.token, _OWN_TOKEN), (settings.metrics_token, _OWN_SCRAPER)):
        if secret and hmac.compare_digest(token_hash, hash_token(secret)):
            return access
    if not isinstance(internals(once).store.backend, FullBackend):
        raise Unauthorized("The token is not this server's ONCEWARD_TOKEN.")
    if token := await token_with_hash(internals(once).store, token_hash):
        return Access(token.org, token.name, tuple(token.scopes))
    raise Unauthorized(
        "The token is unknown, revoked or expired. Make one with `onceward tokens create`."
    )


def bearer_token(call: Call) -> str | None:
    return _bearer(call.header("authorization"))


def _bearer(authorization: str) -> str | None:
    scheme, _, secret = authorization.partition(" ")
    return secret.strip() or None if scheme.lower() == "bearer" else None


async def by_bearer_token(call: Call) -> Access:
    return await by_header(call.once, call.settings, call.header("authorization"))


async def by_header(once: Onceward, settings: Settings, authorization: str) -> Access:
    if (secret := _bearer(authorization)) is None:
        raise Unauthorized("Send your token in the header `Authorization: Bearer <token>`.")
    return await identify(once, settings, hash_token(secret))
