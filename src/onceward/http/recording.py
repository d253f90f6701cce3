"""Turns the reply that an application sends into its key's outcome."""

import time

from onceward.http.head import lowered
from onceward.http.replies import NEVER_RETRY, crash_reply
from onceward.keys.attempt import Attempt, Guarded, guarded
from onceward.keys.outcome import Headers, Outcome

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_NEVER_STORED = HOP_BY_HOP | {b"set-cookie", b"set-cookie2"}
_RETRIED_BY_CLIENTS = (408, 409)
_TOO_MANY_REQUESTS = 429


def end_to_end(headers: Headers, dropped: frozenset[bytes] = HOP_BY_HOP) -> Headers:
    """The headers, named in lower case, less those that concern only one connection."""
    headers = lowered(headers)
    if dropped.isdisjoint(dict(headers)):
        return headers
    for name, value in headers:
        if name == b"connection":
            dropped = dropped | {listed.strip() for listed in value.lower().split(b",")}
    return [header for header in headers if header[0] not in dropped]


class Recording:
    """A door calls `start`, then `add` for each chunk, and ends with `finish` or `fail`.

    The outcome must be recorded before the client can tell that the reply is whole.
    """

    __slots__ = ("_body", "_headers", "_length", "_max_bytes", "_status", "attempt", "deadline")

    def __init__(self, attempt: Attempt, max_bytes: int, deadline_ms: int) -> None:
        self.attempt = attempt
        self.deadline = time.monotonic() + deadline_ms / 1000
        self._max_bytes = max_bytes
        self._status = 0
        self._headers: Headers = []
        self._length: int | None = None
        #: None once it has outgrown what is kept.
        self._body: bytearray | None = bytearray()

    @property
    def wanted(self) -> bool:
        """Whether the reply should be drawn to its end even if its client has gone."""
        return not self.attempt.ended and time.monotonic() < self.deadline

    def start(self, status: int, headers: Headers) -> Headers:
        """Gives the headers for the first client."""
        attempt = self.attempt
        if status == _TOO_MANY_REQUESTS:  # It asks for a resend, so nothing ran.
            attempt.release()
        if (status >= 500 or status in _RETRIED_BY_CLIENTS) and not (
            attempt.released or attempt.ended
        ):
            headers = [*(h for h in headers if h[0].lower() != NEVER_RETRY[0]), NEVER_RETRY]
        self._status = status
        self._headers = end_to_end(headers, _NEVER_STORED)
        length = dict(self._headers).get(b"content-length", b"")
        self._length = 0 if status in (204, 304) else int(length) if length.isdigit() else None
        return headers

    def add(self, chunk: bytes) -> bool:
        """Says whether the door must `finish` before it passes this chunk on."""
        if self._body is None or self.attempt.ended:
            return False
        if len(self._body) + len(chunk) > self._max_bytes:
            self._body = None  # Whatever follows, retries get the same answer.
            return True
        self._body += chunk
        return self._length is not None and len(self._body) >= self._length

    async def finish(self) -> Outcome:
        """Record the reply, unless the attempt has ended already."""
        body = None if self._body is None else bytes(self._body[: self._length])
        broken = not self._status or (body is not None and len(body) < (self._length or 0))
        outcome = crash_reply() if broken else Outcome(self._status, self._headers, body)
        await self.attempt.finish(outcome)
        return outcome

    async def fail(self, error: BaseException | None = None) -> Outcome | None:
        """The application raised or stopped short. Gives what retries will get, if that is new."""
        if not isinstance(error, Exception | None):
            self.attempt.abandon()  # Cancelled or killed midway.
        if self.attempt.ended:
            return None
        reply = crash_reply()
        await self.attempt.finish(reply)
        return None if self.attempt.released else reply


class Working:
    """Inside it, `current()` shows the request that was let in."""

    __slots__ = ("_token", "_work")

    def __init__(self, admitted: Recording | Guarded) -> None:
        self._work = admitted.attempt if isinstance(admitted, Recording) else admitted

    def __enter__(self) -> None:
        self._token = guarded.set(self._work)

    def __exit__(self, *exception: object) -> None:
        guarded.reset(self._token)
