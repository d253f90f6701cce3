"""When a request that is safe to repeat is sent again, and how soon. Every sender uses this."""

import math
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Protocol

import tenacity

#: These say that the server will never do what was asked.
_PERMANENT = (501, 505)
_LONGEST_RETRY_AFTER_SECONDS = 3600


class Reply(Protocol):
    """What the responses of httpx and of requests have in common."""

    @property
    def status_code(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...


def should_retry(reply: Reply) -> bool:
    status, advice = reply.status_code, reply.headers.get("x-should-retry")
    if status < 400 or advice == "false":
        return False
    if advice == "true":
        return True
    if reply.headers.get("idempotent-replayed") == "true":
        return False
    busy = status in (408, 429) or (status == 409 and "retry-after" in reply.headers)
    return busy or (status >= 500 and status not in _PERMANENT)


class Backoff:
    def __init__(self, first_seconds: float, max_seconds: float) -> None:
        self._first_seconds = first_seconds
        self._max_seconds = max_seconds

    def pause(self, failures: int, reply: Reply | None) -> float:
        """How long to wait after this many failures in a row."""
        asked = 0 if reply is None else min(_retry_after(reply), _LONGEST_RETRY_AFTER_SECONDS)
        bound = min(self._first_seconds * 2 ** min(failures - 1, 64), self._max_seconds)
        # Jitter comes on top, or all who were told the same time would return together.
        return asked + random.uniform(0, bound)

    def rules(self, errors: tuple[type[Exception], ...], give_up_at: float) -> dict[str, Any]:
        """Arguments for tenacity. At `give_up_at`, the last reply or error is the result."""
        pauses: dict[int, float] = {}

        # Releases of tenacity differ in whether they ask first for the pause or for the stop.
        def pause(state: tenacity.RetryCallState) -> float:
            assert state.outcome
            tries = state.attempt_number
            reply = None if state.outcome.failed else state.outcome.result()
            return pauses.setdefault(tries, self.pause(tries, reply))

        return {
            "retry": tenacity.retry_if_exception_type(errors)
            | tenacity.retry_if_result(should_retry),
            "wait": pause,
            "stop": lambda state: time.time() + pause(state) >= give_up_at,
            "retry_error_callback": lambda state: state.outcome.result(),
        }


def _retry_after(reply: Reply) -> float:
    text = reply.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, seconds) if math.isfinite(seconds := float(text)) else 0
    with suppress(ValueError, OverflowError):
        if moment := parsedate_tz(text):
            return max(0.0, mktime_tz(moment) - time.time())
    return 0
