"""httpx transports that give each POST an idempotency key, and retry it with that same key."""

import math
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Generic, NamedTuple, TypeVar

import httpx
import tenacity

from onceward.errors import ConfigurationError
from onceward.fingerprint import digest
from onceward.times import DAY_MS, Duration, duration_ms

__all__ = ["AsyncIdempotentTransport", "IdempotentTransport"]

T = TypeVar("T", httpx.BaseTransport, httpx.AsyncBaseTransport)

_HEADER = "Idempotency-Key"
_KEYED_METHODS = frozenset({"POST", "PATCH"})
_RETRY_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_RETRY_ERRORS = (
    httpx.TimeoutException,
    httpx.NetworkError,
    httpx.RemoteProtocolError,
    httpx.ProxyError,
)
#: Events are recognised by their own ids, which outlast any key.
_EVENT_PATHS = ("/v1/ingest", "/v1/batch")
_EVENT_LIFE_MS = 34 * DAY_MS
#: The last retry must still find the key when it arrives.
_USABLE_LIFE = 0.95
#: SDKs made by Stainless, Metronome's among them, number their own retries in this header.
_SDK_RETRY_HEADER = "x-stainless-retry-count"
_SDK_CALLS_KEPT = 8


class _Call(NamedTuple):
    request: bytes
    key: str
    started_at: float


#: An SDK builds each retry afresh, but in the thread or task that made the first try. Several
#: calls are kept, since a hook or a token refresh may send others in between.
_sdk_calls: ContextVar[tuple[_Call, ...]] = ContextVar("onceward_sdk_calls", default=())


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
        self._key = key
        self._retry_for_ms = duration_ms("retry_for", retry_for, at_least_ms=0)
        self._key_life_ms = duration_ms("key_life", key_life)
        self._backoff = tenacity.wait_random_exponential(
            multiplier=duration_ms("first_delay", first_delay) / 1000,
            max=duration_ms("max_delay", max_delay) / 1000,
        )

    def _plan(self, request: httpx.Request) -> dict[str, Any]:
        """Give the request its key, and give tenacity the rules for it."""
        life_ms = _EVENT_LIFE_MS if request.url.path.endswith(_EVENT_PATHS) else self._key_life_ms
        # The wall clock, since the monotonic one stands still while a machine is suspended.
        now = time.time()
        started_at = self._give_key(request, now) if request.method in _KEYED_METHODS else now
        expires_at = started_at + life_ms * _USABLE_LIFE / 1000
        give_up_at = min(expires_at, started_at + self._retry_for_ms / 1000)

        def check_life(state: tenacity.RetryCallState) -> None:
            if time.time() > expires_at:
                raise httpx.TimeoutException(
                    "The server may have forgotten this request's idempotency key, so it was not "
                    "sent again. Check whether it took effect.",
                    request=request,
                )

        return {
            "retry": tenacity.retry_if_exception_type(_RETRY_ERRORS)
            | tenacity.retry_if_result(_should_retry),
            "wait": self._delay,
            "stop": lambda state: time.time() + state.upcoming_sleep >= give_up_at,
            "before": check_life,
            "retry_error_callback": lambda state: state.outcome.result(),
        }

    def _give_key(self, request: httpx.Request, now: float) -> float:
        """Gives the time at which the key was first sent."""
        call = _Call(b"", request.headers.get(_HEADER) or self._new_key(request), now)
        if (tries_before := request.headers.get(_SDK_RETRY_HEADER)) is not None:
            call = call._replace(request=_identity(request))
            calls: tuple[_Call, ...] = _sdk_calls.get()
            if tries_before == "0":
                _sdk_calls.set((call, *calls)[:_SDK_CALLS_KEPT])
            elif first := next((c for c in calls if c.request == call.request), None):
                call = first
            elif _HEADER not in request.headers:
                raise ConfigurationError(
                    "The SDK is retrying a request that differs from its first try, and a new key "
                    "could repeat the effect. Give the SDK max_retries=0: this transport retries."
                )
        request.headers.setdefault(_HEADER, call.key)
        return call.started_at

    def _new_key(self, request: httpx.Request) -> str:
        return (self._key and self._key(request)) or str(uuid.uuid4())

    def _delay(self, state: tenacity.RetryCallState) -> float:
        assert state.outcome
        asked = 0 if state.outcome.failed else _retry_after(state.outcome.result())
        # Jitter comes on top, or all who were told the same time would return together.
        return asked + self._backoff(state)


class IdempotentTransport(_Retrying[httpx.BaseTransport], httpx.BaseTransport):
    """Use as `httpx.Client(transport=IdempotentTransport())`."""

    _default = httpx.HTTPTransport

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        return tenacity.Retrying(**self._plan(request))(self._send, request)

    def _send(self, request: httpx.Request) -> httpx.Response:
        response = self._transport.handle_request(request)
        if not _must_buffer(request, response):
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
        await request.aread()
        return await tenacity.AsyncRetrying(**self._plan(request))(self._send, request)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        response = await self._transport.handle_async_request(request)
        if not _must_buffer(request, response):
            return response
        assert isinstance(response.stream, httpx.AsyncByteStream)
        try:
            return _buffered(response, b"".join([chunk async for chunk in response.stream]))
        finally:
            await response.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()


def _should_retry(response: httpx.Response) -> bool:
    advice = response.headers.get("x-should-retry")
    if response.status_code < 400 or advice == "false":
        return False
    if advice == "true":
        return True
    if response.headers.get("idempotent-replayed") == "true":
        return False
    busy = response.status_code == 409 and "retry-after" in response.headers
    return busy or response.status_code in _RETRY_STATUSES


def _must_buffer(request: httpx.Request, response: httpx.Response) -> bool:
    """A keyed reply is read here, so that one cut off midway is retried with its key too."""
    if response.is_closed:
        return False
    endless = response.headers.get("content-type", "").startswith("text/event-stream")
    return (request.method in _KEYED_METHODS and not endless) or _should_retry(response)


def _buffered(response: httpx.Response, raw: bytes) -> httpx.Response:
    return httpx.Response(
        response.status_code,
        headers=response.headers,
        stream=httpx.ByteStream(raw),
        extensions=response.extensions,
    )


def _retry_after(response: httpx.Response) -> float:
    text = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, seconds) if math.isfinite(seconds := float(text)) else 0
    with suppress(ValueError, OverflowError):
        if moment := parsedate_tz(text):
            return max(0.0, mktime_tz(moment) - time.time())
    return 0


def _identity(request: httpx.Request) -> bytes:
    """The same for each try at a request, though a multipart body gets a new boundary."""
    boundary = request.headers.get("content-type", "").partition("boundary=")[2].encode()
    content = request.content.replace(boundary, b"") if boundary else request.content
    return digest(request.method, str(request.url), content)
