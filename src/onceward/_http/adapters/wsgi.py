"""`Idempotency-Key` for any WSGI application."""

import logging
import sys
from collections.abc import Iterable
from http.client import responses
from typing import Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from onceward._base.waiting import run_blocking
from onceward._core.instance import Onceward
from onceward._core.keys.outcome import Outcome
from onceward._http import cors
from onceward._http.adapters.wsgi_arrival import WsgiArrival, WsgiRecorder
from onceward._http.environ import as_text, head_of
from onceward._http.options import HttpOptions
from onceward._http.policy import HttpPolicy
from onceward._http.recording import CLAIMED

log = logging.getLogger(__name__)


class IdempotencyMiddleware:
    """Runs each request once per key, and replays its reply to every retry.

    `caller`, `key`, `fingerprint` and `on_crash` get a `Request`.
    """

    def __init__(
        self, app: WSGIApplication, *, once: Onceward, **options: Unpack[HttpOptions]
    ) -> None:
        self.app = app
        self._policy = HttpPolicy(once, **options)
        if self._policy.replies.retry_types and (flask := sys.modules.get("flask")):
            flask.got_request_exception.connect(_note_flasks_exception)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method = environ["REQUEST_METHOD"].upper()
        mount, route = _path(environ, "SCRIPT_NAME"), _path(environ, "PATH_INFO")
        if not self._policy.guards(method, route, mount):
            return self.app(environ, start_response)
        arrival = WsgiArrival(self.app, head_of(environ, method, mount + route), environ)
        recorder = WsgiRecorder(arrival, start_response)
        try:
            admitted = run_blocking(self._policy.admit(arrival))
            if not isinstance(admitted, Outcome):
                return recorder.run(admitted)
        except BaseException as error:
            if not (reply := recorder.fail(error)):
                recorder.close()
                if callable(error):  # Flask's `abort`, in a callback, where no handler catches it.
                    refusal: Iterable[bytes] = error(environ, start_response)
                    return refusal
                raise
            log.exception("A request failed")
            admitted = run_blocking(cors.readable(arrival, reply))
        recorder.close()
        status = f"{admitted.status} {responses.get(admitted.status, 'Unknown')}"
        start_response(status, as_text(admitted.headers))
        return [admitted.body or b""]


def _note_flasks_exception(app: object, exception: Exception, **extra: object) -> None:
    """Flask turns an exception into a 500 before any middleware can see it."""
    if recording := sys.modules["flask"].request.environ.get(CLAIMED):
        recording.note(exception)


def _path(environ: WSGIEnvironment, variable: str) -> str:
    path: str = environ.get(variable, "")
    return path if path.isascii() else path.encode("latin-1").decode(errors="surrogateescape")
