"""Bounds on what a client can make the server keep, and for how long.

uvicorn has none of these. So a `Connection` stands between the socket and uvicorn's protocol, sees
each request before uvicorn does, and learns from ASGI what the application has done with it.
"""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from email.utils import formatdate
from http import HTTPStatus

import httptools
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onceward._apps.runtime.buffers import MAX_CONNECTIONS, Buffers
from onceward._base.errors import OncewardError, Overloaded, TooLarge, UploadStalled
from onceward._http import body as bodies
from onceward._http.replies import error_reply

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 200
MAX_PIPELINED = 64
#: Where a request's connection is, in its scope's state.
STATE_KEY = "onceward.connection"

_AT_LIMIT = Overloaded("The server is at its limit, and did not begin this request. Retry shortly.")
_HEAD_TOO_LARGE = TooLarge(
    f"The URL and headers are over {MAX_HEAD_BYTES:,} bytes or {MAX_HEADERS} headers. Send less."
)


class _Request:
    """A request whose head has come, and whose reply has not ended."""

    __slots__ = ("head_bytes", "is_answered", "unread_bytes")

    def __init__(self, head_bytes: int) -> None:
        self.head_bytes = head_bytes
        self.unread_bytes = 0
        self.is_answered = False


class Connection(asyncio.Protocol):
    def __init__(
        self, buffers: Buffers, server: Callable[["Connection"], asyncio.Protocol]
    ) -> None:
        self._buffers = buffers
        #: Both are None once nothing more is read. Until then, they refer back to us.
        self._server: asyncio.Protocol | None = server(self)
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._open: deque[_Request] = deque()
        self._uploading: _Request | None = None
        self._requests = 0
        #: Bytes since the last that were a body's or ended a request: a head, or trailers.
        self._pending_bytes = 0
        self._head_bytes = self._headers = 0
        self._head_is_too_large = False
        self._held_bytes = 0
        self._last_seen: tuple[int, int] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        assert self._server
        self._transport = transport
        # asyncio leaves this out on the socket that several workers share.
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server.connection_made(transport)
        self._timer = asyncio.get_running_loop().call_later(0, self._check_progress)
        self._buffers.connections += 1
        if self._buffers.connections > MAX_CONNECTIONS:
            self._refuse(Overloaded("The server has too many connections. Retry shortly."))

    def connection_lost(self, exc: Exception | None) -> None:
        self._buffers.connections -= 1
        self._buffers.forget_reply(self._transport)
        self._detach(exc)

    def data_received(self, data: bytes) -> None:
        if not (self._parser and self._server):
            return None
        uploading = self._uploading
        # Only the request being sent can be refused. An earlier one may have run, and its client
        # must not take a refusal for its reply.
        may_answer = not self._open or (self._open[0] is uploading and not uploading.is_answered)
        # A body that the application takes as it comes adds nothing to the buffers.
        if not self._buffers.admits(len(data)) and (uploading is None or uploading.unread_bytes):
            return self._refuse(_AT_LIMIT, may_answer)
        self._pending_bytes += len(data)
        self._parse(self._parser, data)
        if self._head_is_too_large or self._pending_bytes > MAX_HEAD_BYTES:
            return self._refuse(_HEAD_TOO_LARGE, may_answer)
        if len(self._open) > MAX_PIPELINED:
            return self._refuse(_AT_LIMIT, may_answer)
        self._count_held()
        return self._server.data_received(data)

    def pause_writing(self) -> None:
        self._buffers.hold_reply(self._transport)
        if self._server:
            self._server.pause_writing()

    def resume_writing(self) -> None:
        self._buffers.forget_reply(self._transport)
        if self._server:
            self._server.resume_writing()

    def _parse(self, parser: httptools.HttpRequestParser, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                return parser.feed_data(rest)
            except httptools.HttpParserUpgrade as upgrade:  # It is ignored, and HTTP/1.1 goes on.
                rest = rest[upgrade.args[0] :]
            except httptools.HttpParserError:  # The server will find it too, and answer 400.
                self._parser, self._pending_bytes = None, 0
                break
        return None

    # The parser calls these five.

    def on_url(self, part: bytes) -> None:
        self._head_bytes += len(part)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers += 1
        self._head_bytes += len(name) + len(value)
        if self._headers > MAX_HEADERS:
            self._head_is_too_large = True

    def on_headers_complete(self) -> None:
        self._head_is_too_large |= self._head_bytes > MAX_HEAD_BYTES
        self._uploading = _Request(self._head_bytes)
        self._open.append(self._uploading)
        self._pending_bytes = 0
        self._requests += 1

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        if self._open and self._open[-1] is self._uploading:  # Otherwise the server drops it.
            self._open[-1].unread_bytes += len(body)

    def on_message_complete(self) -> None:
        self._uploading = None
        self._pending_bytes = self._head_bytes = self._headers = 0

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the application on the oldest open request, and note how far it gets."""
        if not self._open:  # Its client has left, or was refused, before it began.
            return
        request = self._open[0]

        async def receive_counted() -> Message:
            message = await receive()
            request.unread_bytes = 0
            self._count_held()
            return message

        async def send_noted(message: Message) -> None:
            request.is_answered = True
            ends = message["type"] == "http.response.body" and not message.get("more_body")
            if ends and request.unread_bytes:  # The server would keep it until the next request.
                await receive_counted()
            await send(message)
            if ends:
                self._end(request)

        try:
            await app(scope, receive_counted, send_noted)
        finally:
            self._end(request)

    def _end(self, request: _Request) -> None:
        if self._open and self._open[0] is request:
            self._open.popleft()
            request.unread_bytes = 0
            self._count_held()

    def _count_held(self) -> None:
        held = self._pending_bytes
        for request in self._open:
            held += request.head_bytes + request.unread_bytes
        self._buffers.unread_bytes += held - self._held_bytes
        self._held_bytes = held

    def _check_progress(self) -> None:
        """End a connection that has waited a whole period for its client, with nothing to show."""
        unsent = self._transport.get_write_buffer_size()
        seen = (self._requests, unsent) if unsent or not self._open else None
        stuck, self._last_seen = seen and seen == self._last_seen, seen
        self._later(self._check_progress)
        if stuck and self._pending_bytes and not unsent:
            self._refuse(UploadStalled("The request's headers took too long. Send it again."))
        elif stuck:
            self._transport.abort()

    def _refuse(self, error: OncewardError, may_answer: bool = True) -> None:
        """Answer in the application's place, and read no more requests."""
        self._detach(ConnectionAbortedError())
        if not may_answer or self._transport.is_closing():
            return self._transport.abort()
        reply = error_reply(error, 431 if error is _HEAD_TOO_LARGE else None)
        lines = [
            f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}".encode(),
            f"date: {formatdate(usegmt=True)}".encode(),
            *(b"%s: %s" % header for header in reply.headers),
        ]
        self._transport.write(b"\r\n".join([*lines, b"connection: close", b"", reply.body or b""]))
        # Closing both ways while the client still sends could cost it the reply.
        with suppress(OSError):
            self._transport.write_eof()
        self._transport.resume_reading()
        return self._later(self._transport.abort)

    def _detach(self, cause: Exception | None) -> None:
        """To the server, and so to the application, the client has gone."""
        server, self._server, self._parser = self._server, None, None
        self._timer.cancel()
        self._open.clear()
        self._pending_bytes = 0
        self._count_held()
        if server:
            server.connection_lost(cause)

    def _later(self, action: Callable[[], None]) -> None:
        self._timer = asyncio.get_running_loop().call_later(bodies.STALL_SECONDS, action)


def watched(app: ASGIApp) -> ASGIApp:
    """Let each request's connection see what the application does with it."""

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await scope["state"].pop(STATE_KEY).serve(app, scope, receive, send)
        else:
            await app(scope, receive, send)

    return application
