"""Turns the reply that an application sends into its key's outcome."""

from onceward.http.replies import NEVER_RETRY, crash_reply
from onceward.keys.attempt import Attempt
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
    lowered = [(name.lower(), value) for name, value in headers]
    for name, value in lowered:
        if name == b"connection":
            dropped = dropped | {listed.strip() for listed in value.lower().split(b",")}
    return [header for header in lowered if header[0] not in dropped]


class Recording:
    """A door calls `start`, then `add` for each chunk, and ends with `finish` or `fail`.

    The outcome must be recorded before the client can tell that the reply is whole.
    """

    __slots__ = ("_chunks", "_headers", "_length", "_max_bytes", "_size", "attempt", "status")

    def __init__(self, attempt: Attempt, max_bytes: int) -> None:
        self.attempt = attempt
        self.status = 0
        self._max_bytes = max_bytes
        self._headers: Headers = []
        self._chunks: list[bytes] = []
        self._size = 0
        self._length: int | None = None

    @property
    def overflowed(self) -> bool:
        """Whether the reply has outgrown what is kept."""
        return self._size > self._max_bytes

    def start(self, status: int, headers: Headers) -> Headers:
        """Gives the headers for the first client."""
        if status == _TOO_MANY_REQUESTS:  # It asks for a resend, so nothing ran.
            self.attempt.release()
        if (status >= 500 or status in _RETRIED_BY_CLIENTS) and not self.attempt.released:
            headers = [*(h for h in headers if h[0].lower() != NEVER_RETRY[0]), NEVER_RETRY]
        self.status = status
        self._headers = end_to_end(headers, _NEVER_STORED)
        length = dict(self._headers).get(b"content-length", b"")
        self._length = 0 if status in (204, 304) else int(length) if length.isdigit() else None
        return headers

    def add(self, chunk: bytes) -> bool:
        """Says whether this chunk brings the reply to its declared length."""
        self._size += len(chunk)
        if self._size > self._max_bytes:
            self._chunks.clear()
        else:
            self._chunks.append(bytes(chunk))
        return self._length is not None and self._size >= self._length

    async def finish(self) -> None:
        body = None if self.overflowed else b"".join(self._chunks)
        await self.attempt.finish(Outcome(self.status, self._headers, body))

    async def fail(self) -> Outcome | None:
        """The application raised or stopped short. Gives what retries will get, if that is new."""
        if self.attempt.ended:
            return None
        reply = crash_reply()
        await self.attempt.finish(reply)
        return None if self.attempt.released else reply
