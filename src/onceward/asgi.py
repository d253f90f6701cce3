"""`Idempotency-Key` for any ASGI application."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Unpack

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onceward.errors import OncewardError
from onceward.http import body as bodies
from onceward.http.body import Body
from onceward.http.fingerprint import fingerprint
from onceward.http.head import Head
from onceward.http.policy import HttpOptions, HttpPolicy, keyless
from onceward.http.recording import Recording
from onceward.instance import Onceward
from onceward.keys.attempt import Guarded, guarded
from onceward.keys.outcome import Outcome

__all__ = ["IdempotencyMiddleware"]

#: A larger or zipped body is fingerprinted off the event loop.
_INLINE_BYTES = 128 * 1024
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
        self.policy = HttpPolicy(once, **options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        policy = self.policy
        if scope["type"] != "http" or not policy.guards(scope["method"], scope["path"]):
            return await self.app(scope, receive, send)
        head = head_of(scope)
        try:
            key = policy.key_of(head)
            body = None if key is None else policy.new_body(head)
        except OncewardError as error:
            return await send_reply(send, policy.refusal(error))
        if key is None or body is None:
            return await self._run(keyless(), scope, receive, send)

        try:
            begun = await self._begin(scope, receive, head, key, body)
            if isinstance(begun, Recording):
                await self._record(scope, _Exchange(begun, body, receive, send, policy))
            elif begun is not None:
                await send_reply(send, begun)
        finally:
            body.close()

    async def _begin(
        self, scope: Scope, receive: Receive, head: Head, key: str, body: Body
    ) -> Recording | Outcome | None:
        policy = self.policy
        identity = policy.caller and policy.caller(Request(scope))
        if policy.caller and inspect.isawaitable(identity):
            identity = await identity
        try:
            await read_body(receive, body.add)
            if body.size > _INLINE_BYTES or b"content-encoding" in head.last:
                digest = await asyncio.to_thread(fingerprint, head, body)
            else:
                digest = fingerprint(head, body)
            return await policy.begin(head, key, identity, digest)
        except OncewardError as error:
            return policy.refusal(error)
        except ClientDisconnect:
            return None

    async def _record(self, scope: Scope, exchange: "_Exchange") -> None:
        recording = exchange.recording
        if (extensions := scope.get("extensions")) and not _HIDDEN_EXTENSIONS.isdisjoint(
            extensions
        ):
            scope["extensions"] = {
                n: v for n, v in extensions.items() if n not in _HIDDEN_EXTENSIONS
            }
        try:
            if self.policy.must_reconcile(recording) and await self._reconcile(scope, exchange):
                return
            await self._run(recording.attempt, scope, exchange.receive, exchange.send)
        except Exception:
            await exchange.fail()
            raise
        else:
            if not recording.attempt.ended:
                await exchange.fail()
        finally:
            recording.attempt.abandon()  # Only cancelled work has not ended by now.

    async def _run(self, work: Guarded, scope: Scope, receive: Receive, send: Send) -> None:
        token = guarded.set(work)
        try:
            await self.app(scope, receive, send)
        finally:
            guarded.reset(token)

    async def _reconcile(self, scope: Scope, exchange: "_Exchange") -> bool:
        """Ask the callback what a lost attempt did. Says whether that answered the request."""
        callback = self.policy.keys.reconcile
        assert callback
        request = Request(scope, exchange.receive)
        token = guarded.set(exchange.recording.attempt)
        try:
            verdict = await asyncio.to_thread(callback, request)
            if inspect.isawaitable(verdict):
                verdict = await verdict
            if isinstance(verdict, Response):
                verdict = Outcome(verdict.status_code, verdict.raw_headers, bytes(verdict.body))
        except Exception as error:
            verdict = error
        finally:
            guarded.reset(token)
        exchange.rewind()
        if reply := await self.policy.reconciled(exchange.recording, verdict):
            await send_reply(exchange.client, reply)
        return reply is not None


class _Exchange:
    """Stands between the application and its first client.

    A client that hangs up is hidden from the application, so that the work ends and is recorded.
    """

    def __init__(
        self, recording: Recording, body: Body, receive: Receive, send: Send, policy: HttpPolicy
    ) -> None:
        self.recording = recording
        self.client = send
        self._body = body
        self._receive = receive
        self._policy = policy
        self._start: Message | None = None
        self._client_has_start = False
        self._unshielded: asyncio.Event | None = None
        self.rewind()

    def rewind(self) -> None:
        self._unread: int | None = self._body.size
        self._file = self._body.open()

    @property
    def _shielded(self) -> bool:
        # Once a reply is too long to keep, nothing is gained by sending the rest to nobody.
        return not (self.recording.attempt.ended or self.recording.overflowed)

    async def receive(self) -> Message:
        if self._unread is not None:
            chunk = self._file.read(bodies.CHUNK_BYTES)
            self._unread = self._unread - len(chunk) or None
            return {"type": "http.request", "body": chunk, "more_body": self._unread is not None}
        if self._shielded:
            self._unshielded = self._unshielded or asyncio.Event()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._policy.keys.deadline_ms / 1000):
                    await self._unshielded.wait()
        return await self._receive()

    async def send(self, message: Message) -> None:
        recording = self.recording
        if message["type"] == "http.response.start":
            # Held back, because for a reply with no body this alone would tell the client all.
            headers = recording.start(message["status"], list(message.get("headers", ())))
            self._start = {**message, "headers": headers}
            return
        if message["type"] == "http.response.body" and (
            recording.add(message.get("body", b"")) or not message.get("more_body")
        ):
            await recording.finish()
        try:
            if self._start is not None:
                start, self._start, self._client_has_start = self._start, None, True
                await self.client(start)
            await self.client(message)
        except OSError:
            if recording.overflowed:
                raise
        if self._unshielded and not self._shielded:
            self._unshielded.set()

    async def fail(self) -> None:
        reply = await self.recording.fail()
        if reply and not self._client_has_start:
            with suppress(OSError):
                await send_reply(self.client, reply)


def head_of(scope: Scope) -> Head:
    headers = [(name.lower(), value) for name, value in scope["headers"]]
    return Head(scope["method"], scope["path"], scope.get("query_string", b""), headers)


async def read_body(receive: Receive, add: Callable[[bytes], object]) -> None:
    """Pass on each chunk of the request. Raises if the client stalls or hangs up."""
    while True:
        try:
            async with asyncio.timeout(bodies.STALL_SECONDS):
                message = await receive()
        except TimeoutError:
            raise bodies.stalled() from None
        if message["type"] != "http.request":
            raise ClientDisconnect
        add(message.get("body", b""))
        if not message.get("more_body"):
            return


async def send_reply(send: Send, reply: Outcome) -> None:
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    await send({"type": "http.response.body", "body": reply.body or b""})
