"""A Django request, and the way of its response back to the client."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.core.exceptions import RequestDataTooBig
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase, RawPostDataException
from django.template.response import SimpleTemplateResponse
from django.urls import get_urlconf, re_path, set_urlconf

from onceward._base.errors import ConfigurationError
from onceward._base.waiting import is_blocking, off_the_loop, run_blocking
from onceward._core.keys.attempt import Attempt, Guarded
from onceward._core.keys.outcome import Headers, Outcome
from onceward._http.arrival import Arrival
from onceward._http.body import INLINE_BYTES, Body
from onceward._http.environ import (
    amend_headers,
    as_bytes,
    as_preflight,
    as_text,
    check_whole,
    copy_upload,
    head_of,
    reading_upload,
)
from onceward._http.options import Callback
from onceward._http.policy import HttpPolicy
from onceward._http.recording import CLAIMED, Recording, Working, claimed_in
from onceward._http.streams import Pulled, Stream


class _NoViews:
    """The URLconf of a preflight. Many a view would take it for a POST."""

    urlpatterns = (re_path("", lambda request: HttpResponse(status=204)),)


class DjangoArrival(Arrival):
    #: Whether the body is ours alone, since it was too large for `request.body`.
    _streamed = False

    def __init__(
        self, request: Any, get_response: Callable[[HttpRequest], Any] | None = None
    ) -> None:
        super().__init__(head_of(request.META, request.method, request.path))
        self.request = request
        self._get_response = get_response

    def claimed(self, key: str | None) -> Attempt | None:
        return claimed_in(key, self.request.META, getattr(self.request, "scope", {}))

    async def read(self, body: Body) -> None:
        length = self.head.declared_length()
        if 0 < length <= INLINE_BYTES:
            self._read(body, length)
        else:
            await off_the_loop(partial(self._read, body, length))

    def _read(self, body: Body, length: int) -> None:
        request = self.request
        try:
            with reading_upload(request.META):
                if length <= INLINE_BYTES:
                    with suppress(RequestDataTooBig):
                        body.add(request.body)
                        return check_whole(body, length)
                self._streamed = True
                copy_upload(request.read, length or None, body)
                if not body.size:  # Someone has read it before us, and may have kept it.
                    body.add(request.body)
            return check_whole(body, length)
        except RawPostDataException:
            self._streamed = False
            return self._read_consumed(body)

    def _read_consumed(self, body: Body) -> None:
        raise ConfigurationError(
            "Another middleware has consumed the request's body. List Onceward's before it."
        ) from None

    def rewind(self) -> None:
        if not self._streamed:
            return
        assert self.body
        # Django's one way to give a request a stream is to build it. What middleware set is kept.
        request = self.request
        kept = {name: value for name, value in vars(request).items() if name[0] != "_"}
        if isinstance(request, ASGIRequest):
            ASGIRequest.__init__(request, request.scope, self.body.open())
        else:
            WSGIRequest.__init__(request, {**request.META, "wsgi.input": self.body.open()})
        vars(request).update(kept)

    async def call(self, callback: Any) -> object:
        return await call_back(callback, self.request)

    async def reconcile(self, on_crash: Callback) -> object:
        verdict = await self.call(on_crash)
        if isinstance(verdict, SimpleTemplateResponse):
            await self.call(lambda request: verdict.render())
        if isinstance(verdict, HttpResponse):
            return Outcome(verdict.status_code, as_bytes(list(verdict.items())), verdict.content)
        return verdict

    async def preflight(self, headers: Headers) -> Headers:
        if self._get_response is None:
            return []
        question = copy.copy(self.request)
        vars(question).pop("headers", None)
        question.META = as_preflight(question.META, headers)
        question.method, question.urlconf = "OPTIONS", _NoViews
        urlconf = get_urlconf()
        try:
            answer = await call_back(self._get_response, question)
        finally:
            set_urlconf(urlconf)
        return as_bytes(list(answer.items()))


async def call_back(function: Any, request: object) -> Any:
    if is_blocking():
        return (async_to_sync(function) if iscoroutinefunction(function) else function)(request)
    return await (function if iscoroutinefunction(function) else sync_to_async(function))(request)


class DjangoRecorder:
    """Stands between the view and its first client."""

    async_stream: "_AsyncStream | None" = None
    _admitted: Recording | Guarded | None = None

    def __init__(self, arrival: DjangoArrival) -> None:
        self.arrival = arrival

    def answer(self, policy: HttpPolicy, view: Callable[[], Any]) -> HttpResponseBase:
        # Not `run_blocking(self._answer(...))`: a view may run an event loop of its own.
        try:
            response = run_blocking(self.admit(policy))
            if response is None:
                with self.working():
                    response = view()
            return run_blocking(self.deliver(response))
        except BaseException as error:
            run_blocking(self.fail(error))
            raise

    async def answer_async(self, policy: HttpPolicy, view: Callable[[], Any]) -> HttpResponseBase:
        answer = self._answer(policy, view)
        return await (self.see_through(answer) if policy.may_have_key(self.arrival) else answer)

    async def see_through(self, answer: Coroutine[Any, Any, HttpResponseBase]) -> HttpResponseBase:
        """Django cancels a request whose client hangs up. Keyed work goes on to its outcome."""
        work = asyncio.create_task(answer)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            response = await work
            if self.async_stream:
                await self.async_stream.record()
            await sync_to_async(response.close)()
            raise

    async def _answer(self, policy: HttpPolicy, view: Callable[[], Any]) -> HttpResponseBase:
        try:
            response = await self.admit(policy)
            if response is None:
                with self.working():
                    response = await view()
            return await self.deliver(response)
        except BaseException as error:
            await self.fail(error)
            raise

    async def admit(self, policy: HttpPolicy) -> HttpResponseBase | None:
        """Give the response, or None if the view must run."""
        admitted = await policy.admit(self.arrival)
        if isinstance(admitted, Outcome):
            return response_of(admitted)
        if isinstance(admitted, Recording):
            self.arrival.request.META[CLAIMED] = admitted
        self._admitted = admitted
        return None

    def working(self) -> Working:
        assert self._admitted
        return Working(self._admitted)

    async def deliver(self, response: Any) -> HttpResponseBase:
        admitted = self._admitted
        if isinstance(admitted, Recording):
            sent = as_bytes(list(response.items()))
            amend_headers(response.headers, sent, admitted.start(response.status_code, sent))
            if not response.streaming:
                admitted.add(response.content)
                await self._finish(admitted, response)
        if admitted and response.streaming:
            self._follow_stream(admitted, response)
        else:
            self.arrival.close()
        ready: HttpResponseBase = response
        return ready

    async def _finish(self, recording: Recording, response: Any) -> None:
        await recording.finish()

    def _follow_stream(self, admitted: Recording | Guarded, response: Any) -> None:
        chunks = response.streaming_content
        with ExitStack() as closing:
            closing.callback(self.arrival.close)
            closing.callback(response.close)
            if response.is_async:
                response.streaming_content = self.async_stream = _AsyncStream(admitted, chunks)
            else:
                response.streaming_content = stream = Stream(admitted, chunks)
                # Ours must draw the rest before Django closes the view's own iterator.
                closing.callback(stream.close)
            response.close = closing.pop_all().close

    async def fail(self, error: BaseException) -> None:
        self.arrival.close()
        if isinstance(self._admitted, Recording):
            await self._admitted.fail(error)


class _AsyncStream(Pulled):
    """A task of its own draws the view's chunks, since Django cancels the one that sends them."""

    def __init__(self, admitted: Recording | Guarded, chunks: AsyncIterator[bytes]) -> None:
        super().__init__(admitted)
        self._chunks = chunks
        #: It never holds much more than is kept for replays. None ends it.
        self._drawn: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        recording = self.recording
        if recording:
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
                    while await self._draw() is not None:  # It may commit after its last chunk.
                        pass
                    await recording.finish()
                elif recording.outgrown:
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


def response_of(reply: Outcome) -> HttpResponse:
    response = HttpResponse(reply.body, status=reply.status)
    del response["Content-Type"]
    for name, value in as_text(reply.headers):
        response[name] = f"{response[name]}, {value}" if name in response else value
    return response
