"""A request from a WSGI server, and the way of its reply back there."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from onceward._base.waiting import run_blocking
from onceward._core.keys.attempt import Attempt, Guarded, guarded
from onceward._core.keys.outcome import Headers, Outcome
from onceward._http.arrival import Arrival
from onceward._http.body import Body
from onceward._http.cleanup import wsgi_may_clean_up
from onceward._http.environ import (
    TextHeaders,
    as_bytes,
    as_preflight,
    as_text,
    check_whole,
    copy_upload,
    reading_upload,
)
from onceward._http.head import Head
from onceward._http.options import Callback
from onceward._http.recording import CLAIMED, Recording, Working, claimed_in
from onceward._http.streams import Stream


class Request:
    """What `caller`, `key`, `fingerprint` and `on_crash` get."""

    def __init__(self, head: Head, environ: WSGIEnvironment, body: Body) -> None:
        self.method = head.method
        self.path = head.path
        self.headers: Mapping[str, str] = _Headers(head)
        self.environ = environ
        self._body = body

    @property
    def body(self) -> bytes:
        """The request's whole body."""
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


class WsgiArrival(Arrival):
    def __init__(self, app: WSGIApplication, head: Head, environ: WSGIEnvironment) -> None:
        super().__init__(head)
        self.app = app
        self.environ = environ

    def claimed(self, key: str | None) -> Attempt | None:
        # An adapter from ASGI makes a new environ, but carries the context over.
        outer = guarded.get(None)
        if isinstance(outer, Attempt) and not outer.ended and outer.key == key:
            return outer
        return claimed_in(key, self.environ)

    async def read(self, body: Body) -> None:
        environ = self.environ
        length: int | None = self.head.declared_length()
        # Without this promise from the server, reading to the end would hang.
        if not length and environ.get("wsgi.input_terminated"):
            length = None
        with reading_upload(environ):
            copy_upload(environ["wsgi.input"].read, length, body)
        check_whole(body, length)
        if body.size:
            environ["CONTENT_LENGTH"] = str(body.size)

    def rewind(self) -> None:
        assert self.body
        self.environ["wsgi.input"] = self.body.open()

    async def call(self, callback: Callback) -> object:
        assert self.body
        return callback(Request(self.head, self.environ, self.body))

    async def reconcile(self, on_crash: Callback) -> object:
        verdict = await self.call(on_crash)
        return _outcome_of(verdict, self.environ) if callable(verdict) else verdict

    async def preflight(self, headers: Headers) -> Headers:
        return _outcome_of(self.app, as_preflight(self.environ, headers)).headers


class WsgiRecorder:
    """Stands between the application and its first client."""

    _recording: Recording | None = None
    _chunks: Iterable[bytes] = ()
    _held_start: tuple[str, TextHeaders] | None = None
    _server_write: Callable[[bytes], object] | None = None

    def __init__(self, arrival: WsgiArrival, start_response: StartResponse) -> None:
        self._arrival = arrival
        self._server_start = start_response
        #: What the application gave to `write` as the end of its reply.
        self._held_end: list[bytes] = []

    def run(self, admitted: Recording | Guarded) -> Stream:
        app, environ = self._arrival.app, self._arrival.environ
        if not isinstance(admitted, Recording):
            with Working(admitted):
                self._chunks = app(environ, self._server_start)
            return Stream(admitted, self._chunks, self.close)
        self._recording = environ[CLAIMED] = admitted
        with Working(admitted):
            self._chunks = app(environ, self._start)
        chunks, may_clean_up = chain(self._chunks, self._held_end), wsgi_may_clean_up(self._chunks)
        stream = Stream(admitted, chunks, self.close, may_clean_up=may_clean_up)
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
            self._arrival.close()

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
        if self._held_end or self._recording.is_last(chunk):
            return self._held_end.append(chunk)
        shielded = self._recording.wanted
        self._recording.add(chunk)
        self._release_start()
        assert self._server_write
        try:
            self._server_write(chunk)
        except OSError:
            if not shielded:
                raise
        return None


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
