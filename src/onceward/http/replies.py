"""The replies that we make ourselves: errors and replays."""

from onceward import jsontext
from onceward.errors import OncewardError, ResultNotStored, Taken, Unauthorized
from onceward.keys.outcome import Headers, Outcome

NEVER_RETRY = (b"x-should-retry", b"false")
_RETRY_SOON = [(b"retry-after", b"1"), (b"x-should-retry", b"true")]
_REPLAYED = (b"idempotent-replayed", b"true")


def json_reply(status: int, value: object, headers: Headers | None = None) -> Outcome:
    body = jsontext.encode(value)
    own = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    return Outcome(status, own + headers if headers else own, body)


def error_reply(error: OncewardError, status: int | None = None) -> Outcome:
    fields = {"code": error.code, "message": str(error)}
    if isinstance(error, Taken):
        fields["conflicting_id"] = error.conflicting_id
        fields["conflicting_value"] = error.conflicting_value
    headers = _RETRY_SOON if error.retryable else [NEVER_RETRY]
    if isinstance(error, Unauthorized):
        headers = [*headers, (b"www-authenticate", b"Bearer")]
    return json_reply(status or error.status, fields, headers)


def crash_reply() -> Outcome:
    """What a key records when its work raises. The exception's text may hold secrets."""
    return error_reply(
        OncewardError(
            "The request failed on the server, and retries with this idempotency key get this "
            "same answer. Check whether it took effect before you use a new key."
        )
    )


def replay(outcome: Outcome) -> Outcome:
    if outcome.body is None:
        outcome = error_reply(
            ResultNotStored(
                f"The first request with this idempotency key was answered with {outcome.status}, "
                "but its reply was not kept. It will not run again: look its result up instead."
            )
        )
    return Outcome(outcome.status, [*outcome.headers, _REPLAYED], outcome.body)
