"""An adapter for `requests` that gives each POST an idempotency key, and retries it with that."""

from collections.abc import Callable
from typing import Any

import requests
import tenacity
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3 import HTTPResponse

from onceward._base.times import Duration
from onceward._integrations.clients.keyed import KeyedRetries, must_buffer

_RETRY_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)


class IdempotentAdapter(BaseAdapter):
    """Use as `session.mount("https://api.example.com/", IdempotentAdapter())`."""

    def __init__(
        self,
        adapter: BaseAdapter | None = None,
        *,
        key: Callable[[requests.PreparedRequest], str | None] | None = None,
        retry_for: Duration = 60,
        first_delay: Duration = 0.5,
        max_delay: Duration = 30,
        key_life: Duration = 24 * 3600,
    ) -> None:
        """`adapter` sends the requests. `key` may give a request's key, which is otherwise random.

        Retries go on for `retry_for`, but never past `key_life`, how long the server keeps a key.
        """
        super().__init__()
        self._adapter = adapter or HTTPAdapter()
        self._retries = KeyedRetries(
            _RETRY_ERRORS,
            requests.Timeout,
            key=key,
            retry_for=retry_for,
            first_delay=first_delay,
            max_delay=max_delay,
            key_life=key_life,
        )

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> Any:
        """Send the request until it gets a final answer. The session calls this."""
        body = _held_in_memory(request)
        retrying = tenacity.Retrying(**self._retries.plan(request, body))
        return retrying(self._send, request, *args, **options)

    def close(self) -> None:
        """Close the adapter beneath. The session calls this."""
        self._adapter.close()

    def _send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> Any:
        response = self._adapter.send(request, *args, **options)
        # Digest authentication sends its second request through this.
        response.connection = self  # type: ignore[assignment]
        if must_buffer(request, response):
            if isinstance(response.raw, HTTPResponse):
                response.raw.enforce_content_length = True  # urllib3 1 lets a cut reply pass.
            with response:
                _ = response.content
        return response


class _Held(bytes):
    def seek(self, position: int) -> None:
        """To follow a redirect, requests rewinds a body that it knew as a file."""


def _held_in_memory(request: requests.PreparedRequest) -> bytes:
    """A file or a generator could be sent only once, and a retry would have no body."""
    body: Any = request.body
    if body is None or isinstance(body, str | bytes | bytearray | memoryview):
        return _as_bytes(body or b"")
    parts = [body.read()] if hasattr(body, "read") else body
    request.body = content = _Held(b"".join(map(_as_bytes, parts)))
    request.headers.pop("Transfer-Encoding", None)
    request.headers["Content-Length"] = str(len(content))
    return content


def _as_bytes(part: str | bytes | bytearray | memoryview) -> bytes:
    return part.encode() if isinstance(part, str) else bytes(part)
