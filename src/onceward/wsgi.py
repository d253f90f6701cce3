"""`Idempotency-Key` for any WSGI application."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from http.client import responses
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from onceward.http.arrival import Arrival, Callback
from onceward.http.body import Body
from onceward.http.environ import TextHeaders, as_bytes, as_text, head_of, read_upload
from onceward.http.head import Head
from onceward.http.policy import HttpOptions, HttpPolicy
from onceward.http.recording import Recording, Working
from onceward.http.streams import Stream
from onceward.instance import Onceward
from onceward.keys.attempt import Guarded
from onceward.keys.outcome import Outcome
from onceward.waiting import run_blocking

__all__ = ["IdempotencyMiddleware", "Request"]

log = logging.getLogger(__name__)


class IdempotencyMiddleware:
    """Runs each POST or PATCH once per key, and replays its reply to every retry.

    `caller` and an `on_crash` callback get a `Request`.
    """

    def __init__(
        self, app: WSGIApplication, *, once: Onceward, **options: Unpack[HttpOptions]
    ) -> None:
        self.app = app
        self._policy = HttpPolicy(once, **options)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method = environ["REQUEST_METHOD"].upper()
        mount, route = _path(environ, "SCRIPT_NAME"), _path(environ, "PATH_INFO")
        if not self._policy.guards(method, route, mount):
            return self.app(environ, start_response)
        exchange = _Exchange(head_of(environ, method, mount + route), environ, start_response)
        try:
            admitted = run_blocking(self._policy.admit(exchange))
            if not isinstance(admitted, Outcome):
                return exchange.run(self.app, admitted)
        except BaseException as error:
            if not (reply := exchange.fail(error)):
                exchange.close()
                raise
            log.exception("A request failed")
            admitted = reply
        exchange.close()
        status = f"{admitted.status} {responses.get(admitted.status, 'Unknown')}"
        start_response(status, as_text(admitted.headers))
        return [admitted.body or b""]


class Request:
    """What `caller` and `on_crash` get."""

    def __init__(self, head: Head, environ: WSGIEnvironment, body: Body) -> None:
        self.method = head.method
        self.path = head.path
        self.headers: Mapping[str, str] = _Headers(head)
        self.environ = environ
        self._body = body

    @property
    def body(self) -> bytes:
        return self._body.open().read()


class _Headers(Mapping[str, str]):
    def __init__(self, head: Head) -> None:
        self._values = head.last

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower().encode()].decode("latin-1")

    def __iter__(self) -> Iterator[str]:
        return (name.decode("latin-1") for name in self._values)

    def __len__(self) -> int:
        return len(self._values)


class _Exchange(Arrival):
    """Stands between the application and its first client."""

    _recording: Recording | None = None
    _chunks: Iterable[bytes] = ()
    _held_start: tuple[str, TextHeaders] | None = None
    _server_write: Callable[[bytes], object] | None = None

    def __init__(self, head: Head, environ: WSGIEnvironment, start_response: StartResponse) -> None:
        super().__init__(head)
        self._environ = environ
        self._server_start = start_response

    async def read(self, body: Body) -> None:
        environ = self._environ
        length: int | None = self.head.declared_length()
        # Without this promise from the server, reading to the end would hang.
        if not length and environ.get("wsgi.input_terminated"):
            length = None
        read_upload(environ, environ["wsgi.input"], length, body)
        if body.size:
            environ["CONTENT_LENGTH"] = str(body.size)

    def rewind(self) -> None:
        assert self.body
        self._environ["wsgi.input"] = self.body.open()

    async def identify(self, caller: Callback) -> object:
        assert self.body
        return caller(Request(self.head, self._environ, self.body))

    async def reconcile(self, on_crash: Callback) -> object:
        verdict = await self.identify(on_crash)
        return _outcome_of(verdict, self._environ) if callable(verdict) else verdict

    def run(self, app: WSGIApplication, admitted: Recording | Guarded) -> Stream:
        if isinstance(admitted, Recording):
            self._recording = admitted
        with Working(admitted):
            self._chunks = app(
                self._environ, self._start if self._recording else self._server_start
            )
        stream = Stream(admitted, self._chunks, self.close)
        if self._recording:
            # The server hears nothing before the first chunk, so a failure can still be answered.
            stream.draw_first()
            self._release_start()
        return stream

    def fail(self, error: BaseException) -> Outcome | None:
        """Record that the application raised. Gives the reply, if it is ours to send one."""
        reply = run_blocking(self._recording.fail(error)) if self._recording else None
        return None if self._server_write else reply

    def close(self) -> None:
        chunks, self._chunks = self._chunks, ()
        try:
            _close(chunks)
        finally:
            super().close()

    def _start(
        self, status: str, headers: TextHeaders, exc_info: Any = None, /
    ) -> Callable[[bytes], object]:
        assert self._recording
        if exc_info and self._server_write:
            raise exc_info[1]
        sent = as_bytes(headers)
        amended = self._recording.start(int(status[:3]), sent)
        self._held_start = status, headers if amended is sent else as_text(amended)
        return self._write

    def _release_start(self) -> None:
        if self._held_start and not self._server_write:
            self._server_write = self._server_start(*self._held_start)

    def _write(self, chunk: bytes) -> None:
        assert self._recording
        shielded = self._recording.wanted
        if self._recording.add(chunk):
            run_blocking(self._recording.finish())
        self._release_start()
        assert self._server_write
        try:
            self._server_write(chunk)
        except OSError:
            if not shielded:
                raise


def _outcome_of(response: WSGIApplication, environ: WSGIEnvironment) -> Outcome:
    """A framework's response is itself a WSGI application."""
    outcome = Outcome(0, [], b"")
    body = bytearray()

    def start(status: str, headers: TextHeaders, _: Any = None, /) -> Callable[[bytes], object]:
        outcome.status, outcome.headers = int(status[:3]), as_bytes(headers)
        return body.extend

    chunks = response(environ, start)
    try:
        body += b"".join(chunks)
    finally:
        _close(chunks)
    outcome.body = bytes(body)
    return outcome


def _close(chunks: Iterable[bytes]) -> None:
    if close := getattr(chunks, "close", None):
        close()


def _path(environ: WSGIEnvironment, variable: str) -> str:
    path: str = environ.get(variable, "")
    return path if path.isascii() else path.encode("latin-1").decode(errors="surrogateescape")
