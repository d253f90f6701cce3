"""Connections to the service behind the proxy."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpcore
import httpx

from onceward.errors import ConfigurationError
from onceward.keys.outcome import Headers

#: A request sent just as the upstream closes an idle connection has an unknown outcome.
#: So we give one up sooner than servers do: gunicorn, the quickest, waits 2 s.
_IDLE_SECONDS = 1.0
_CONNECT_SECONDS = 5.0


class Upstream:
    """Keeps idle connections on a stack. httpx's pool scans all of its own for each request."""

    def __init__(self, address: str, timeout_seconds: float) -> None:
        url = _parse(address)
        self.host = url.netloc
        self._prefix = url.raw_path.rstrip(b"/")
        port = url.port or (443 if url.scheme == "https" else 80)
        self._origin = httpcore.Origin(url.raw_scheme, url.raw_host, port)
        self._tls = httpx.create_ssl_context() if url.scheme == "https" else None
        self._timeouts = {
            "connect": min(_CONNECT_SECONDS, timeout_seconds),
            "read": timeout_seconds,
            "write": timeout_seconds,
        }
        self._idle: deque[httpcore.AsyncHTTPConnection] = deque()

    @asynccontextmanager
    async def request(
        self, method: str, target: bytes, headers: Headers, body: bytes | AsyncIterator[bytes]
    ) -> AsyncIterator[httpcore.Response]:
        origin = self._origin
        url = httpcore.URL(
            scheme=origin.scheme, host=origin.host, port=origin.port, target=self._prefix + target
        )
        request = httpcore.Request(
            method, url, headers=headers, content=body, extensions={"timeout": self._timeouts}
        )
        connection = await self._connection()
        response = await connection.handle_async_request(request)
        try:
            yield response
        finally:
            await response.aclose()
            # Servers often drop a connection just after a 5xx, without saying that they will.
            if connection.is_available() and response.status < 500:
                self._idle.append(connection)
            else:
                await connection.aclose()

    async def _connection(self) -> httpcore.AsyncHTTPConnection:
        # `has_expired` also sees whether the upstream has closed its end.
        while len(self._idle) > 1 and self._idle[0].has_expired():
            await self._idle.popleft().aclose()
        while self._idle:
            connection = self._idle.pop()
            if not connection.has_expired():
                return connection
            await connection.aclose()
        return httpcore.AsyncHTTPConnection(self._origin, self._tls, _IDLE_SECONDS)


def _parse(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address)
        plain = not (url.userinfo or url.query or url.fragment)
        if url.scheme in ("http", "https") and url.host and plain and (url.port or 0) < 2**16:
            return url
    except httpx.InvalidURL:
        pass
    raise ConfigurationError(
        "--upstream takes a URL such as http://127.0.0.1:8000, with no password or query."
    )
