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
    if token := await once.tokens.authenticate.aio(secret):
        return token.org, token.name
    raise Unauthorized("The token is unknown or revoked. Make one with `onceward tokens create`.")


def bearer_token(call: Call) -> str | None:
    scheme, _, secret = call.header("authorization").partition(" ")
    return secret.strip() or None if scheme.lower() == "bearer" else None


async def by_bearer_token(call: Call) -> tuple[str, str]:
    if (secret := bearer_token(call)) is None:
        raise Unauthorized("Send your token in the header `Authorization: Bearer <token>`.")
    return await identify(call.once, call.settings, secret)
