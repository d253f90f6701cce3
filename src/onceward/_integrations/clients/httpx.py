"""httpx transports that give each POST an idempotency key, and retry it with that same key."""

from collections.abc import Callable
from typing import Generic, TypeVar

import httpx
import tenacity

from onceward._base.times import Duration
from onceward._integrations.clients.keyed import KeyedRetries, must_buffer

T = TypeVar("T", httpx.BaseTransport, httpx.AsyncBaseTransport)

_RETRY_ERRORS = (
    httpx.TimeoutException,
    httpx.NetworkError,
    httpx.RemoteProtocolError,
    httpx.ProxyError,
)


class _Retrying(Generic[T]):
    _default: Callable[[], T]

    def __init__(
        self,
        transport: T | None = None,
        *,
        key: Callable[[httpx.Request], str | None] | None = None,
        retry_for: Duration = 60,
        first_delay: Duration = 0.5,
        max_delay: Duration = 30,
        key_life: Duration = 24 * 3600,
    ) -> None:
        """`key` may give a request's key, which is otherwise random.

        Retries go on for `retry_for`, but never past `key_life`, how long the server keeps a key.
        """
        self._transport: T = transport or type(self)._default()
        self._retries: KeyedRetries[httpx.Request] = KeyedRetries(
            _RETRY_ERRORS,
            httpx.TimeoutException,
            key=key,
            retry_for=retry_for,
            first_delay=first_delay,
            max_delay=max_delay,
            key_life=key_life,
        )


class IdempotentTransport(_Retrying[httpx.BaseTransport], httpx.BaseTransport):
    """Use as `httpx.Client(transport=IdempotentTransport())`."""

    _default = httpx.HTTPTransport

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        plan = self._retries.plan(request, request.read())
        return tenacity.Retrying(**plan)(self._send, request)

    def _send(self, request: httpx.Request) -> httpx.Response:
        response = self._transport.handle_request(request)
        if response.is_closed or not must_buffer(request, response):
            return response
        assert isinstance(response.stream, httpx.SyncByteStream)
        try:
            return _buffered(response, b"".join(response.stream))
        finally:
            response.close()

    def close(self) -> None:
        self._transport.close()


class AsyncIdempotentTransport(_Retrying[httpx.AsyncBaseTransport], httpx.AsyncBaseTransport):
    """Use as `httpx.AsyncClient(transport=AsyncIdempotentTransport())`."""

    _default = httpx.AsyncHTTPTransport

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        plan = self._retries.plan(request, await request.aread())
        return await tenacity.AsyncRetrying(**plan)(self._send, request)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        response = await self._transport.handle_async_request(request)
        if response.is_closed or not must_buffer(request, response):
            return response
        assert isinstance(response.stream, httpx.AsyncByteStream)
        try:
            return _buffered(response, b"".join([chunk async for chunk in response.stream]))
        finally:
            await response.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()


def _buffered(response: httpx.Response, raw: bytes) -> httpx.Response:
    return httpx.Response(
        response.status_code,
        headers=response.headers,
        stream=httpx.ByteStream(raw),
        extensions=response.extensions,
    )
