"""What a FastAPI dependency cannot do by itself: read the body again, and see or replace the reply.

`RouteSupport` stands just outside the router, and gives each request a `RoutedRequest`.
"""

import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from itertools import chain
from typing import Any, NoReturn, TypeVar

import anyio
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onceward._base.waiting import run_blocking
from onceward._core.keys.attempt import guarded
from onceward._core.keys.outcome import Headers, Outcome
from onceward._http import cors
from onceward._http.adapters.asgi_arrival import AsgiArrival, AsgiRecorder
from onceward._http.asgi_io import send_reply
from onceward._http.body import Body, chunks_of
from onceward._http.cleanup import is_plain_stack
from onceward._http.outlasting import Outlasting
from onceward._http.policy import MAX_BODY_BYTES
from onceward._http.recording import Recording
from onceward._http.routes.fastapi_early_exit import unsent_response
from onceward._http.routes.guard import SAFE_METHODS, RouteGuard
from onceward._http.routes.transaction import Busy, RequestTransaction, cannot_stream

R = TypeVar("R")

ROUTED = "onceward.routed"


class RouteSupport:
    def __init__(self, app: ASGIApp, guards: list[list[RouteGuard]]) -> None:
        self.app = app
        #: Those of each `Idempotency` that is installed.
        self.guards = guards
        self.is_plain_stack = is_plain_stack(app)
        self._outlasting = Outlasting()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] in SAFE_METHODS:
            return await self.app(scope, receive, send)
        request = RoutedRequest(self, scope, receive, send)
        if not request.may_have_key:
            return await request.run()
        return await self._outlasting.run(request.run(), scope, request.forget_client)


class _RouteArrival(AsgiArrival):
    """FastAPI reads a body before any dependency runs, so we keep a copy of what it has read."""

    copy: Body | None = None
    _taken = 0
    _is_whole = False

    async def receive(self) -> Message:
        if self.body is not None or self._is_whole:
            return await super().receive()
        message = await super().receive()
        if message["type"] == "http.request":
            chunk = message.get("body", b"")
            self._taken += len(chunk)
            self._is_whole = not message.get("more_body")
            if self.copy and self._taken <= self.copy.max_bytes:
                self.copy.add(chunk)
        return message

    async def read(self, body: Body) -> None:
        if self.copy:
            self.copy.expect(self._taken)
            for chunk in chunks_of(self.copy.open()):
                body.add(chunk)
        if not self._is_whole:
            await super().read(body)

    def resume(self) -> None:
        """Let the application read on from where it was."""
        if self.body is not None and self._is_whole:
            self._unread = None
        elif self.body is not None:
            self._file.seek(self._taken)
            self._unread = self.body.size - self._taken

    async def preflight(self, headers: Headers) -> Headers:
        return []

    def close(self) -> None:
        super().close()
        if self.copy:
            self.copy.close()


class _TurnedBack(HTTPException):
    """Unwinds the application's dependencies. Whatever reply it is turned into is dropped."""


class _NotCommitted(Exception):
    """Stops a reply that is on its way, and with it the background tasks that would follow."""


class RoutedRequest:
    _answer: Outcome | None = None
    _waiting: RequestTransaction | None = None
    _transaction: RequestTransaction | None = None
    _held_start: Message | None = None

    def __init__(self, support: RouteSupport, scope: Scope, receive: Receive, send: Send) -> None:
        self.installed = support.guards
        self._support = support
        self._scope = scope
        self._client: Send | None = send
        self._arrival = arrival = _RouteArrival(support.app, scope, receive)
        self._recorders: list[AsgiRecorder] = []
        self._closing = ExitStack()
        self._one_thread = threading.Lock()
        self.may_have_key = any(g.policy.may_have_key(arrival) for g in chain(*support.guards))

    def forget_client(self) -> None:
        self._client = None

    async def run(self) -> None:
        unrouted, since = dict(self._scope), time.monotonic()
        with self._closing:
            await self._route()
            # A duplicate waits out here, where it holds no connection or thread of the application.
            while waiting := self._waiting:
                self._waiting = None
                if refusal := await waiting.wait(since):
                    self._answer = await cors.readable(self._arrival, refusal)
                else:
                    self._scope.clear()
                    self._scope.update(unrouted)
                    self._arrival.rewind()
                    self._arrival = _RouteArrival(
                        self._support.app, self._scope, self._arrival.receive
                    )
                    await self._route()
            if self._answer:
                await send_reply(self._send_on, self._answer)

    async def _route(self) -> None:
        self._scope[ROUTED] = self
        self._closing.enter_context(closing(self._arrival))
        if self.may_have_key:
            self._arrival.copy = Body(MAX_BODY_BYTES)
        error, outer_work = None, guarded.get()
        try:
            await self._support.app(self._scope, self._receive, self._send)
            if self._answer and self._recorders:  # A second guard's refusal is the first's reply.
                answer, self._answer = self._answer, None
                await send_reply(self._send, answer)
        except _NotCommitted:
            pass
        except BaseException as raised:
            error = raised
            raise
        finally:
            guarded.set(outer_work)
            for recorder in reversed(self._recorders):
                await recorder.end(error)

    async def admit(self, guard: RouteGuard) -> None:
        """Claim the key under a lease, or turn the request back."""
        if self._transaction:
            return await self._pass_through(guard, self._transaction, None)
        admitted = await guard.policy.admit(self._arrival)
        if isinstance(admitted, Outcome):
            self._turn_back(admitted)
        self._arrival.resume()
        if isinstance(admitted, Recording):
            send = self._recorders[-1].send if self._recorders else self._send_on
            plain_stack = self._support.is_plain_stack
            self._recorders.append(
                AsgiRecorder(self._arrival, admitted, send, plain_stack=plain_stack)
            )
            self._recorders[-1].start()
        guarded.set(admitted.attempt if isinstance(admitted, Recording) else admitted)
        return None

    @asynccontextmanager
    async def transaction(self, guard: RouteGuard, connection: object) -> AsyncIterator[None]:
        if self._transaction:
            await self._pass_through(guard, self._transaction, connection)
            yield
            return
        transaction = await guard.prepare(self._arrival)
        if isinstance(transaction, Outcome):
            self._turn_back(transaction)
        self._arrival.resume()
        theirs = transaction.use(connection)
        self._blocks = not theirs.is_async
        try:
            await self._begin(transaction)
            yield
            if transaction.is_open and (response := unsent_response()):
                if not hasattr(response, "body"):
                    raise cannot_stream()
                reply = await self._finish(
                    response.status_code, response.raw_headers, response.body
                )
                response.raw_headers = reply.headers
            if transaction.committed:
                theirs.commit_on_close()
        finally:
            if transaction.is_open:
                with anyio.CancelScope(shield=True):
                    await self._call(transaction.undo)

    async def _begin(self, transaction: RequestTransaction) -> None:
        try:
            answer = await self._call(transaction.begin)
        except Busy:
            self._waiting = transaction
            self._turn_back(None)
        if answer:
            self._turn_back(await cors.readable(self._arrival, answer))
        self._transaction = transaction
        guarded.set(transaction.work)

    async def _finish(self, status: int, headers: Headers, body: bytes | memoryview) -> Outcome:
        assert self._transaction
        reply = await self._call(partial(self._transaction.finish, status, headers, bytes(body)))
        if (reply.status, reply.body) != (status, body):
            self._answer = await cors.readable(self._arrival, reply)
            raise _NotCommitted
        return reply

    async def _pass_through(
        self, guard: RouteGuard, outer: RequestTransaction, connection: object
    ) -> None:
        if refusal := await guard.pass_through(self._arrival, outer, connection):
            self._turn_back(refusal)
        self._arrival.resume()

    def _turn_back(self, answer: Outcome | None) -> NoReturn:
        self._answer = answer
        raise _TurnedBack(409)

    async def _call(self, step: Callable[[], Coroutine[Any, Any, R]]) -> R:
        """Run a step of the transaction. A blocking connection needs a thread for it."""
        if not self._blocks:
            return await step()

        def run() -> R:
            with self._one_thread:  # A cancelled step may still be running.
                return run_blocking(step())

        # Not from the shared pool, whose threads may all be waiting for our connection or lock.
        return await anyio.to_thread.run_sync(run, limiter=anyio.CapacityLimiter(1))

    async def _receive(self) -> Message:
        return await (self._recorders[-1] if self._recorders else self._arrival).receive()

    async def _send(self, message: Message) -> None:
        if self._answer or self._waiting:
            return
        if not (self._transaction and self._transaction.is_open):
            if self._transaction and message["type"] == "http.response.start":
                self._transaction.check_reply(message["status"])
            await (self._recorders[-1].send if self._recorders else self._send_on)(message)
        elif message["type"] == "http.response.start":
            self._held_start = message
        elif message["type"] != "http.response.body" or message.get("more_body"):
            raise cannot_stream()
        else:
            assert self._held_start
            status, headers = self._held_start["status"], list(self._held_start.get("headers", ()))
            await send_reply(
                self._send_on, await self._finish(status, headers, message.get("body", b""))
            )

    async def _send_on(self, message: Message) -> None:
        if self._client:
            await self._client(message)
