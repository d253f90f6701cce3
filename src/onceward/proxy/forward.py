"""Passes each request to the upstream, and its reply back, as they come."""

import asyncio
import logging
from collections.abc import AsyncIterator

import httpcore
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from onceward.errors import OncewardError, OutcomeUnknown, UploadStalled
from onceward.http.asgi_io import read_chunk, send_reply
from onceward.http.body import CHUNK_BYTES
from onceward.http.cors import Grants
from onceward.http.recording import HOP_BY_HOP, end_to_end
from onceward.http.replies import ErrorFormat, error_reply
from onceward.http.scopes import PROXY_NAME
from onceward.keys.attempt import Attempt, guarded
from onceward.keys.outcome import Headers
from onceward.proxy.upstream import Upstream

log = logging.getLogger(__name__)

_REFRAMED = HOP_BY_HOP | {b"content-length"}
#: We answer `Expect` ourselves.
_NOT_FORWARDED = _REFRAMED | {b"expect"}
_NOT_CONNECTED = (httpcore.ConnectError, httpcore.ConnectTimeout)
_BROKEN = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError, OSError)


class UpstreamUnreachable(OncewardError):
    code = "upstream_unreachable"
    status = 502
    retryable = True


class UpstreamFailed(OncewardError):
    code = "upstream_failed"
    status = 502


class Forwarder:
    """An ASGI application."""

    is_onceward_proxy = True

    def __init__(
        self, upstream: Upstream, *, keep_host: bool, error_format: ErrorFormat = "json"
    ) -> None:
        self._error_format = error_format
        self._grants = Grants()
        self._upstream = upstream
        self._keep_host = keep_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = guarded.get(None)
        attempt = work if isinstance(work, Attempt) else None
        relay = _Relay(receive, send, holds_start=attempt is not None)
        query = scope["query_string"]
        target = scope["raw_path"] + b"?" + query if query else scope["raw_path"]
        try:
            chunk, more = await read_chunk(receive)
            body = _upload(chunk, receive) if more else chunk
            headers = self._headers(scope)
            async with self._upstream.request(scope["method"], target, headers, body) as response:
                self._grants.learn(response.headers)
                await relay.run(response)
            return
        except ClientDisconnect:
            return
        except UploadStalled as error:
            reply = error_reply(error, None, self._error_format)
        except _NOT_CONNECTED as error:
            log.warning("The upstream cannot be reached: %r", error)
            if attempt:
                attempt.release()
            reply = error_reply(
                UpstreamUnreachable(
                    "The service cannot be reached, so nothing ran. Retry shortly."
                ),
                None,
                self._error_format,
            )
        except _BROKEN as error:
            log.warning("The upstream gave no whole reply: %r", error)
            if attempt:
                attempt.abandon(f"The service gave no whole reply: {type(error).__name__}.")
            status = 504 if isinstance(error, httpcore.TimeoutException) else 502
            reply = error_reply(_no_reply(attempt), status, self._error_format)
        if not relay.started:  # Otherwise the server cuts the client off, as we were.
            reply.headers += self._grants.to(dict(scope["headers"]).get(b"origin"))
            await send_reply(send, reply)

    def _headers(self, scope: Scope) -> Headers:
        sent = dict(scope["headers"])
        host = (self._keep_host and sent.get(b"host")) or self._upstream.host
        headers = [(b"host", host)]
        route = []
        for name, value in end_to_end(scope["headers"], _NOT_FORWARDED):
            if name == b"x-forwarded-for":
                route.append(value)
            elif name != b"host":
                headers.append((name, value))
        if b"transfer-encoding" in sent:
            headers.append((b"transfer-encoding", b"chunked"))
        elif b"content-length" in sent:
            headers.append((b"content-length", sent[b"content-length"]))
        headers.append((b"via", b"%b %b" % (scope["http_version"].encode(), PROXY_NAME)))
        if client := scope.get("client"):
            headers.append((b"x-forwarded-for", b", ".join([*route, client[0].encode()])))
        return headers


class _Relay:
    """Sends one reply on to the client, for as long as the client is there."""

    def __init__(self, receive: Receive, send: Send, *, holds_start: bool) -> None:
        self.started = False
        self._receive = receive
        self._send = send
        #: Under a key the client hears nothing before the first chunk, so an error can still go.
        self._holds_start = holds_start

    async def run(self, response: httpcore.Response) -> None:
        chunked = any(name.lower() == b"transfer-encoding" for name, _ in response.headers)
        headers = end_to_end(response.headers, _REFRAMED if chunked else HOP_BY_HOP)
        self._start = {"type": "http.response.start", "status": response.status, "headers": headers}
        if not self._holds_start:
            await self._begin()
        # A long reply may never end, so there we must notice that the client has left.
        length = dict(headers).get(b"content-length", b"")
        if length.isdigit() and int(length) <= CHUNK_BYTES:
            return await self._copy(response)
        copying = asyncio.create_task(self._copy(response))
        hangup = asyncio.create_task(_hangup(self._receive))
        try:
            await asyncio.wait([copying, hangup], return_when=asyncio.FIRST_COMPLETED)
        finally:
            copying.cancel()
            hangup.cancel()
            await asyncio.wait([copying])
        return None if copying.cancelled() else copying.result()

    async def _copy(self, response: httpcore.Response) -> None:
        async for chunk in response.aiter_stream():
            await self._begin()
            await self._send(_body(chunk, more=True))
        await self._begin()
        await self._send(_body(b"", more=False))

    async def _begin(self) -> None:
        if not self.started:
            self.started = True
            await self._send(self._start)


def _body(chunk: bytes, *, more: bool) -> Message:
    return {"type": "http.response.body", "body": chunk, "more_body": more}


async def _hangup(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _upload(first: bytes, receive: Receive) -> AsyncIterator[bytes]:
    yield first
    more = True
    while more:
        chunk, more = await read_chunk(receive)
        yield chunk


def _no_reply(attempt: Attempt | None) -> OncewardError:
    kind = OutcomeUnknown if attempt else UpstreamFailed
    return kind("The service got the request but gave no whole reply, so it may have taken effect.")
