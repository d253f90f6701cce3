"""`Idempotency-Key` for any ASGI application."""

import asyncio
from typing import Any, Unpack

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from onceward._base.errors import ConfigurationError
from onceward._core.instance import Onceward
from onceward._core.keys.outcome import Outcome
from onceward._http.adapters.asgi_arrival import AsgiArrival, AsgiRecorder
from onceward._http.asgi_io import send_reply as send_reply
from onceward._http.cleanup import is_plain_stack
from onceward._http.openapi import describe_header
from onceward._http.options import HttpOptions
from onceward._http.outlasting import Outlasting
from onceward._http.policy import HttpPolicy
from onceward._http.recording import Recording, Working

_NEEDS_ASYNCIO = (
    "Onceward's ASGI middleware needs an asyncio event loop, and this server runs another, such as "
    "trio. With Hypercorn, use --worker-class asyncio or uvloop."
)


class IdempotencyMiddleware:
    """Runs each request once per key, and replays its reply to every retry.

    `caller`, `key`, `fingerprint` and `on_crash` get a Starlette `Request`, and may be async.
    """

    def __init__(self, app: ASGIApp, *, once: Onceward, **options: Unpack[HttpOptions]) -> None:
        self.app = app
        self._policy = HttpPolicy(once, **options)
        self._policy.in_proxy = getattr(app, "is_onceward_proxy", False)
        self._described = self._describe_wrapped()
        self._started = self._plain_stack = False
        self._outlasting = Outlasting()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._started:
            await self._start(scope, receive, send)
        if scope["type"] != "http" or not self._guards(scope):
            return await self.app(scope, receive, send)
        arrival = AsgiArrival(self.app, scope, receive)
        admitted = None
        try:
            try:
                admitted = await self._policy.admit(arrival)
            except HTTPException as error:  # From a callback, where no handler would catch it.
                refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
                return await refusal(scope, receive, send)
            if isinstance(admitted, Outcome):
                return await send_reply(send, admitted)
            if not isinstance(admitted, Recording):
                with Working(admitted):
                    return await self.app(scope, arrival.receive, send)
        finally:
            if not isinstance(admitted, Recording):
                arrival.close()
        recorder = AsgiRecorder(arrival, admitted, send, plain_stack=self._plain_stack)
        if self._policy.in_proxy:
            return await recorder.run()
        return await self._outlasting.run(recorder.run(), scope, recorder.forget_client)

    def _guards(self, scope: Scope) -> bool:
        path, mount = scope["path"], scope.get("root_path", "")
        if mount and path.startswith(f"{mount}/"):
            path = path[len(mount) :]
        return self._policy.guards(scope["method"], path, mount)

    async def _start(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            if scope["type"] == "lifespan":
                await receive()
                await send({"type": "lifespan.startup.failed", "message": _NEEDS_ASYNCIO})
            raise ConfigurationError(_NEEDS_ASYNCIO) from None
        self._started = True
        self._plain_stack = is_plain_stack(self.app)
        # Under `add_middleware`, we meet the application only once it is called.
        owner: Any = None if self._described else scope.get("app")
        if hasattr(owner, "openapi") and any(m.cls is type(self) for m in owner.user_middleware):
            describe_header(owner, self._policy)

    def _describe_wrapped(self) -> bool:
        """Show the header in the OpenAPI document of a FastAPI application inside us."""
        inner: Any = self.app
        while inner is not None and not callable(getattr(inner, "openapi", None)):
            inner = getattr(inner, "__dict__", {}).get("app")
        if inner is not None:
            describe_header(inner, self._policy)
        return inner is not None
