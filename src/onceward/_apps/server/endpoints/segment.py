"""Segment's tracking API, and a target for its webhook destination."""

from base64 import b64decode
from contextlib import suppress
from functools import partial
from typing import Any

from onceward._apps.server.api import Api, render
from onceward._apps.server.auth import bearer_token, identify
from onceward._apps.server.call import Call
from onceward._base.errors import InvalidInput, Unauthorized
from onceward._core.instance import internals
from onceward._core.keys.transactional import Work
from onceward._core.tokens import Access, hash_token
from onceward._integrations.segment.calls import Envelope
from onceward._integrations.segment.delivery import DELIVER, Delivery, Receipt

api = Api()

#: All that is read of a stranger's body in search of a write key. Segment's limit is half of it.
_MAX_UNAUTHENTICATED_BYTES = 1024 * 1024

#: Each path, with the type of a call sent to it that states none.
_PATHS = {
    "/v1/batch": "track",
    "/v1/b": "track",  # The libraries for C#, Kotlin and Swift.
    "/v1/import": "track",  # Ruby's.
    "/v1/import/": "track",  # Java's.
    "/v1/track": "track",
    "/v1/segment/webhook": "track",
    **{f"/v1/{kind}": kind for kind in ("identify", "group", "page", "screen", "alias")},
}


async def _by_write_key(call: Call) -> Access:
    secret: object = bearer_token(call) or _basic_user(call)
    if not secret:
        await call.body(max_bytes=_MAX_UNAUTHENTICATED_BYTES)
        with suppress(InvalidInput):  # A body that cannot be read shows no key.
            secret = (await call.digest(Envelope)).write_key
    if not (secret and isinstance(secret, str) and secret.isprintable()):
        raise Unauthorized(
            "Use your token as the write key, or send the header `Authorization: Bearer <token>`."
        )
    return await identify(call.once, call.settings, hash_token(secret))


def _basic_user(call: Call) -> str | None:
    scheme, _, credentials = call.header("authorization").partition(" ")
    try:
        return b64decode(credentials).decode().split(":")[0] if scheme.lower() == "basic" else None
    except ValueError:
        return None


def _add_endpoint(path: str, implied_type: str) -> None:
    async def receive(call: Call) -> Work[Receipt]:
        """Take Segment calls. Track calls become events or dead letters. Others are skipped."""
        once, field = call.once, call.settings.segment_customer_field
        delivery = await call.digest(
            lambda body: Delivery(once.org_name, Envelope(body).calls(), field, implied_type)
        )
        return Work(
            DELIVER, delivery, render, delivery.size, partial(delivery.note, internals(once).meter)
        )

    receive.__name__ = "segment_" + path.removeprefix("/v1/").removeprefix("segment/").replace(
        "/", "_"
    )
    api.route("POST", path, dict[str, Any] | list[Any], _by_write_key, scope="ingest")(receive)


for _path, _implied_type in _PATHS.items():
    _add_endpoint(_path, _implied_type)
