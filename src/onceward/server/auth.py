"""Which org a request belongs to."""

import hmac

from onceward.errors import Unauthorized
from onceward.instance import Onceward
from onceward.mechanism import DEFAULT_ORG
from onceward.server.call import Call
from onceward.server.settings import Settings
from onceward.tokens import hash_token


async def identify(once: Onceward, settings: Settings, secret: str) -> tuple[str, str]:
    """The org and the name of the token with this secret."""
    if settings.token and hmac.compare_digest(hash_token(secret), hash_token(settings.token)):
        return DEFAULT_ORG, "ONCEWARD_TOKEN"
    if once.store.backend.keys_only:
        raise Unauthorized("The token is not this server's ONCEWARD_TOKEN.")
    if token := await once.tokens.authenticate.aio(secret):
        return token.org, token.name
    raise Unauthorized("The token is unknown or revoked. Make one with `onceward tokens create`.")


def bearer_token(call: Call) -> str | None:
    return _bearer(call.header("authorization"))


def _bearer(authorization: str) -> str | None:
    scheme, _, secret = authorization.partition(" ")
    return secret.strip() or None if scheme.lower() == "bearer" else None


async def by_bearer_token(call: Call) -> tuple[str, str]:
    return await by_header(call.once, call.settings, call.header("authorization"))


async def by_header(once: Onceward, settings: Settings, authorization: str) -> tuple[str, str]:
    if (secret := _bearer(authorization)) is None:
        raise Unauthorized("Send your token in the header `Authorization: Bearer <token>`.")
    return await identify(once, settings, secret)
