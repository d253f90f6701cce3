"""Posts batches of events to a URL. They carry their ids, so any try is safe to repeat."""

from collections.abc import Callable
from contextlib import suppress

import httpx
import msgspec
import tenacity

from onceward.errors import ConfigurationError, StoreUnavailable

_TIMEOUT = httpx.Timeout(60, connect=10)
_MAX_RETRY_AFTER_SECONDS = 300
_backoff = tenacity.wait_exponential(multiplier=0.25, max=60) + tenacity.wait_random(0, 0.25)


class _Busy(Exception):
    def __init__(self, cause: str, retry_after: str = "") -> None:
        super().__init__(cause)
        self.seconds = int(retry_after[:9]) if retry_after.isdecimal() else 0


class Remote:
    def __init__(
        self,
        url: httpx.URL,
        token: str | None,
        on_retry: Callable[[str], None],
        patience_seconds: float | None = None,
    ) -> None:
        """With no `patience_seconds`, it tries for ever."""
        if token and not (token.isascii() and token.isprintable() and " " not in token):
            raise ConfigurationError("The token holds a space, a line break or other than ASCII.")
        self._url = url
        #: Without credentials or a query, which may hold one.
        self.location = str(url.copy_with(userinfo=b"", query=None, fragment=None))
        headers = {"content-type": "application/json"}
        if token:
            headers["authorization"] = f"Bearer {token}"
        self._client = httpx.Client(headers=headers, timeout=_TIMEOUT)
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Busy),
            wait=_pause,
            stop=tenacity.stop_after_delay(patience_seconds)
            if patience_seconds
            else tenacity.stop_never,
            before_sleep=lambda state: on_retry(
                f"{_failure(state)} Trying again in {state.upcoming_sleep:.1f} s."
            ),
            reraise=True,
        )

    def post(self, body: bytes) -> httpx.Response:
        """The first reply that does not ask for another try."""
        try:
            return self._retrying(self._try, body)
        except _Busy as busy:
            raise StoreUnavailable(f"{busy} Run this again once it is back.") from None

    def describe(self, reply: httpx.Response) -> str:
        message = reply.text
        with suppress(ValueError, LookupError, TypeError):
            message = str(msgspec.json.decode(reply.content)["message"])
        # The round trip replaces what a reply in an odd charset could decode to.
        message = " ".join(message[:1000].split()).encode(errors="replace").decode()
        return (
            f"{self.location} answered {reply.status_code}: {message.rstrip('.') or 'no reason'}."
        )

    def close(self) -> None:
        self._client.close()

    def _try(self, body: bytes) -> httpx.Response:
        try:
            reply = self._client.post(self._url, content=body)
        except httpx.RequestError as error:
            raise _Busy(f"Cannot reach {self.location}: {str(error) or 'timed out'}.") from None
        if reply.is_server_error or reply.status_code in (408, 429):
            raise _Busy(self.describe(reply), reply.headers.get("retry-after", ""))
        return reply


def parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise ConfigurationError("The address must be a URL that begins with http:// or https://.")


def _failure(state: tenacity.RetryCallState) -> _Busy:
    assert state.outcome
    busy = state.outcome.exception()
    assert isinstance(busy, _Busy)
    return busy


def _pause(state: tenacity.RetryCallState) -> float:
    return max(_backoff(state), min(_failure(state).seconds, _MAX_RETRY_AFTER_SECONDS))
