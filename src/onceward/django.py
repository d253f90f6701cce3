"""`Idempotency-Key` for Django, under WSGI or ASGI."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import django
from asgiref.sync import async_to_sync, iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.db import connections
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.response import SimpleTemplateResponse
from django.utils.module_loading import import_string

from onceward.errors import ConfigurationError
from onceward.http.arrival import Arrival, Callback
from onceward.http.body import Body
from onceward.http.environ import as_bytes, as_text, head_of, read_upload
from onceward.http.policy import INLINE_BYTES, HttpPolicy, off_loop
from onceward.http.recording import Recording, Working
from onceward.http.streams import Pulled, Stream
from onceward.instance import Onceward
from onceward.keys.attempt import Guarded
from onceward.keys.outcome import Outcome
from onceward.operations.backup import store_file
from onceward.waiting import is_blocking, run_blocking

__all__ = ["IdempotencyMiddleware", "signed_in_user"]


def signed_in_user(request: HttpRequest) -> str | None:
    """The default caller. With None, a key belongs to the credentials that first used it."""
    user: Any = getattr(request, "user", None)
    if user is None or not user.is_authenticated or user.pk is None:
        return None
    # The view may go by a token, as REST framework does, which need not be the session's user's.
    if "HTTP_AUTHORIZATION" in request.META and "_auth_user_id" in getattr(request, "session", ()):
        return None
    return str(user.pk)


def _policy_from_settings() -> HttpPolicy:
    setting = getattr(settings, "ONCEWARD", {})
    if not isinstance(setting, dict):
        raise ConfigurationError('The ONCEWARD setting is a dict, such as {"url": "sqlite:///…"}.')
    options: dict[str, Any] = {name.lower(): value for name, value in setting.items()}
    options.setdefault("caller", signed_in_user)
    for name in ("once", "caller", "on_crash"):
        if isinstance(options.get(name), str) and "." in options[name]:
            options[name] = import_string(options[name])
    if "once" not in options:
        url = options.pop("url", None) or os.environ.get("ONCEWARD_URL")
        if not url:
            raise ConfigurationError(
                'Name the store in your settings: ONCEWARD = {"url": BASE_DIR / "onceward.db"}. '
                "Or set the environment variable ONCEWARD_URL."
            )
        options["once"] = Onceward(f"sqlite:///{url}" if isinstance(url, Path) else url)
    elif "url" in options:
        raise ConfigurationError('The ONCEWARD setting takes "url" or "once", not both.')
    policy = HttpPolicy(**options)
    if file := store_file(options["once"].store):
        _take_turns_on(file)
    return policy


def _take_turns_on(file: Path) -> None:
    """If Django uses the store's SQLite file too, have its transactions wait for the write lock.

    By default, one that reads and then writes fails at once if we have written in between.
    """
    for connection in connections.all():
        database = connection.settings_dict  # Shared with the connections of other threads.
        if (
            connection.vendor == "sqlite"
            and django.VERSION >= (5, 1)
            and os.path.realpath(database["NAME"]) == os.path.realpath(file)
            and "transaction_mode" not in database["OPTIONS"]
        ):
            database["OPTIONS"]["transaction_mode"] = "IMMEDIATE"
            vars(connection)["transaction_mode"] = "IMMEDIATE"  # It may be open already.


class IdempotencyMiddleware:
    """Runs each POST or PATCH once per key, and replays its reply to every retry.

    List it after `AuthenticationMiddleware`. Its options are the `ONCEWARD` setting.
    """

    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self._get_response = get_response
        self._policy = _policy_from_settings()
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        route = request.path_info
        if not self._policy.guards(request.method or "", route, request.path.removesuffix(route)):
            return self._get_response(request)
        exchange = _Exchange(request)
        if self._is_async:
            keyed = b"idempotency-key" in exchange.head.last
            return self._outlast_client(exchange) if keyed else self._answer(exchange)
        # Not `run_blocking(self._answer(...))`: a view may run an event loop of its own.
        try:
            response = run_blocking(exchange.admit(self._policy))
            if response is None:
                with exchange.working():
                    response = self._get_response(request)
            return run_blocking(exchange.deliver(response))
        except BaseException as error:
            run_blocking(exchange.fail(error))
            raise

    async def _answer(self, exchange: "_Exchange") -> HttpResponseBase:
        try:
            response = await exchange.admit(self._policy)
            if response is None:
                with exchange.working():
                    response = await self._get_response(exchange.request)
            return await exchange.deliver(response)
        except BaseException as error:
            await exchange.fail(error)
            raise

    async def _outlast_client(self, exchange: "_Exchange") -> HttpResponseBase:
        """Django cancels a request whose client hangs up. Keyed work goes on to its outcome."""
        work = asyncio.create_task(self._answer(exchange))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            response = await work
            if exchange.async_stream:
                await exchange.async_stream.record()
            await sync_to_async(response.close)()
            raise


class _Exchange(Arrival):
    async_stream: "_AsyncStream | None" = None
    _admitted: Recording | Guarded | None = None

    def __init__(self, request: Any) -> None:
        super().__init__(head_of(request.META, request.method, request.path))
        self.request = request

    async def admit(self, policy: HttpPolicy) -> HttpResponseBase | None:
        """Give the response, or None if the view must run."""
        admitted = await policy.admit(self)
        if isinstance(admitted, Outcome):
            return _response_of(admitted)
        self._admitted = admitted
        return None

    def working(self) -> Working:
        assert self._admitted
        return Working(self._admitted)

    async def deliver(self, response: Any) -> HttpResponseBase:
        admitted, closers = self._admitted, response._resource_closers
        if isinstance(admitted, Recording):
            sent = as_bytes(list(response.items()))
            if (amended := admitted.start(response.status_code, sent)) is not sent:
                for name, value in as_text([header for header in amended if header not in sent]):
                    response[name] = value
            if not response.streaming:
                admitted.add(response.content)
                await admitted.finish()
        if admitted and response.streaming:
            chunks = response.streaming_content
            if response.is_async:
                response.streaming_content = self.async_stream = _AsyncStream(admitted, chunks)
            else:
                response.streaming_content = Stream(admitted, chunks)
                # Ours must draw the rest before Django closes the view's own iterator.
                closers.insert(0, closers.pop())
        closers.append(self.close)
        ready: HttpResponseBase = response
        return ready

    async def fail(self, error: BaseException) -> None:
        self.close()
        if isinstance(self._admitted, Recording):
            await self._admitted.fail(error)

    # Django has no public way to read a large body and leave it readable, hence `_stream`.
    async def read(self, body: Body) -> None:
        request = self.request
        if hasattr(request, "_body"):
            stream = BytesIO(request.body)
        elif request._read_started:
            raise ConfigurationError(
                "Another middleware has consumed the request's body. List Onceward's before it."
            )
        else:
            stream = request._stream
        length = self.head.declared_length() or None
        if length and length <= INLINE_BYTES:
            read_upload(request.META, stream, length, body)
        else:
            await off_loop(read_upload, request.META, stream, length, body)

    def rewind(self) -> None:
        assert self.body
        if hasattr(self.request, "_body"):
            self.request._stream = BytesIO(self.request.body)
        else:
            self.request._stream = self.body.open()
            self.request._read_started = False

    async def identify(self, caller: Any) -> object:
        if is_blocking():
            blocking = async_to_sync(caller) if iscoroutinefunction(caller) else caller
            return blocking(self.request)
        return await (caller if iscoroutinefunction(caller) else sync_to_async(caller))(
            self.request
        )

    async def reconcile(self, on_crash: Callback) -> object:
        verdict = await self.identify(on_crash)
        if isinstance(verdict, SimpleTemplateResponse):
            await self.identify(lambda request: verdict.render())
        if isinstance(verdict, HttpResponse):
            return Outcome(verdict.status_code, as_bytes(list(verdict.items())), verdict.content)
        return verdict


class _AsyncStream(Pulled):
    """A task of its own draws the view's chunks, since Django cancels the one that sends them."""

    def __init__(self, admitted: Recording | Guarded, chunks: AsyncIterator[bytes]) -> None:
        super().__init__(admitted)
        self._chunks = chunks
        #: It never holds much more than is kept for replays. None ends it.
        self._drawn: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self.recording:
            drawing = asyncio.create_task(self.record())
            try:
                while (chunk := await self._drawn.get()) is not None:
                    yield chunk
            finally:
                await drawing
        while (chunk := await self._draw()) is not None:
            yield chunk

    async def record(self) -> None:
        if not (recording := self.recording):
            return
        try:
            while recording.wanted:
                chunk = await self._draw()
                if chunk is None or recording.add(chunk):
                    await recording.finish()
                self._drawn.put_nowait(chunk)
        except BaseException as error:
            await recording.fail(error)
            raise
        finally:
            recording.attempt.abandon()  # Only past its deadline has it not ended.
            self._drawn.put_nowait(None)

    async def _draw(self) -> bytes | None:
        with self.working:
            return await anext(self._chunks, None)


def _response_of(reply: Outcome) -> HttpResponse:
    response = HttpResponse(reply.body, status=reply.status)
    del response["Content-Type"]
    for name, value in as_text(reply.headers):
        response[name] = f"{response[name]}, {value}" if name in response else value
    return response
