"""Posts batches of events to a URL. They carry their ids, so any try is safe to repeat."""

import time
from collections.abc import Callable
from contextlib import suppress

import httpx
import msgspec
import tenacity

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._integrations.clients.retrying import Backoff

_TIMEOUT = httpx.Timeout(60, connect=10)
BACKOFF = Backoff(0.5, 60)


class Remote:
    def __init__(self, url: httpx.URL, token: str | None, on_retry: Callable[[str], None]) -> None:
        if token and not (token.isascii() and token.isprintable() and " " not in token):
            raise ConfigurationError("The token holds a space, a line break or other than ASCII.")
        self._url = url
        #: Without credentials or a query, which may hold one.
        self.location = str(url.copy_with(userinfo=b"", query=None, fragment=None))
        headers = {"content-type": "application/json"}
        if token:
            headers["authorization"] = f"Bearer {token}"
        self._client = httpx.Client(headers=headers, timeout=_TIMEOUT)
        self._on_retry = on_retry

    def post(self, body: bytes, patience_seconds: float) -> httpx.Response:
        """The first reply that does not ask for another try, or else the last."""
        rules = BACKOFF.rules((httpx.RequestError,), time.time() + patience_seconds)
        retrying = tenacity.Retrying(**rules, before_sleep=self._report)
        try:
            return retrying(self.post_once, body)
        except httpx.RequestError as error:
            raise StoreUnavailable(self.unreachable(error)) from None

    def post_once(self, body: bytes) -> httpx.Response:
        return self._client.post(self._url, content=body)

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

    def unreachable(self, error: BaseException) -> str:
        return f"Cannot reach {self.location}: {str(error).rstrip('.') or 'timed out'}."

    def _report(self, state: tenacity.RetryCallState) -> None:
        assert state.outcome
        assert state.next_action
        error = state.outcome.exception()
        cause = self.unreachable(error) if error else self.describe(state.outcome.result())
        self._on_retry(f"{cause} Trying again in {state.next_action.sleep:.1f} s.")


def parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise ConfigurationError("The address must be a URL that begins with http:// or https://.")
