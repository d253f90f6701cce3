"""Which requests are guarded, whose key each carries, and what it gets."""

import logging
import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any, Unpack
from uuid import UUID

from onceward.errors import ConfigurationError, KeyReused, OncewardError, OutcomeUnknown
from onceward.http.body import Body, too_large
from onceward.http.head import Head, MissingKey
from onceward.http.recording import Recording
from onceward.http.replies import error_reply, replay
from onceward.instance import Onceward
from onceward.keys.attempt import RERUN, Attempt, Guarded
from onceward.keys.outcome import MAX_RESULT_BYTES, Outcome
from onceward.keys.policy import KeyOptions, KeyPolicy
from onceward.keys.request import KeyRequest

log = logging.getLogger(__name__)

GUARDED_METHODS = ("POST", "PATCH")
MAX_BODY_BYTES = 1024**3


class HttpOptions(KeyOptions, total=False):
    #: Gives the stable identity behind a request, or None if it has none.
    caller: Callable[[Any], object] | None
    #: Refuse a guarded request that has no key.
    required: bool
    mismatch_status: int
    #: Paths, each with everything below it, or patterns with `*`.
    include: Sequence[str] | None
    exclude: Sequence[str]
    max_body_bytes: int
    max_reply_bytes: int


class HttpPolicy:
    def __init__(
        self,
        once: Onceward,
        *,
        caller: Callable[[Any], object] | None = None,
        required: bool = False,
        mismatch_status: int = 409,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        max_body_bytes: int = MAX_BODY_BYTES,
        max_reply_bytes: int = MAX_RESULT_BYTES,
        **options: Unpack[KeyOptions],
    ) -> None:
        if mismatch_status not in (409, 422):
            raise ConfigurationError(f"mismatch_status is 409 or 422, not {mismatch_status!r}.")
        self.caller = caller
        self.required = required
        self.keys = KeyPolicy(**options)
        self._engine = once.engine
        self._mismatch_status = mismatch_status
        self._include = None if include is None else _patterns("include", include)
        self._exclude = _patterns("exclude", exclude)
        self._max_body_bytes = max_body_bytes
        self._max_reply_bytes = max_reply_bytes

    def guards(self, method: str, path: str) -> bool:
        return (
            method in GUARDED_METHODS
            and (self._include is None or _matches(path, self._include))
            and not (self._exclude and _matches(path, self._exclude))
        )

    def key_of(self, head: Head) -> str | None:
        key = head.key()
        if key is None and self.required:
            raise MissingKey("This request needs an Idempotency-Key header. Send a new UUID in it.")
        return key

    def new_body(self, head: Head) -> Body:
        if head.declared_length() > self._max_body_bytes:
            raise too_large(self._max_body_bytes)
        return Body(self._max_body_bytes)

    async def begin(
        self, head: Head, key: str, identity: object, fingerprint: bytes
    ) -> Recording | Outcome:
        """Give a recording, for which the application must now run, or the reply to send."""
        if identity in (None, "", b""):
            request = KeyRequest(("credentials", "", key), fingerprint, head.credentials(key), True)
        else:
            request = KeyRequest(
                ("caller", _name(identity), key), fingerprint, head.credentials(key)
            )
        begun = await self._engine.begin(request, self.keys)
        if isinstance(begun, Attempt):
            return Recording(begun, self._max_reply_bytes)
        return replay(begun)

    def must_reconcile(self, recording: Recording) -> bool:
        """Whether the door must ask `keys.reconcile` before the application may run."""
        return recording.attempt.recovering and self.keys.reconcile is not None

    async def reconciled(self, recording: Recording, verdict: object) -> Outcome | None:
        """Act on what the callback gave or raised. With None, the application runs."""
        if verdict is RERUN:
            return None
        if isinstance(verdict, Outcome):
            await recording.attempt.finish(verdict)
            return replay(verdict)
        recording.attempt.abandon()
        log.error(
            "on_crash gave neither a reply nor RERUN, so the key stays unknown",
            exc_info=verdict if isinstance(verdict, Exception) else None,
        )
        return error_reply(
            OutcomeUnknown(
                "The first attempt with this idempotency key stopped midway, and the check of "
                "what it did has failed. Retry later with the same key."
            )
        )

    def refusal(self, error: OncewardError) -> Outcome:
        if error.status >= 500:
            # The cause may name hosts and files, which are for the log and not for clients.
            log.warning("A request was refused before it ran: %s", error)
            error = type(error)("The idempotency store cannot be used just now, so nothing ran.")
        return error_reply(error, self._mismatch_status if isinstance(error, KeyReused) else None)


def keyless() -> Guarded:
    """What `current()` shows in a request with no key, so that handlers need no second path."""
    return Guarded(None, os.urandom(16))


def _name(identity: object) -> str:
    # The text of any other object may be the same for all users, or differ between processes.
    if isinstance(identity, bool) or not isinstance(identity, str | int | UUID | bytes):
        raise TypeError(
            f"caller= must return a str, int, UUID or None, not {type(identity).__name__}."
        )
    return identity.decode("latin-1") if isinstance(identity, bytes) else str(identity)


def _patterns(option: str, paths: Sequence[str]) -> list[str]:
    if isinstance(paths, str) or not all(path.startswith(("/", "*")) for path in paths):
        raise ConfigurationError(f'{option} takes a list of paths, such as ["/payments"].')
    return [pattern for path in paths for pattern in (path.rstrip("/"), f"{path.rstrip('/')}/*")]


def _matches(path: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns)
