"""Passes each request to the upstream, and its reply back, as they come."""

import asyncio
import logging
from collections.abc import AsyncIterator

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from onceward._apps.proxy.connection import Connection
from onceward._apps.proxy.upstream import Upstream
from onceward._base.errors import OncewardError, OutcomeUnknown, UploadStalled
from onceward._core.keys.attempt import Attempt
from onceward._core.keys.outcome import Headers, Outcome
from onceward._http.asgi_io import read_chunk, send_reply
from onceward._http.body import CHUNK_BYTES
from onceward._http.cors import Grants
from onceward._http.recording import CLAIMED, HOP_BY_HOP, end_to_end
from onceward._http.replies import ErrorFormat, error_reply
from onceward._http.scopes import PROXY_NAME

log = logging.getLogger(__name__)

_REFRAMED = HOP_BY_HOP | {b"content-length"}
#: We answer `Expect` ourselves.
_NOT_FORWARDED = _REFRAMED | {b"expect"}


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
        recording = scope.get(CLAIMED)
        attempt: Attempt | None = recording and recording.attempt
        relay = _Relay(receive, send, holds_start=attempt is not None)
        status = None
        try:
            return await self._forward(scope, receive, relay)
        except ClientDisconnect:
            return None
        except (UploadStalled, UpstreamUnreachable) as error:
            if attempt:
                attempt.release()
            refusal: OncewardError = error
        except OSError as error:
            log.warning("The upstream gave no whole reply: %r", error)
            if attempt:
                attempt.abandon(f"The service gave no whole reply: {error!r}")
            status = 504 if isinstance(error, TimeoutError) else 502
            refusal = (OutcomeUnknown if attempt else UpstreamFailed)(
                "The service got the request but gave no whole reply, so it may have taken effect."
            )
        if not relay.started:  # Otherwise the server cuts the client off, as we were.
            reply = error_reply(refusal, status, self._error_format)
            reply.headers += self._grants.to(dict(scope["headers"]).get(b"origin"))
            await send_reply(send, reply)
        return None

    async def _forward(self, scope: Scope, receive: Receive, relay: "_Relay") -> None:
        upstream, query = self._upstream, scope["query_string"]
        target = upstream.prefix + scope["raw_path"] + (query and b"?" + query)
        chunk, more = await read_chunk(receive)
        try:
            connection = await upstream.connect()
        except OSError as error:
            log.warning("The upstream cannot be reached: %r", error)
            raise UpstreamUnreachable(
                "The service cannot be reached, so nothing ran. Retry shortly."
            ) from None
        try:
            body = _upload(chunk, receive) if more else chunk
            await connection.send(scope["method"], target, self._headers(scope), body)
            self._grants.learn(connection.headers)
            if connection.complete:  # As most are. It need not wait for our store or our client.
                status, headers, whole = (
                    connection.status,
                    connection.headers,
                    await connection.read(),
                )
            else:
                return await relay.stream(connection)
        except BaseException:
            connection.close()
            raise
        finally:
            upstream.give_back(connection)
        return await send_reply(relay.send, Outcome(status, _passed_on(headers), whole))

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
        self.send = send
        self._receive = receive
        #: Under a key the client hears nothing before the first chunk, so an error can still go.
        self._holds_start = holds_start

    async def stream(self, connection: Connection) -> None:
        if not self._holds_start:
            await self._begin(connection)
        # A long reply may never end, so there we must notice that the client has left.
        length = dict(connection.headers).get(b"content-length", b"")
        if length.isdigit() and int(length) <= CHUNK_BYTES:
            return await self._copy(connection)
        copying = asyncio.create_task(self._copy(connection))
        hangup = asyncio.create_task(_hangup(self._receive))
        try:
            await asyncio.wait([copying, hangup], return_when=asyncio.FIRST_COMPLETED)
        finally:
            copying.cancel()
            hangup.cancel()
            await asyncio.wait([copying])
        if copying.cancelled():
            return connection.close()
        return copying.result()

    async def _copy(self, connection: Connection) -> None:
        more = True
        while more:
            chunk = await connection.read()
            more = not connection.complete
            await self._begin(connection)
            await self.send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def _begin(self, connection: Connection) -> None:
        if not self.started:
            self.started = True
            status, headers = connection.status, _passed_on(connection.headers)
            await self.send({"type": "http.response.start", "status": status, "headers": headers})


def _passed_on(headers: Headers) -> Headers:
    return end_to_end(headers, _REFRAMED if b"transfer-encoding" in dict(headers) else HOP_BY_HOP)


async def _hangup(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _upload(first: bytes, receive: Receive) -> AsyncIterator[bytes]:
    yield first
    more = True
    while more:
        chunk, more = await read_chunk(receive)
        yield chunk
