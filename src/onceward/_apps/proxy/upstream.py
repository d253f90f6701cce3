"""Connections to the service behind the proxy."""

import asyncio
import time
from collections import deque

import httpx

from onceward._apps.proxy.connection import Connection
from onceward._base.errors import ConfigurationError

#: A request sent just as the upstream closes an idle connection has an unknown outcome.
#: So we give one up sooner than servers do: gunicorn, the quickest, waits 2 s.
_IDLE_SECONDS = 1.0
_CONNECT_SECONDS = 5.0


class Upstream:
    """Keeps idle connections on a stack, so that the least used of them expire."""

    def __init__(self, address: str, timeout_seconds: float) -> None:
        url = _parse(address)
        self.host = url.netloc
        self.prefix = url.raw_path.rstrip(b"/")
        self._address = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        self._tls = httpx.create_ssl_context() if url.scheme == "https" else None
        self._timeout_seconds = timeout_seconds
        #: Each with the time at which it expires.
        self._idle: deque[tuple[float, Connection]] = deque()
        self._expiring: asyncio.Task[None] | None = None

    async def connect(self) -> Connection:
        """A connection for one request. With an `OSError`, nothing has been sent."""
        self._close_expired(time.monotonic())
        while self._idle:
            if (connection := self._idle.pop()[1]).reusable:
                return connection
        async with asyncio.timeout(min(_CONNECT_SECONDS, self._timeout_seconds)):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(self._timeout_seconds), *self._address, ssl=self._tls
            )
        return connection

    def give_back(self, connection: Connection) -> None:
        # Servers often drop a connection just after a 5xx, without saying that they will.
        if connection.reusable and connection.status < 500:
            self._idle.append((time.monotonic() + _IDLE_SECONDS, connection))
            if self._expiring is None or self._expiring.done():
                self._expiring = asyncio.create_task(self._expire())
        else:
            connection.close()

    async def _expire(self) -> None:
        """Frees the upstream of idle connections though no request comes, and as the loop ends."""
        try:
            while self._idle:
                await asyncio.sleep(_IDLE_SECONDS)
                self._close_expired(time.monotonic())
        finally:
            self._close_expired(float("inf"))

    def _close_expired(self, now: float) -> None:
        while self._idle and self._idle[0][0] < now:
            self._idle.popleft()[1].close()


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
