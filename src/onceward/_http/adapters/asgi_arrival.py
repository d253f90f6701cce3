"""A request from an ASGI server, and the way of its reply back there."""

import asyncio
import inspect
import sys
import time
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onceward._core.keys.attempt import Attempt, guarded
from onceward._core.keys.outcome import Headers, Outcome
from onceward._http import body as bodies
from onceward._http import cors
from onceward._http.arrival import Arrival
from onceward._http.asgi_io import head_of, read_body, send_reply
from onceward._http.body import Body
from onceward._http.cleanup import asgi_may_clean_up
from onceward._http.options import Callback
from onceward._http.recording import CLAIMED, Recording, claimed_in

#: How long the end of a reply waits for the application's clean-up, such as a commit.
HOLD_SECONDS = 0.5
_PREFLIGHT_SECONDS = 2.0
#: With these, part of a reply would bypass the recording.
_HIDDEN_EXTENSIONS = frozenset(
    {"http.response.pathsend", "http.response.zerocopysend", "http.response.trailers"}
)


class AsgiArrival(Arrival):
    _unread: int | None = None

    def __init__(self, app: ASGIApp, scope: Scope, receive: Receive) -> None:
        super().__init__(head_of(scope))
        self.app = app
        self.scope = scope
        self._receive = receive

    def claimed(self, key: str | None) -> Attempt | None:
        return claimed_in(key, self.scope)

    async def read(self, body: Body) -> None:
        try:
            await read_body(self._receive, body.add)
        except ClientDisconnect:
            raise bodies.cut_short() from None

    def rewind(self) -> None:
        assert self.body
        self._unread = self.body.size
        self._file = self.body.open()

    @property
    def has_unread(self) -> bool:
        return self._unread is not None

    async def receive(self) -> Message:
        """The body that we have read, and after it whatever the server has to say."""
        if self._unread is None:
            return await self._receive()
        chunk = self._file.read(bodies.CHUNK_BYTES)
        self._unread = self._unread - len(chunk) or None
        return {"type": "http.request", "body": chunk, "more_body": self._unread is not None}

    async def call(self, callback: Callback) -> object:
        answer = callback(Request(self.scope, self.receive))
        return await answer if inspect.isawaitable(answer) else answer

    async def reconcile(self, on_crash: Callback) -> object:
        verdict = await asyncio.to_thread(on_crash, Request(self.scope, self.receive))
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if isinstance(verdict, Response):
            return Outcome(verdict.status_code, verdict.raw_headers, bytes(verdict.body))
        return verdict

    async def preflight(self, headers: Headers) -> Headers:
        answer: Headers = []
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": b""})

        async def send(message: Message) -> None:
            answer.extend(message.get("headers", ()))

        scope = {**self.scope, "method": "OPTIONS", "headers": headers}
        async with asyncio.timeout(_PREFLIGHT_SECONDS):
            await self.app(scope, incoming.get, send)
        return answer


class AsgiRecorder:
    """Stands between the application and its first client.

    A client that hangs up is hidden from the application, so that the work ends and is recorded.
    """

    _status = 0
    _client_has_start = False
    #: Whether the application has sent all of its reply, and we keep the end from the client.
    _holding = False
    _timer: asyncio.TimerHandle | None = None
    _delivery: asyncio.Task[None] | None = None
    _passed_on: asyncio.Event | None = None

    def __init__(
        self, arrival: AsgiArrival, recording: Recording, send: Send, *, plain_stack: bool
    ) -> None:
        self._arrival = arrival
        self._recording = recording
        self._send: Send | None = send
        self._plain_stack = plain_stack
        self._root = arrival.scope.get("root_path", "")
        self._held: list[Message] = []

    def forget_client(self) -> None:
        """Someone else answers the client now. The reply is only recorded."""
        self._send = None

    async def run(self) -> None:
        self.start()
        outer_work = guarded.set(self._recording.attempt)
        try:
            try:
                await self._arrival.app(self._arrival.scope, self.receive, self.send)
            finally:
                guarded.reset(outer_work)
        except BaseException as error:
            await self.end(error)
            raise
        await self.end(None)

    def start(self) -> None:
        scope = self._arrival.scope
        scope[CLAIMED] = self._recording
        if (offered := scope.get("extensions")) and not _HIDDEN_EXTENSIONS.isdisjoint(offered):
            scope["extensions"] = {n: v for n, v in offered.items() if n not in _HIDDEN_EXTENSIONS}

    async def end(self, error: BaseException | None) -> None:
        """The application has returned, or raised this."""
        try:
            if self._timer:
                self._timer.cancel()
            if self._delivery:
                await self._delivery
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            try:
                if error or not self._recording.attempt.ended:
                    await self._end(error)
            finally:
                self._arrival.close()

    async def _end(self, error: BaseException | None) -> None:
        recording = self._recording
        if self._holding or recording.delivered:
            # A framework sends its own 500 and then raises the cause.
            stands = error is None or (self._status >= 500 and isinstance(error, Exception))
        else:
            stands = error is None and recording.outgrown
        if stands:
            await recording.finish()
            return await self._pass_on(shielded=True)
        reply = await recording.fail(error)
        if reply and self._send and not self._client_has_start:
            with suppress(OSError):
                await send_reply(self._send, await cors.readable(self._arrival, reply))
        return None

    async def receive(self) -> Message:
        if not self._arrival.has_unread and self._recording.wanted:
            self._passed_on = self._passed_on or asyncio.Event()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._recording.deadline - time.monotonic()):
                    await self._passed_on.wait()
        return await self._arrival.receive()

    async def send(self, message: Message) -> None:
        recording = self._recording
        if message["type"] == "http.response.start":
            self._status = message["status"]
            if self._status >= 400:  # An exception handler's reply is sent while it is handled.
                recording.note(sys.exception())
            headers = recording.start(self._status, list(message.get("headers", ())))
            # Held back, because for a reply with no body this alone would tell the client all.
            self._held.append({**message, "headers": headers})
            return
        shielded = recording.wanted
        self._held.append(message)
        if self._holding:
            return
        if message["type"] == "http.response.body" and not (
            recording.delivered or recording.attempt.ended
        ):
            more = message.get("more_body", False)
            if recording.add(message.get("body", b"")) or not more:
                if (
                    more
                    or not self._plain_stack
                    or asgi_may_clean_up(self._arrival.scope, self._root)
                ):
                    self._holding = True
                    self._timer = asyncio.get_running_loop().call_later(HOLD_SECONDS, self._let_go)
                    return
                await recording.finish()
        await self._pass_on(shielded)

    def _let_go(self) -> None:
        async def deliver() -> None:
            await self._recording.deliver()
            await self._pass_on(shielded=True)
            self._holding = False

        self._delivery = asyncio.create_task(deliver())

    async def _pass_on(self, shielded: bool) -> None:
        while self._held:
            message = self._held.pop(0)
            self._client_has_start |= message["type"] == "http.response.start"
            try:
                if self._send:
                    await self._send(message)
            except OSError:
                if not shielded:
                    raise
        if self._passed_on and not self._recording.wanted:
            self._passed_on.set()
