"""Gives a request its idempotency key, and ends its retries while the server still knows that."""

import time
import uuid
from collections.abc import Callable, MutableMapping
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlsplit

import tenacity

from onceward._base.errors import ConfigurationError
from onceward._base.fingerprint import digest
from onceward._base.times import DAY_MS, Duration, duration_ms
from onceward._integrations.clients.retrying import Backoff, Reply, should_retry

#: The request of httpx or of requests. Each has a method, a url and headers.
Request = TypeVar("Request", bound=Any)

_HEADER = "Idempotency-Key"
_KEYED_METHODS = frozenset({"POST", "PATCH"})
#: Events are recognised by their own ids, which outlast any key.
_EVENT_PATHS = ("/v1/ingest", "/v1/batch")
_EVENT_LIFE_MS = 34 * DAY_MS
#: The last retry must still find the key when it arrives.
_USABLE_LIFE = 0.95
#: SDKs made by Stainless, Metronome's among them, number their own retries in this header.
_SDK_RETRY_HEADER = "x-stainless-retry-count"
_SDK_CALLS_KEPT = 8
_FORGOTTEN = (
    "The server may have forgotten this request's idempotency key, so it was not sent again. "
    "Check whether it took effect."
)


class _Call(NamedTuple):
    request: bytes
    key: str
    started_at: float


#: An SDK builds each retry afresh, but in the thread or task that made the first try. Several
#: calls are kept, since a hook or a token refresh may send others in between.
_sdk_calls: ContextVar[tuple[_Call, ...]] = ContextVar("onceward_sdk_calls", default=())


class KeyedRetries(Generic[Request]):
    def __init__(
        self,
        errors: tuple[type[Exception], ...],
        timeout: Callable[..., Exception],
        *,
        key: Callable[[Request], str | None] | None,
        retry_for: Duration,
        first_delay: Duration,
        max_delay: Duration,
        key_life: Duration,
    ) -> None:
        """The library's `errors` are retried, and its `timeout` is raised past a key's life."""
        self._errors = errors
        self._timeout = timeout
        self._key = key
        self._retry_for_ms = duration_ms("retry_for", retry_for, at_least_ms=0)
        self._key_life_ms = duration_ms("key_life", key_life)
        self._backoff = Backoff(
            duration_ms("first_delay", first_delay) / 1000,
            duration_ms("max_delay", max_delay) / 1000,
        )

    def plan(self, request: Request, body: bytes) -> dict[str, Any]:
        """Give the request its key, and give tenacity the rules for it."""
        is_event = urlsplit(str(request.url)).path.endswith(_EVENT_PATHS)
        life_ms = _EVENT_LIFE_MS if is_event else self._key_life_ms
        # The wall clock, since the monotonic one stands still while a machine is suspended.
        started_at = time.time()
        if request.method in _KEYED_METHODS:
            started_at = self._give_key(request, body, started_at)
        expires_at = started_at + life_ms * _USABLE_LIFE / 1000

        def check_life(state: tenacity.RetryCallState) -> None:
            if time.time() > expires_at:
                raise self._timeout(_FORGOTTEN, request=request)

        give_up_at = min(expires_at, started_at + self._retry_for_ms / 1000)
        return self._backoff.rules(self._errors, give_up_at) | {"before": check_life}

    def _give_key(self, request: Request, body: bytes, now: float) -> float:
        """Gives the time at which the key was first sent."""
        headers: MutableMapping[str, str] = request.headers
        key = headers.get(_HEADER) or (self._key and self._key(request)) or str(uuid.uuid4())
        call = _Call(b"", key, now)
        if (tries_before := headers.get(_SDK_RETRY_HEADER)) is not None:
            call = call._replace(request=_identity(request, body))
            calls: tuple[_Call, ...] = _sdk_calls.get()
            if tries_before == "0":
                _sdk_calls.set((call, *calls)[:_SDK_CALLS_KEPT])
            elif first := next((c for c in calls if c.request == call.request), None):
                call = first
            elif _HEADER not in headers:
                raise ConfigurationError(
                    "The SDK is retrying a request that differs from its first try, and a new key "
                    "could repeat the effect. Give the SDK max_retries=0: this transport retries."
                )
        headers.setdefault(_HEADER, call.key)
        return call.started_at


def must_buffer(request: Any, reply: Reply) -> bool:
    """A keyed reply is read at once, so that one cut off midway is retried with its key too."""
    endless = reply.headers.get("content-type", "").startswith("text/event-stream")
    return (_HEADER in request.headers and not endless) or should_retry(reply)


def _identity(request: Any, body: bytes) -> bytes:
    """The same for each try at a request, though a multipart body gets a new boundary."""
    boundary = request.headers.get("content-type", "").partition("boundary=")[2].encode()
    return digest(request.method, str(request.url), body.replace(boundary, b""))
