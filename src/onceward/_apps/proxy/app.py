"""The proxy, put together."""

import os
import re
from collections.abc import Callable

import msgspec
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from onceward._apps.proxy.dates import with_dates
from onceward._apps.proxy.fields import key_in, values_of
from onceward._apps.proxy.forward import Forwarder
from onceward._apps.proxy.settings import SETTINGS_VARIABLE, Settings
from onceward._apps.proxy.upstream import Upstream
from onceward._base.errors import ConfigurationError
from onceward._base.fingerprint import digest
from onceward._core.instance import Onceward
from onceward._http.adapters.asgi import IdempotencyMiddleware
from onceward._http.sender import is_credential


def create_app(once: Onceward, settings: Settings) -> ASGIApp:
    upstream = Upstream(settings.upstream, settings.timeout_seconds)
    error_format = settings.options.get("error_format", "json")
    guarded = IdempotencyMiddleware(
        Forwarder(upstream, keep_host=settings.keep_host, error_format=error_format),
        once=once,
        caller=_named_by(settings.caller_header) if settings.caller_header else None,
        key=key_in(settings.key_field) if settings.key_field else None,
        fingerprint=values_of(fields) if (fields := settings.fingerprint_fields) else None,
        **settings.options,
    )
    return with_dates(guarded)


def application() -> ASGIApp:
    """Builds it in each worker process, which gets its settings from the environment."""
    settings = msgspec.json.decode(os.environ[SETTINGS_VARIABLE], type=Settings)
    once = Onceward(settings.url)
    app = create_app(once, settings)

    async def with_lifespan(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            await app(scope, receive, send)
            return
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        once.close()  # The server ends by its signal, so no exit hook would send what is owed.
        await send({"type": "lifespan.shutdown.complete"})

    return with_lifespan


def _named_by(header: str) -> Callable[[Request], str]:
    if not re.fullmatch(r"[\w-]+", header, re.ASCII):
        raise ConfigurationError("--caller-header takes a header's name, such as X-Account-Id.")
    name = header.lower().encode()
    secret = name == b"cookie" or is_credential(name)

    def caller(request: Request) -> str:
        identity = ", ".join(request.headers.getlist(header))
        # An identity is stored as it is, for operators to read.
        return digest(identity).hex() if identity and secret else identity

    return caller
