"""Turns the reply that an application sends into its key's outcome."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from onceward._base.errors import OncewardError
from onceward._core.keys.attempt import Attempt, Guarded, guarded
from onceward._core.keys.outcome import Headers, Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._http.head import lowered
from onceward._http.replies import NEVER_RETRY, ErrorFormat, crash_reply

log = logging.getLogger(__name__)

#: Names the recording in the request's ASGI scope or WSGI environ, for guards further in.
CLAIMED = "onceward.claimed"

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)
_NEVER_STORED = HOP_BY_HOP | {b"set-cookie", b"set-cookie2"}
_RETRIED_BY_CLIENTS = (408, 409)
_TOO_MANY_REQUESTS = 429


def end_to_end(headers: Headers, dropped: frozenset[bytes] = HOP_BY_HOP) -> Headers:
    """The headers, named in lower case, less those that concern only one connection."""
    names = dict(headers)
    if not b"".join(names).islower():
        names = dict(headers := lowered(headers))
    if dropped.isdisjoint(names):
        return headers.copy()
    for name, value in headers:
        if name == b"connection":
            dropped = dropped | {listed.strip() for listed in value.lower().split(b",")}
    return [header for header in headers if header[0] not in dropped]


def for_replay(headers: Headers) -> Headers:
    return end_to_end(headers, _NEVER_STORED)


def marked_final(status: int, headers: Headers) -> Headers:
    """The headers of a recorded reply, which tell clients not to retry where they would."""
    if status < 500 and status not in _RETRIED_BY_CLIENTS:
        return headers
    return [*(header for header in headers if header[0].lower() != NEVER_RETRY[0]), NEVER_RETRY]


class ReplyRules(Struct, frozen=True):
    retry_statuses: frozenset[int]
    retry_types: tuple[type[Exception], ...]
    max_bytes: int
    error_format: ErrorFormat
    keys: KeyPolicy

    def frees_key(self, status: int, headers: Headers) -> bool:
        """Whether a reply, with its headers named in lower case, says that nothing happened."""
        return status >= 400 and (
            status == _TOO_MANY_REQUESTS
            or status in self.retry_statuses
            or dict(headers).get(NEVER_RETRY[0], b"").lower() == b"true"
        )


class Recording:
    """A guard calls `start`, then `add` for each chunk, and ends with `finish` or `fail`.

    The reply must be stored before the client can tell that it is whole. It is final only once
    the application has returned, since frameworks commit in clean-up that follows the reply.
    """

    __slots__ = (
        "_body",
        "_headers",
        "_length",
        "_rules",
        "_status",
        "attempt",
        "deadline",
        "delivered",
    )

    def __init__(self, attempt: Attempt, rules: ReplyRules) -> None:
        self.attempt = attempt
        self.deadline = time.monotonic() + rules.keys.deadline_ms / 1000
        #: Whether the client may have the whole reply, though the application still runs.
        self.delivered = False
        self._rules = rules
        self._status = 0
        self._headers: Headers = []
        #: How many more bytes the reply has declared.
        self._length: int | None = None
        #: None once it has outgrown what is kept.
        self._body: bytearray | None = bytearray()

    @property
    def wanted(self) -> bool:
        """Whether the reply should be drawn to its end even if its client has gone."""
        return not (
            self.delivered
            or self.attempt.ended
            or self._body is None
            or time.monotonic() >= self.deadline
        )

    @property
    def outgrown(self) -> bool:
        return self._body is None

    def note(self, error: BaseException | None) -> None:
        """The application raised this, though its framework may yet turn it into a reply."""
        if isinstance(error, self._rules.retry_types):
            self.attempt.release()

    def start(self, status: int, headers: Headers) -> Headers:
        """Gives the headers for the first client."""
        self._status = status
        self._headers = for_replay(headers)
        if status >= 400:
            headers = self._start_failure(status, headers)
        length = dict(self._headers).get(b"content-length", b"")
        self._length = 0 if status in (204, 304) else int(length) if length.isdigit() else None
        return headers

    def _start_failure(self, status: int, headers: Headers) -> Headers:
        attempt = self.attempt
        # The application passes on that a step was held up, as with the status of `InProgress`.
        asks_for_retry = status in _RETRIED_BY_CLIENTS and attempt.may_be_retried
        if asks_for_retry or self._rules.frees_key(status, self._headers):
            attempt.release()
        elif not attempt.ended and (
            attempt.keeps_failure if status >= 500 else not attempt.released
        ):
            headers = marked_final(status, headers)
            self._headers = for_replay(headers)
        return headers

    def is_last(self, chunk: bytes) -> bool:
        """Whether this chunk would tell the client, by the declared length, that it has all."""
        return self._length is not None and len(chunk) >= self._length

    def add(self, chunk: bytes) -> bool:
        """Says whether it is the last chunk, which must be held back until the reply is stored."""
        if self._length is not None:
            chunk = chunk[: self._length]
            self._length -= len(chunk)
        if self._body is not None and len(self._body) + len(chunk) <= self._rules.max_bytes:
            self._body += chunk
        else:
            self._body = None
        return self._length == 0

    async def deliver(self) -> None:
        """Store the reply beside the running key, so that the client need wait no longer."""
        self.delivered = True
        if self.attempt.ended or self.attempt.released:
            return
        reply = self._outcome()
        try:
            kept = reply if self._rules.keys.store_result else Outcome(reply.status, [], None)
            await self.attempt.amend(reply=kept)
        except OncewardError as error:  # The work is done, so its client gets the reply.
            log.warning("A reply is not stored yet: %s", error)

    async def finish(self) -> Outcome:
        """Record the reply, unless the attempt has ended already."""
        outcome = self._outcome()
        await self.attempt.finish(outcome)
        return outcome

    async def fail(self, error: BaseException | None = None) -> Outcome | None:
        """The application raised or stopped short. Gives what retries will get, if that is new."""
        if not isinstance(error, Exception | None):
            self.attempt.abandon(f"The request was stopped by {type(error).__name__}.")
        elif self.delivered:  # What the client was told may be untrue.
            self.attempt.abandon(f"{type(error).__name__} was raised after the reply had gone.")
        if self.attempt.ended:
            return None
        self.note(error)
        reply = crash_reply(self._rules.error_format)
        await self.attempt.finish(reply)
        return reply if self.attempt.keeps_failure else None

    def _outcome(self) -> Outcome:
        if self._body is None:
            return Outcome(self._status, self._headers, None)
        if not self._status or self._length:
            return crash_reply(self._rules.error_format)
        return Outcome(self._status, self._headers, bytes(self._body))


def claimed_in(key: str | None, *places: Mapping[str, Any]) -> Attempt | None:
    """The live attempt whose mark is in a request's ASGI scope or WSGI environ."""
    for place in places:
        if recording := place.get(CLAIMED):
            attempt: Attempt = recording.attempt
            if not attempt.ended and key in (attempt.key, None):
                return attempt
    return None


class Working:
    """Inside it, `current()` shows the request that was let in."""

    __slots__ = ("_token", "_work")

    def __init__(self, admitted: Recording | Guarded) -> None:
        self._work = admitted.attempt if isinstance(admitted, Recording) else admitted

    def __enter__(self) -> None:
        self._token = guarded.set(self._work)

    def __exit__(self, *exception: object) -> None:
        guarded.reset(self._token)
