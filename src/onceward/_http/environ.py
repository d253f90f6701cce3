"""Requests as WSGI spells them, which is also how Django's `META` does."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from io import BytesIO
from typing import Any

from onceward._core.keys.outcome import Headers
from onceward._http import body as bodies
from onceward._http.body import Body
from onceward._http.head import Head

TextHeaders = list[tuple[str, str]]


def head_of(environ: Mapping[str, Any], method: str, path: str) -> Head:
    headers = [
        (name, str(environ[variable]).encode("latin-1", "backslashreplace"))
        for variable, name in _header_names(*environ).items()
    ]
    return Head(method, path, _raw(environ.get("QUERY_STRING", "")), headers)


@lru_cache(maxsize=128)
def _header_names(*variables: str) -> dict[str, bytes]:
    """By variable. A client sends the same ones with every request."""
    return {
        variable: _raw(variable.removeprefix("HTTP_").replace("_", "-").lower())
        for variable in variables
        if variable.startswith("HTTP_") or variable in ("CONTENT_TYPE", "CONTENT_LENGTH")
    }


def _raw(text: str) -> bytes:
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:  # Django decodes the query of an ASGI request as UTF-8.
        return text.encode()


def as_bytes(headers: TextHeaders) -> Headers:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def as_text(headers: Headers) -> TextHeaders:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def amend_headers(headers: Any, sent: Headers, amended: Headers) -> None:
    """Give a framework's response the headers that a recording has added."""
    if amended is not sent:
        for name, value in as_text([header for header in amended if header not in sent]):
            headers[name] = value


def environ_of(headers: Headers) -> dict[str, str]:
    return {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in as_text(headers)}


def as_preflight(environ: Mapping[str, Any], headers: Headers) -> dict[str, Any]:
    """An OPTIONS request to the same place, with no body and only these headers."""
    dropped = _header_names(*environ)
    kept = {name: value for name, value in environ.items() if name not in dropped}
    return kept | environ_of(headers) | {"REQUEST_METHOD": "OPTIONS", "wsgi.input": BytesIO()}


class reading_upload:
    """Bounds each read inside it, and names what went wrong."""

    def __init__(self, environ: Mapping[str, Any]) -> None:
        # WSGI has no timeouts of its own, but these servers show their socket.
        self._socket = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")

    def __enter__(self) -> None:
        if self._socket:
            self._timeout = self._socket.gettimeout()
            self._socket.settimeout(bodies.STALL_SECONDS)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._socket:
            self._socket.settimeout(self._timeout)
        if isinstance(error, OSError):
            cause: BaseException = error
            while cause.__cause__:  # Django wraps it.
                cause = cause.__cause__
            stalled = isinstance(cause, TimeoutError)
            raise (bodies.stalled() if stalled else bodies.cut_short()) from None


def copy_upload(read: Callable[[int], bytes], length: int | None, body: Body) -> None:
    """Copy up to `length` bytes, or with None all that there are."""
    while length is None or body.size < length:
        left = bodies.CHUNK_BYTES if length is None else length - body.size
        if not (chunk := read(min(left, bodies.CHUNK_BYTES))):
            break
        body.add(chunk)


def check_whole(body: Body, length: int | None) -> None:
    if body.size < (length or 0):
        raise bodies.cut_short()
