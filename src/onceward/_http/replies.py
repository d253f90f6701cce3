"""The replies that we make ourselves: errors and replays."""

import logging
from http.client import responses
from typing import Literal

from onceward._base import jsontext
from onceward._base.errors import (
    ConfigurationError,
    OncewardError,
    Overloaded,
    ResultNotStored,
    StoreUnavailable,
    Taken,
    Unauthorized,
)
from onceward._core.keys.outcome import Headers, Outcome

log = logging.getLogger(__name__)

ErrorFormat = Literal["json", "problem"]

NEVER_RETRY = (b"x-should-retry", b"false")
_RETRY_SOON = [(b"retry-after", b"1"), (b"x-should-retry", b"true")]
_REPLAYED = (b"idempotent-replayed", b"true")


def json_reply(
    status: int,
    value: object,
    headers: Headers | None = None,
    content_type: bytes = b"application/json",
) -> Outcome:
    body = jsontext.encode(value)
    own = [(b"content-type", content_type), (b"content-length", b"%d" % len(body))]
    return Outcome(status, own + headers if headers else own, body)


def error_fields(status: int, code: str, message: str) -> dict[str, object]:
    """Stripe's SDKs read the `error` object. Without it, Node's takes a reply for a success."""
    if code.startswith("idempotency_") or code in ("request_in_progress", "outcome_unknown"):
        kind = "idempotency_error"
    else:
        kind = "api_error" if status >= 500 else "invalid_request_error"
    fields = {"code": code, "message": message}
    return {**fields, "error": {"type": kind, **fields}}


def error_reply(
    error: OncewardError, status: int | None = None, error_format: ErrorFormat = "json"
) -> Outcome:
    status = status or error.status
    headers = _RETRY_SOON if error.retryable else [NEVER_RETRY]
    if isinstance(error, Unauthorized):
        headers = [*headers, (b"www-authenticate", b"Bearer")]
    if error_format == "problem":
        problem = {"type": "about:blank", "title": responses[status], "status": status}
        problem |= {"detail": str(error), "code": error.code}
        return json_reply(status, problem, headers, b"application/problem+json")
    fields = error_fields(status, error.code, str(error))
    if isinstance(error, Taken):
        fields["conflicting_id"] = error.conflicting_id
        fields["conflicting_value"] = error.conflicting_value
    return json_reply(status, fields, headers)


def fit_to_show(error: OncewardError) -> OncewardError:
    """A store's fault may name hosts, files and users, and even strangers can meet it."""
    if isinstance(error, Overloaded) or not isinstance(
        error, StoreUnavailable | ConfigurationError
    ):
        return error
    log.warning("A request could not be served: %s", error)
    return type(error)(
        "The store cannot be used just now, and the server's log has the cause. "
        "Retry with the same key or ids."
    )


def crash_reply(error_format: ErrorFormat = "json") -> Outcome:
    """What a key records when its work raises. The exception's text may hold secrets."""
    error = OncewardError(
        "The request failed on the server, and retries with this idempotency key get this "
        "same answer. Check whether it took effect before you do it again."
    )
    return error_reply(error, None, error_format)


def replay(outcome: Outcome, error_format: ErrorFormat = "json") -> Outcome:
    if outcome.body is None:
        error = ResultNotStored(
            f"The first request with this idempotency key was answered with {outcome.status}, "
            "but its reply was not kept. It will not run again: look its result up instead."
        )
        outcome = error_reply(error, None, error_format)
    return Outcome(outcome.status, [*outcome.headers, _REPLAYED], outcome.body)
