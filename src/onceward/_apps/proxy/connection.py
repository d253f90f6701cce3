"""One HTTP/1.1 connection to the service, with httptools to parse its replies.

General clients do not fit a proxy. aiohttp's changes header bytes that are not UTF-8 and resends a
PUT or DELETE by itself, and httpcore costs more than all the rest of a request.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import cast

import httptools

from onceward._core.keys.outcome import Headers
from onceward._http.body import CHUNK_BYTES

_MAX_HEAD_BYTES = 100 * 1024


class BrokenReply(OSError):
    """The service closed the connection early, or sent something that is not HTTP."""


class Connection(asyncio.Protocol):
    """Serves one request at a time: `send`, then `read` until the reply is `complete`."""

    def __init__(self, timeout_seconds: float) -> None:
        self.status = 0
        #: Named in lower case.
        self.headers: Headers = []
        self.complete = False
        #: Whether another request may follow, once this reply is complete.
        self.reusable = False
        self._timeout_seconds = timeout_seconds
        self._loop = asyncio.get_running_loop()
        self._parser: httptools.HttpResponseParser | None = None
        self._wants_body = True
        self._chunks: list[bytes] = []
        self._unread_bytes = 0
        self._writable = True
        self._error: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None

    async def send(
        self, method: str, target: bytes, headers: Headers, body: bytes | AsyncIterator[bytes]
    ) -> None:
        """Returns once the reply has its status and headers."""
        self.status, self.headers, self.complete, self.reusable = 0, [], False, False
        self._wants_body = method != "HEAD"
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)
        lines = [b"%b %b HTTP/1.1" % (method.encode(), target), *map(b": ".join, headers), b"\r\n"]
        head = b"\r\n".join(lines)
        chunked = (b"transfer-encoding", b"chunked") in headers
        if isinstance(body, bytes):
            self._transport.write(head + (_chunk(body) + b"0\r\n\r\n" if chunked else body))
        else:
            self._transport.write(head)
            await self._upload(body, chunked)
        while not self.status:
            await self._wait()

    async def read(self) -> bytes:
        """What has come of the body. It is empty only if the reply is complete."""
        while not (self._chunks or self.complete):
            await self._wait()
        chunk = b"".join(self._chunks)
        if self._unread_bytes > CHUNK_BYTES and not self._error:
            self._transport.resume_reading()
        self._chunks, self._unread_bytes = [], 0
        return chunk

    def close(self) -> None:
        self.reusable = False
        self._transport.abort()

    async def _upload(self, body: AsyncIterator[bytes], chunked: bool) -> None:
        async for data in body:
            while not (self._writable or self._error or self.complete):
                await self._wait()
            if self._error or self.complete:  # It may have refused the upload, and said why.
                self.reusable = False
                return
            self._transport.write(_chunk(data) if chunked else data)
        if chunked and not self._error:
            self._transport.write(b"0\r\n\r\n")

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        timer = self._loop.call_later(self._timeout_seconds, self._fail, TimeoutError())
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, error: OSError) -> None:
        self._error = self._error or error
        self.close()
        self._wake()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._parser is None or self.complete:
            return self._fail(BrokenReply("It sent something that was not asked for."))
        self._unread_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            return self._fail(BrokenReply(f"Its reply is not valid HTTP/1.1: {error}."))
        if not self.status and self._unread_bytes > _MAX_HEAD_BYTES:
            return self._fail(BrokenReply("Its reply has too many bytes of headers."))
        if not self._chunks and self.status:
            self._unread_bytes = 0
        elif self._unread_bytes > CHUNK_BYTES:
            self._transport.pause_reading()
        return self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        framing = dict(self.headers).keys() & {b"content-length", b"transfer-encoding"}
        if self.status and not (framing or error or self._error):
            self.complete = True
        self._parser = None
        self._fail(BrokenReply("It closed the connection."))

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._wake()

    # What the parser calls.

    def on_message_begin(self) -> None:
        if self.complete:
            raise BrokenReply

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Or it is a trailer.
            self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) < 200:
            self.headers = []
            return
        self.status = status
        if not self._wants_body:
            self.on_message_complete()

    def on_body(self, chunk: bytes) -> None:
        if self.complete:
            raise BrokenReply
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        assert self._parser
        if self.status:
            self.complete = True
            self.reusable = self._parser.should_keep_alive()


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""
