"""`Idempotency-Key` for single views of Django and Django REST framework."""

import json
import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial, wraps
from typing import Any, TypeVar, Unpack, overload

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.conf import settings
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.core.handlers.exception import response_for_exception
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.transaction import get_rollback, on_commit, set_rollback
from django.http import Http404, HttpRequest

from onceward._base.errors import ConfigurationError
from onceward._base.waiting import run_blocking
from onceward._core.keys.outcome import Outcome
from onceward._http import options as http_options
from onceward._http.adapters.django_arrival import (
    DjangoArrival,
    DjangoRecorder,
    call_back,
    response_of,
)
from onceward._http.adapters.django_settings import (
    is_store,
    options_from_settings,
    signed_in_user,
    take_turns,
)
from onceward._http.body import Body
from onceward._http.environ import amend_headers, as_bytes
from onceward._http.options import HttpOptions
from onceward._http.recording import CLAIMED, Recording, Working
from onceward._http.routes.guard import IN_TRANSACTION, RouteGuard, check_own_options
from onceward._http.routes.parsed_body import rebuild_form
from onceward._http.routes.transaction import cannot_stream

View = TypeVar("View", bound=Callable[..., Any])

#: Django answers these with a 4xx, and a retry should get the same.
_REFUSALS = (Http404, PermissionDenied, BadRequest, SuspiciousOperation)


@overload
def idempotent(view: View, /) -> View: ...
@overload
def idempotent(
    *, transaction: bool | str = False, **options: Unpack[HttpOptions]
) -> Callable[[View], View]: ...
def idempotent(
    view: Any = None, /, *, transaction: bool | str = False, **options: Unpack[HttpOptions]
) -> Any:
    """Run a view, or a method of one, once per key. The signed-in user is the caller.

    With `transaction=True`, or the alias of a database, the key, the view's rows and its reply
    commit together. The other options are the middleware's, and default to the `ONCEWARD` setting.
    """
    if not isinstance(transaction, bool | str):
        raise ConfigurationError("transaction takes True, or the alias of a database.")
    http_options.check_known(options)
    check_own_options(options, transactional=bool(transaction))
    alias = DEFAULT_DB_ALIAS if transaction is True else transaction or None
    decorate = partial(_decorate, alias, options)
    return decorate if view is None else decorate(view)


def _decorate(alias: str | None, options: HttpOptions, view: Any) -> Any:
    if isinstance(view, type) or (hasattr(view, "cls") and hasattr(view, "initkwargs")):
        raise ConfigurationError(
            "Put @idempotent on the view's method, such as post or create, or below @api_view. "
            "It then runs after the view's authentication."
        )
    if alias and settings.configured:
        take_turns(alias)
    guarded_view = _GuardedView(view, alias, options)

    @wraps(view)
    def blocking(*arguments: Any, **named: Any) -> Any:
        return guarded_view.answer(arguments, named)

    @wraps(view)
    async def awaitable(*arguments: Any, **named: Any) -> Any:
        return await guarded_view.answer_async(arguments, named)

    return awaitable if iscoroutinefunction(view) else blocking


class _GuardedView:
    def __init__(self, view: Any, alias: str | None, options: HttpOptions) -> None:
        self._view = view
        self._alias = alias
        self._options = options
        self._made: tuple[tuple[object, object], RouteGuard] | None = None
        self._making = threading.Lock()

    def answer(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        view = async_to_sync(self._view) if iscoroutinefunction(self._view) else self._view
        call = partial(view, *arguments, **named)
        guard, arrival = self._guard(), _ViewArrival(_request_among(arguments))
        if not guard.covers(arrival.head.method):
            return call()
        if outer := arrival.request.META.get(IN_TRANSACTION):
            connection = self._alias and connections[self._alias]
            refusal = run_blocking(guard.pass_through(arrival, outer, connection))
            return response_of(refusal) if refusal else call()
        if self._alias:
            with closing(arrival):
                return _in_transaction(guard, arrival, connections[self._alias], call)
        recorder = _ViewRecorder(arrival)
        if guard.policy.may_have_key(arrival):
            recorder.follow_transaction(guard)
        return recorder.answer(guard.policy, partial(_respond, arrival, call))

    async def answer_async(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        arrival = _ViewArrival(_request_among(arguments))
        if self._alias or IN_TRANSACTION in arrival.request.META:
            # A transaction belongs to a thread, to which the view's queries then come back.
            answer = sync_to_async(self.answer)(arguments, named)
            return await DjangoRecorder(arrival).see_through(answer)
        guard, call = self._guard(), partial(self._view, *arguments, **named)
        if not guard.covers(arrival.head.method):
            return await call()

        async def respond() -> Any:
            try:
                response = await call()
            except Exception as error:
                return await sync_to_async(_respond_to)(arrival, error)
            if hasattr(response, "render"):
                return await sync_to_async(arrival.rendered)(response)
            return response

        return await DjangoRecorder(arrival).answer_async(guard.policy, respond)

    def _guard(self) -> RouteGuard:
        """Made at the first request, and again when tests change the settings or the database."""
        database = self._alias and connections[self._alias].settings_dict["NAME"]
        source = getattr(settings, "ONCEWARD", None), database
        with self._making:  # Duplicates learn of each other through the one guard.
            if self._made is None or self._made[0] != source:
                options = options_from_settings(self._alias, **self._options)
                if options["caller"] is signed_in_user:
                    options["caller"] = _authenticated_user
                self._made = source, RouteGuard(transactional=bool(self._alias), **options)
            return self._made[1]


def _authenticated_user(request: Any) -> str | None:
    if isinstance(request, HttpRequest):
        return signed_in_user(request)
    user = request.user  # REST framework has authenticated it.
    is_named = user and user.is_authenticated and getattr(user, "pk", None) is not None
    return str(user.pk) if is_named else None


def _request_among(arguments: tuple[Any, ...]) -> Any:
    for argument in arguments[:2]:
        if isinstance(argument, HttpRequest) or hasattr(type(argument), "successful_authenticator"):
            return argument
    raise ConfigurationError("@idempotent belongs on a view, or on a method that takes a request.")


class _ViewArrival(DjangoArrival):
    def __init__(self, request: Any) -> None:
        is_plain = isinstance(request, HttpRequest)
        # REST framework wraps Django's request, and has no public name for that.
        super().__init__(request if is_plain else request._request)
        self._shown = request
        #: The REST framework view that is handling it.
        self.api_view = None if is_plain else request.parser_context["view"]

    async def call(self, callback: Any) -> object:
        return await call_back(callback, self._shown)

    async def reconcile(self, on_crash: Any) -> object:
        verdict = await self.call(on_crash)
        return await super().reconcile(lambda request: self.rendered(verdict))

    def rendered(self, response: Any) -> Any:
        if self.api_view and hasattr(response, "render"):
            response = self.api_view.finalize_response(self._shown, response)
        return response.render() if hasattr(response, "render") else response

    def _read_consumed(self, body: Body) -> None:
        request = self._shown
        fields = request.data if self.api_view else request.POST
        if not hasattr(fields, "lists") and not request.FILES:
            return body.add(json.dumps(fields, default=str).encode())
        uploads = [
            (name, file.name, file.content_type, file)
            for name, files in request.FILES.lists()
            for file in files
        ]
        texts = [(name, text) for name, texts in request.POST.lists() for text in texts]
        return rebuild_form(body, self.head, texts, uploads)


def _in_transaction(
    guard: RouteGuard, arrival: _ViewArrival, connection: object, call: Callable[[], Any]
) -> Any:
    transaction = run_blocking(guard.begin(arrival, connection))
    if isinstance(transaction, Outcome):
        return response_of(transaction)
    arrival.request.META[IN_TRANSACTION] = transaction
    try:
        with Working(transaction.work):
            response = arrival.rendered(call())
        if response is None or response.streaming:
            raise cannot_stream() if response else ValueError("The view returned no response.")
        sent = as_bytes(list(response.items()))
        reply = run_blocking(transaction.finish(response.status_code, sent, response.content))
    finally:
        del arrival.request.META[IN_TRANSACTION]
        run_blocking(transaction.undo())
    if (reply.status, reply.body) != (response.status_code, response.content):
        return response_of(reply)
    amend_headers(response.headers, sent, reply.headers)
    return response


def _respond(arrival: _ViewArrival, call: Callable[[], Any]) -> Any:
    try:
        return arrival.rendered(call())
    except Exception as error:
        return _respond_to(arrival, error)


def _respond_to(arrival: _ViewArrival, error: Exception) -> Any:
    """The response that the framework would give for this exception, which must be recorded."""
    if recording := arrival.request.META.get(CLAIMED):
        recording.note(error)
    if arrival.api_view:
        return arrival.rendered(arrival.api_view.handle_exception(error))
    if not isinstance(error, _REFUSALS):
        raise error
    for alias in _request_transactions():
        set_rollback(True, alias)
    return response_for_exception(arrival.request, error)


def _request_transactions() -> list[str]:
    """The databases on which `ATOMIC_REQUESTS` has begun one, with the outermost last."""
    return [
        connection.alias
        for connection in connections.all()
        if connection.settings_dict["ATOMIC_REQUESTS"] and connection.in_atomic_block
    ]


class _ViewRecorder(DjangoRecorder):
    """`ATOMIC_REQUESTS` commits after we return, and the reply is final only once it has."""

    _alias: str | None = None

    def follow_transaction(self, guard: RouteGuard) -> None:
        for self._alias in _request_transactions():
            if is_store(self._alias, guard.once) and not self.arrival.claimed(None):
                raise ConfigurationError(
                    "ATOMIC_REQUESTS holds the one write lock of the store's SQLite file, so no "
                    "key can be claimed beside it. Use @idempotent(transaction=True)."
                )

    async def _finish(self, recording: Recording, response: Any) -> None:
        if self._alias is None or get_rollback(self._alias):
            return await super()._finish(recording, response)
        on_commit(lambda: run_blocking(recording.finish()), self._alias)
        # No hook runs if the commit fails, or inside a test's own transaction. Only in the first
        # case is this response dropped. Django closes the request with whichever one is sent.
        _before_closing(response, recording.finish)
        return _before_closing(self.arrival.request, recording.fail)


def _before_closing(closable: Any, step: Callable[[], Any]) -> None:
    close = closable.close

    def close_after_step() -> None:
        try:
            run_blocking(step())
        finally:
            close()

    closable.close = close_after_step
