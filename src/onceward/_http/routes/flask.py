"""`Idempotency-Key` for single Flask views."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial, wraps
from typing import Any, TypeVar, Unpack, cast

import flask
from werkzeug.exceptions import ClientDisconnected
from werkzeug.local import LocalProxy
from werkzeug.wsgi import ClosingIterator

from onceward._base.errors import ConfigurationError
from onceward._base.waiting import run_blocking
from onceward._core.instance import Onceward
from onceward._core.keys.attempt import RERUN, Attempt
from onceward._core.keys.outcome import Outcome
from onceward._http import body as bodies
from onceward._http.arrival import Arrival
from onceward._http.body import Body
from onceward._http.environ import (
    amend_headers,
    as_bytes,
    as_text,
    check_whole,
    copy_upload,
    head_of,
    reading_upload,
)
from onceward._http.options import Callback, HttpOptions
from onceward._http.recording import CLAIMED, Recording, Working, claimed_in
from onceward._http.routes.guard import IN_TRANSACTION, RouteGuard, check_own_options
from onceward._http.routes.parsed_body import rebuild_form
from onceward._http.routes.transaction import cannot_stream
from onceward._http.streams import Stream

View = TypeVar("View", bound=Callable[..., Any])

#: Names, in the request's environ, the recordings that wait for Flask's clean-up.
_UNFINISHED = "onceward.unfinished"
_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")


def idempotent(
    once: Onceward, *, transaction: object = None, **options: Unpack[HttpOptions]
) -> Callable[[View], View]:
    """Run a view once per key. Put it below the decorators that authenticate the request.

    `transaction` is your scoped SQLAlchemy session, such as `db.session`, or a function that gives
    the request's session or connection. The key, the view's rows and its reply then commit
    together. The other options are the middleware's, whose functions get Flask's `request`.
    """
    transactional = transaction is not None
    if transactional and not _gives_connections(transaction):
        raise ConfigurationError(
            "transaction takes a scoped session, such as db.session, or a function that gives "
            "the session or connection of the current request."
        )
    check_own_options(options, transactional=transactional)
    guard = RouteGuard(once, transactional=transactional, **options)
    flask.request_finished.connect(_finish_after_clean_up)

    def decorate(view: View) -> View:
        @wraps(view)
        def guarded_view(*arguments: Any, **named: Any) -> Any:
            call = partial(flask.current_app.ensure_sync(view), *arguments, **named)
            if not guard.covers(flask.request.method):
                return call()
            arrival = _FlaskArrival()
            if outer := arrival.request.environ.get(IN_TRANSACTION):
                connection = _connection_from(transaction)
                refusal = run_blocking(guard.pass_through(arrival, outer, connection))
                return _response_of(refusal) if refusal else call()
            if not transactional:
                return _under_lease(guard, arrival, call)
            with closing(arrival):
                return _in_transaction(guard, arrival, _connection_from(transaction), call)

        return cast(View, guarded_view)

    return decorate


def _gives_connections(transaction: object) -> bool:
    if issubclass(type(transaction), LocalProxy):
        return True
    # A `sessionmaker` would give us another session than the view's.
    return callable(transaction) and type(transaction).__name__ != "sessionmaker"


def _connection_from(transaction: Any) -> object:
    if isinstance(transaction, LocalProxy):
        return transaction._get_current_object()  # Werkzeug documents it, despite its name.
    return None if transaction is None else transaction()


class _FlaskArrival(Arrival):
    #: Whether the request's stream was still whole, so that we have drawn it and owe it a copy.
    _took_stream = False

    def __init__(self) -> None:
        self.request = request = cast(Any, flask.request)._get_current_object()
        super().__init__(head_of(request.environ, request.method, request.root_path + request.path))

    def claimed(self, key: str | None) -> Attempt | None:
        return claimed_in(key, self.request.environ)

    async def read(self, body: Body) -> None:
        request, length = self.request, self.head.declared_length()
        with reading_upload(request.environ):
            try:
                copy_upload(request.stream.read, None, body)
            except ClientDisconnected as error:  # Werkzeug's word for any failed read.
                raise error.__context__ or bodies.cut_short() from None
        self._took_stream = body.size > 0
        if self._took_stream:
            return check_whole(body, length)
        if cached := request.get_data():
            return body.add(cached)
        if request.form or request.files:
            files = request.files.items(multi=True)
            uploads = [(name, f.filename, f.content_type, f.stream) for name, f in files]
            return rebuild_form(body, self.head, request.form.items(multi=True), uploads)
        if length and request.mimetype not in _FORMS:
            raise ConfigurationError(
                "The request's body was consumed before its guard. Read it with get_data()."
            )
        return None

    def rewind(self) -> None:
        if self.body and self._took_stream:
            self.request.stream = self.body.open()

    async def call(self, callback: Callback) -> object:
        return flask.current_app.ensure_sync(callback)(self.request)

    async def reconcile(self, on_crash: Callback) -> object:
        verdict: Any = await self.call(on_crash)
        if verdict is None or verdict is RERUN:
            return verdict
        response = flask.make_response(verdict)
        return Outcome(response.status_code, as_bytes(list(response.headers)), response.get_data())


def _in_transaction(
    guard: RouteGuard, arrival: _FlaskArrival, connection: object, call: Callable[[], Any]
) -> flask.Response:
    transaction = run_blocking(guard.begin(arrival, connection))
    if isinstance(transaction, Outcome):
        return _response_of(transaction)
    arrival.request.environ[IN_TRANSACTION] = transaction

    @flask.after_this_request
    def check_reply(response: Any) -> Any:
        transaction.check_reply(response.status_code)
        return response

    try:
        with Working(transaction.work):
            response = flask.make_response(call())
        if response.is_streamed:
            raise cannot_stream()
        sent, body = as_bytes(list(response.headers)), response.get_data()
        reply = run_blocking(transaction.finish(response.status_code, sent, body))
    finally:
        del arrival.request.environ[IN_TRANSACTION]
        run_blocking(transaction.undo())
    if (reply.status, reply.body) != (response.status_code, body):
        return _response_of(reply)
    amend_headers(response.headers, sent, reply.headers)
    return response


def _under_lease(guard: RouteGuard, arrival: _FlaskArrival, call: Callable[[], Any]) -> Any:
    environ = arrival.request.environ
    recording = None
    try:
        admitted = run_blocking(guard.policy.admit(arrival))
        if isinstance(admitted, Outcome):
            arrival.close()
            return _response_of(admitted)
        if isinstance(admitted, Recording):
            recording = environ[CLAIMED] = admitted
        with Working(admitted):
            response = _respond(call, recording)
        if recording:
            sent = as_bytes(list(response.headers))
            amend_headers(response.headers, sent, recording.start(response.status_code, sent))
    except BaseException as error:
        arrival.close()
        if recording:
            run_blocking(recording.fail(error))
        raise
    if response.is_streamed:
        close = getattr(response.response, "close", None)
        response.response = Stream(admitted, response.iter_encoded(), close)
        response.call_on_close(arrival.close)
    elif recording:
        stream = Stream(recording, [response.get_data()], arrival.close)
        environ.setdefault(_UNFINISHED, []).append((response.status_code, stream))
    else:
        arrival.close()
    return response


def _respond(call: Callable[[], Any], recording: Recording | None) -> flask.Response:
    try:
        return flask.make_response(call())
    except Exception as error:
        if recording is None:
            raise
        recording.note(error)
        # What an error handler answers must be recorded. With no handler, this raises again.
        return flask.make_response(flask.current_app.handle_user_exception(error))


def _finish_after_clean_up(app: flask.Flask, response: flask.Response, **signal: object) -> None:
    """`after_request` and teardown functions may commit. The server draws the body after both."""
    for status, stream in flask.request.environ.pop(_UNFINISHED, ()):
        if response.status_code >= 500 > status:
            run_blocking(stream.recording.fail())
        vars(response)["get_app_iter"] = partial(
            _recorded_first, stream, response, response.get_app_iter
        )


def _recorded_first(
    stream: Stream, response: object, get_app_iter: Callable[[Any], Any], environ: object
) -> Iterable[bytes]:
    # If teardown raises, Flask drops what we return. With no cycle, that ends the attempt at once.
    vars(response).pop("get_app_iter", None)
    chunks = get_app_iter(environ)

    def draw() -> Iterator[bytes]:
        next(stream, None)
        yield from chunks

    return ClosingIterator(draw(), [stream.close, getattr(chunks, "close", lambda: None)])


def _response_of(reply: Outcome) -> flask.Response:
    response = flask.current_app.response_class(reply.body, reply.status)
    response.headers.clear()
    response.headers.extend(as_text(reply.headers))
    return response
