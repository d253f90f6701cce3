"""uvicorn's HTTP connection, with bounds on what a client can make it keep, and for how long."""

import asyncio
import time
from itertools import chain
from typing import Any

from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from onceward.asgi import send_reply
from onceward.errors import OncewardError, Overloaded, TooLarge, UploadStalled
from onceward.http import body as bodies
from onceward.http.replies import error_reply

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 200
MAX_PIPELINED = 64
MAX_CONNECTIONS = 10_000
#: Over all connections: what has arrived and is not yet read, and replies that are not yet sent.
MAX_UNREAD_BYTES = 16 * 1024 * 1024
MAX_UNSENT_BYTES = 48 * 1024 * 1024
#: This little is let in even when the buffers are full, so that health checks get through.
_SLIGHT_BYTES = 2048
#: Counting visits every connection, so it waits for this many bytes or, while full, seconds.
_RECOUNT_BYTES = 2 * 1024 * 1024
_RECOUNT_SECONDS = 0.05
_AT_LIMIT = Overloaded("The server is at its limit, and did not begin this request. Retry shortly.")


async def _shed(scope: Scope, receive: Receive, send: Send) -> None:
    await send_reply(send, error_reply(_AT_LIMIT))


class Buffers:
    """What the connections of one worker hold between them."""

    def __init__(self, connections: set[Any]) -> None:
        self._connections = connections
        self._until_recount = _RECOUNT_BYTES
        self._full_until = 0.0
        #: The size of each reply that is waiting for its reader, oldest first.
        self.unsent: dict[Connection, int] = {}

    def admit(self, size: int) -> bool:
        self._until_recount -= size
        if self._until_recount < 0:
            if time.monotonic() < self._full_until:
                return False
            if sum(each.unread_bytes() for each in self._connections) > MAX_UNREAD_BYTES:
                self._full_until = time.monotonic() + _RECOUNT_SECONDS
                return False
            self._until_recount = _RECOUNT_BYTES
        return True

    def hold_reply(self, connection: "Connection", size: int) -> None:
        while self.unsent and sum(self.unsent.values()) + size > MAX_UNSENT_BYTES:
            slowest = next(iter(self.unsent))
            del self.unsent[slowest]
            slowest.transport.abort()
        self.unsent[connection] = size


class Connection(HttpToolsProtocol):
    #: Bytes since the last that were a body's or ended a request: a head, or trailers.
    _head_bytes = 0
    _crowded = False
    _last_seen: object = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        shared = vars(self.server_state)  # The one object that a worker's connections share.
        self._buffers: Buffers = shared.setdefault("buffers", Buffers(self.connections))
        self._watch = self.loop.call_later(0, self._check_progress)
        if len(self.connections) > MAX_CONNECTIONS:
            self._refuse(Overloaded("The server has too many connections. Retry shortly."))

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        self._buffers.unsent.pop(self, None)
        super().connection_lost(exc)
        if self.cycle:
            self.cycle.body = bytearray()

    def data_received(self, data: bytes | memoryview) -> None:
        if self.parser is None:
            return
        size = len(data)
        self._crowded = size > _SLIGHT_BYTES and not self._buffers.admit(size)
        if self._crowded and self.cycle and self.cycle.more_body and self.cycle.body:
            self._refuse(_AT_LIMIT)  # What came of this body before has not been taken yet.
            return
        self._head_bytes += size
        HttpToolsProtocol.data_received(self, data)
        if self._head_bytes and self.parser:
            if self._head_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
                self._refuse_head()
            elif self._crowded:
                self._refuse(_AT_LIMIT)

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:  # The client must send the rest again.
            self.cycle.keep_alive = False
            self.parser = None  # type: ignore[assignment]
        if self.parser is None:
            return
        size = self._head_bytes  # This counts any body that came with the head.
        if size > MAX_HEAD_BYTES or self._crowded:
            size = self._head_size()
        if size > MAX_HEAD_BYTES or len(self.headers) > MAX_HEADERS:
            self._refuse_head()
        elif self._crowded and size > _SLIGHT_BYTES:
            self._refuse(_AT_LIMIT)
        else:
            # Shedding keeps the connection, since an overloaded loop is slow to accept another.
            self.app = _shed if self._crowded else self.config.loaded_app
            self._head_bytes = 0
            HttpToolsProtocol.on_headers_complete(self)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self.parser and self.app is not _shed:
            HttpToolsProtocol.on_body(self, body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if self.parser:
            HttpToolsProtocol.on_message_complete(self)

    def on_response_complete(self) -> None:
        if self.cycle.response_complete and self.cycle.body:
            self.cycle.body = bytearray()  # It was answered unread.
        HttpToolsProtocol.on_response_complete(self)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._buffers.hold_reply(self, self.transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        super().resume_writing()
        self._buffers.unsent.pop(self, None)

    def unread_bytes(self) -> int:
        if not self.cycle or self.cycle.response_complete or self.app is _shed:
            return self._head_bytes
        return self._head_bytes + self._head_size() + len(self.cycle.body)

    def _head_size(self) -> int:
        return len(self.url) + sum(map(len, chain.from_iterable(self.headers)))

    def _check_progress(self) -> None:
        """End a connection that has waited a whole period for its client, with nothing to show."""
        unsent = self.transport.get_write_buffer_size()
        waits_for_client = unsent or not self.cycle or self.cycle.response_complete
        seen = (self.cycle, unsent) if waits_for_client else None
        stuck, self._last_seen = seen and seen == self._last_seen, seen
        self._watch = self.loop.call_later(bodies.STALL_SECONDS, self._check_progress)
        if stuck and self._head_bytes and not unsent:
            self._refuse(UploadStalled("The request's headers took too long. Send it again."))
        elif stuck and (unsent or not self.timeout_keep_alive_task):
            self.transport.abort()

    def _refuse_head(self) -> None:
        limits = f"{MAX_HEAD_BYTES:,} bytes or {MAX_HEADERS} headers"
        self._refuse(TooLarge(f"The URL and headers are over {limits}. Send less."), 431)

    def _refuse(self, error: OncewardError, status: int | None = None) -> None:
        """Answer in the application's place, and read no more requests."""
        cycle = self.cycle
        self.parser = None  # type: ignore[assignment]
        # An earlier request may have run, and its client must not take this for its reply.
        if cycle and not cycle.response_complete:
            earlier = self.pipeline or cycle.scope is not self.scope
            if earlier or cycle.response_started or not cycle.more_body:
                self.transport.abort()
                return
            cycle.disconnected = True
            cycle.body = bytearray()
            cycle.message_event.set()
        if not self.transport.is_closing():
            reply = error_reply(error, status)
            lines = [b"%s: %s\r\n" % header for header in reply.headers]
            head = [STATUS_LINE[reply.status], *lines, b"connection: close\r\n\r\n"]
            self.transport.write(b"".join([*head, reply.body or b""]))
        self.url, self._head_bytes = b"", 0
        self.headers = []
        self.scope = None  # type: ignore[assignment]
        self.flow.resume_reading()
        self._watch.cancel()
        # Closing while the client still sends could cost it the reply.
        self._watch = self.loop.call_later(bodies.STALL_SECONDS, self.transport.abort)
