"""`Idempotency-Key` for any ASGI application."""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Unpack

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onceward.http import body as bodies
from onceward.http.arrival import Arrival, Callback
from onceward.http.body import Body
from onceward.http.head import Head, lowered
from onceward.http.openapi import describe_header
from onceward.http.policy import HttpOptions, HttpPolicy
from onceward.http.recording import Recording, Working
from onceward.instance import Onceward
from onceward.keys.outcome import Outcome

__all__ = ["IdempotencyMiddleware"]

#: With these, part of a reply would bypass the recording.
_HIDDEN_EXTENSIONS = frozenset(
    {"http.response.pathsend", "http.response.zerocopysend", "http.response.trailers"}
)


class IdempotencyMiddleware:
    """Runs each POST or PATCH once per key, and replays its reply to every retry.

    `caller` and an `on_crash` callback get a Starlette `Request`, and may be async.
    """

    def __init__(self, app: ASGIApp, *, once: Onceward, **options: Unpack[HttpOptions]) -> None:
        self.app = app
        self._policy = HttpPolicy(once, **options)
        self._described = self._describe_wrapped()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._described:
            self._describe_owner(scope.get("app"))
        if scope["type"] != "http" or not self._guards(scope):
            return await self.app(scope, receive, send)
        exchange = _Exchange(scope, receive, send)
        try:
            admitted = await self._policy.admit(exchange)
            if isinstance(admitted, Outcome):
                return await send_reply(send, admitted)
            if isinstance(admitted, Recording):
                receive, send = exchange.intercept(admitted)
            with Working(admitted):
                await self.app(scope, receive, send)
        except BaseException as error:
            await exchange.fail(error)
            raise
        else:
            if exchange.recording and not exchange.recording.attempt.ended:
                await exchange.fail(None)
        finally:
            exchange.close()

    def _guards(self, scope: Scope) -> bool:
        path, mount = scope["path"], scope.get("root_path", "")
        if mount and path.startswith(f"{mount}/"):
            path = path[len(mount) :]
        return self._policy.guards(scope["method"], path, mount)

    def _describe_wrapped(self) -> bool:
        """Show the header in the OpenAPI document of a FastAPI application inside us."""
        inner: Any = self.app
        while inner is not None and not callable(getattr(inner, "openapi", None)):
            inner = getattr(inner, "__dict__", {}).get("app")
        if inner is not None:
            describe_header(inner, self._policy)
        return inner is not None

    def _describe_owner(self, owner: Any) -> None:
        """The same under `add_middleware`, where we meet the application only once it is called."""
        self._described = True
        if hasattr(owner, "openapi") and any(m.cls is type(self) for m in owner.user_middleware):
            describe_header(owner, self._policy)


class _Exchange(Arrival):
    """Stands between the application and its first client.

    A client that hangs up is hidden from the application, so that the work ends and is recorded.
    """

    recording: Recording | None = None
    _unread: int | None = None
    _held_start: Message | None = None
    _client_has_start = False
    _recorded: asyncio.Event | None = None

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__(head_of(scope))
        self._scope = scope
        self._receive = receive
        self._send = send

    async def read(self, body: Body) -> None:
        try:
            await read_body(self._receive, body.add)
        except ClientDisconnect:
            raise bodies.cut_short() from None

    def rewind(self) -> None:
        assert self.body
        self._unread = self.body.size
        self._file = self.body.open()

    async def identify(self, caller: Callback) -> object:
        identity = caller(Request(self._scope, self.receive))
        return await identity if inspect.isawaitable(identity) else identity

    async def reconcile(self, on_crash: Callback) -> object:
        verdict = await asyncio.to_thread(on_crash, Request(self._scope, self.receive))
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if isinstance(verdict, Response):
            return Outcome(verdict.status_code, verdict.raw_headers, bytes(verdict.body))
        return verdict

    def intercept(self, recording: Recording) -> tuple[Receive, Send]:
        """Gives what the application must use in place of the server's own."""
        self.recording = recording
        scope = self._scope
        if (offered := scope.get("extensions")) and not _HIDDEN_EXTENSIONS.isdisjoint(offered):
            scope["extensions"] = {n: v for n, v in offered.items() if n not in _HIDDEN_EXTENSIONS}
        return self.receive, self.send

    async def receive(self) -> Message:
        if self._unread is not None:
            chunk = self._file.read(bodies.CHUNK_BYTES)
            self._unread = self._unread - len(chunk) or None
            return {"type": "http.request", "body": chunk, "more_body": self._unread is not None}
        if self.recording and self.recording.wanted:
            self._recorded = self._recorded or asyncio.Event()
            with suppress(TimeoutError):
                async with asyncio.timeout(self.recording.deadline - time.monotonic()):
                    await self._recorded.wait()
        return await self._receive()

    async def send(self, message: Message) -> None:
        recording = self.recording
        assert recording
        if message["type"] == "http.response.start":
            # Held back, because for a reply with no body this alone would tell the client all.
            headers = recording.start(message["status"], list(message.get("headers", ())))
            self._held_start = {**message, "headers": headers}
            return
        shielded = recording.wanted
        if message["type"] == "http.response.body" and (
            recording.add(message.get("body", b"")) or not message.get("more_body")
        ):
            await recording.finish()
        try:
            if self._held_start is not None:
                start, self._held_start, self._client_has_start = self._held_start, None, True
                await self._send(start)
            await self._send(message)
        except OSError:
            if not shielded:
                raise
        if self._recorded and recording.attempt.ended:
            self._recorded.set()

    async def fail(self, error: BaseException | None) -> None:
        reply = self.recording and await self.recording.fail(error)
        if reply and not self._client_has_start:
            with suppress(OSError):
                await send_reply(self._send, reply)


def head_of(scope: Scope) -> Head:
    headers = lowered(scope["headers"])
    return Head(scope["method"], scope["path"], scope.get("query_string", b""), headers)


async def read_chunk(receive: Receive) -> tuple[bytes, bool]:
    """The request's next chunk, and whether more follow. Raises if the client stalls or leaves."""
    # `asyncio.timeout` does the same at three times the cost, which every request would pay.
    task: Any = asyncio.current_task()
    stalled: list[bool] = []
    timer = task.get_loop().call_later(bodies.STALL_SECONDS, lambda: stalled.append(task.cancel()))
    try:
        message = await receive()
    except asyncio.CancelledError:
        if stalled and not task.uncancel():
            raise bodies.stalled() from None
        raise
    finally:
        timer.cancel()
    if message["type"] != "http.request":
        raise ClientDisconnect
    return message.get("body", b""), message.get("more_body", False)


async def read_body(receive: Receive, add: Callable[[bytes], object]) -> None:
    more = True
    while more:
        chunk, more = await read_chunk(receive)
        add(chunk)
        del chunk  # Or each upload would keep one in memory while it waits for the next.


async def send_reply(send: Send, reply: Outcome) -> None:
    # A copy, since middleware further out may add to the list.
    headers = reply.headers.copy()
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body or b""})
