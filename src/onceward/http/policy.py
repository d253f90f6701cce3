"""Which requests are guarded, whose key each carries, and what it gets."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, Unpack
from uuid import UUID

from onceward.errors import ConfigurationError, KeyReused, OncewardError, OutcomeUnknown
from onceward.http.arrival import Arrival, Callback
from onceward.http.body import Body, too_large
from onceward.http.fingerprint import fingerprint
from onceward.http.head import MissingKey
from onceward.http.paths import Paths
from onceward.http.recording import Recording, Working
from onceward.http.replies import error_reply, replay
from onceward.instance import Onceward
from onceward.keys.attempt import RERUN, Attempt, Guarded
from onceward.keys.outcome import MAX_RESULT_BYTES, Outcome
from onceward.keys.policy import KeyOptions, KeyPolicy
from onceward.keys.request import KeyRequest
from onceward.waiting import is_blocking

log = logging.getLogger(__name__)

R = TypeVar("R")

GUARDED_METHODS = ("POST", "PATCH")
MAX_BODY_BYTES = 1024**3
#: Work on a larger body is done off the event loop.
INLINE_BYTES = 128 * 1024


class HttpOptions(KeyOptions, total=False):
    #: Gives the stable identity behind a request, or None if it has none.
    caller: Callback | None
    #: Refuse a guarded request that has no key.
    required: bool
    mismatch_status: int
    #: Paths, each with everything below it. A `*` stands for any text inside one segment.
    include: Sequence[str] | None
    exclude: Sequence[str]
    max_body_bytes: int
    max_reply_bytes: int


class HttpPolicy:
    def __init__(
        self,
        once: Onceward,
        *,
        caller: Callback | None = None,
        required: bool = False,
        mismatch_status: int = 409,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        max_body_bytes: int = MAX_BODY_BYTES,
        max_reply_bytes: int = MAX_RESULT_BYTES,
        **options: Unpack[KeyOptions],
    ) -> None:
        if unknown := sorted(options.keys() - KeyOptions.__optional_keys__):
            known = ", ".join(sorted(HttpOptions.__optional_keys__))
            raise ConfigurationError(f"There is no option {unknown[0]!r}. There are: {known}.")
        if not isinstance(once, Onceward):
            raise ConfigurationError("once takes an Onceward object, such as Onceward(url).")
        if caller is not None and not callable(caller):
            raise ConfigurationError("caller takes a function of the request, or None.")
        if mismatch_status not in (409, 422):
            raise ConfigurationError(f"mismatch_status is 409 or 422, not {mismatch_status!r}.")
        self.required = required
        self._caller = caller
        self._keys = KeyPolicy(**options)
        self._engine = once.internals.engine
        self._mismatch_status = mismatch_status
        self._paths = Paths(include, exclude)
        self._max_body_bytes = _size("max_body_bytes", max_body_bytes)
        self._max_reply_bytes = _size("max_reply_bytes", max_reply_bytes)

    def guards(self, method: str, route: str, mount: str = "") -> bool:
        return method in GUARDED_METHODS and (
            self._paths.everything or self._paths.cover(route, mount)
        )

    async def admit(self, arrival: Arrival) -> Outcome | Recording | Guarded:
        """Give the reply to send, or else the application must run.

        It runs into the recording, or, in a request with no key, as plain guarded work.
        """
        try:
            key = arrival.head.key()
            if key is None:
                if self.required:
                    raise MissingKey(
                        "This request needs an Idempotency-Key header. Send a new UUID in it."
                    )
                # Handlers may call current() either way, and need no second path.
                return Guarded(None, os.urandom(16))
            begun = await self._engine.begin(await self._read(arrival, key), self._keys)
        except OncewardError as error:
            return self._refusal(error)
        if not isinstance(begun, Attempt):
            return replay(begun)
        recording = Recording(begun, self._max_reply_bytes, self._keys.deadline_ms)
        on_crash = begun.recovering and self._keys.reconcile
        if on_crash and (reply := await _reconcile(arrival, recording, on_crash)):
            return reply
        arrival.rewind()
        return recording

    async def _read(self, arrival: Arrival, key: str) -> KeyRequest:
        head = arrival.head
        if head.declared_length() > self._max_body_bytes:
            raise too_large(self._max_body_bytes)
        body = arrival.body = Body(self._max_body_bytes)
        await arrival.read(body)
        if body.size > INLINE_BYTES or b"content-encoding" in head.last:
            digest = await off_loop(fingerprint, head, body)
        else:
            digest = fingerprint(head, body)
        identity = None
        if self._caller:
            arrival.rewind()
            identity = await arrival.identify(self._caller)
        if identity in (None, "", b""):
            return KeyRequest(("credentials", "", key), digest, head.credentials(key), True)
        return KeyRequest(("caller", _name(identity), key), digest, head.credentials(key))

    def _refusal(self, error: OncewardError) -> Outcome:
        if error.status >= 500:
            # The cause may name hosts and files, which are for the log and not for clients.
            log.warning("A request was refused before it ran: %s", error)
            error = type(error)("Idempotency keys cannot be checked just now, so nothing ran.")
        return error_reply(error, self._mismatch_status if isinstance(error, KeyReused) else None)


async def _reconcile(arrival: Arrival, recording: Recording, on_crash: Callback) -> Outcome | None:
    """Ask the callback what a lost attempt did. With None, the application runs."""
    try:
        arrival.rewind()
        with Working(recording):
            verdict = await arrival.reconcile(on_crash)
        if verdict is RERUN:
            return None
        if not isinstance(verdict, Outcome):
            raise TypeError(f"on_crash gave a {type(verdict).__name__}, not a response or RERUN.")
        recording.start(verdict.status, verdict.headers)
        recording.add(verdict.body or b"")
        return replay(await recording.finish())
    except BaseException as error:
        recording.attempt.abandon()
        if not isinstance(error, Exception):
            raise
        log.exception("on_crash failed, so the key stays unknown")
        return error_reply(
            OutcomeUnknown(
                "The first attempt with this idempotency key stopped midway, and the check of "
                "what it did has failed. Retry later with the same key."
            )
        )


async def off_loop(work: Callable[..., R], *arguments: Any) -> R:
    if is_blocking():
        return work(*arguments)
    import asyncio  # Slow to load, and blocking programs never need it.

    return await asyncio.to_thread(work, *arguments)


def _name(identity: object) -> str:
    if type(identity) is str:
        return identity
    # The text of any other object may be the same for all users, or differ between processes.
    if isinstance(identity, bool) or not isinstance(identity, str | int | UUID | bytes):
        raise TypeError(
            f"caller= must return a str, int, UUID or None, not {type(identity).__name__}."
        )
    return identity.decode("latin-1") if isinstance(identity, bytes) else str(identity)


def _size(option: str, size: int) -> int:
    if not isinstance(size, int) or size < 0:
        raise ConfigurationError(f"{option} takes a number of bytes, not {size!r}.")
    return size
