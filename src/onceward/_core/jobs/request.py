"""Requests, read and checked as far as they can be without the store."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec import Raw, Struct

from onceward._base import jsontext
from onceward._base.errors import ConfigurationError, InvalidInput, TooLarge
from onceward._base.fingerprint import canonical_json, digest
from onceward._base.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, duration_ms
from onceward._core.jobs.model import (
    DEFAULT_PRIORITY,
    EXPIRE_AFTER,
    REQUEST_ID,
    InvalidJobIdError,
    JobRequest,
    Message,
    decode_value,
)

T = TypeVar("T")

MAX_BATCH = 10_000
#: Leaves room for the rest of a response within Pub/Sub's 10 MB.
MAX_PAYLOAD_BYTES = 9_000_000
ID_RULE = "A request id is 1 to 256 letters, digits or - . _"

_MAX_ATTRIBUTE_BYTES = 1024
_ID = re.compile(r"[a-zA-Z0-9\-._]{1,256}")
_NAME = re.compile(r"[a-zA-Z0-9\-_]{1,100}")
_DURATION = re.compile(
    r"P(?:#Y)?(?:#M)?(?:#W)?(?:#D)?(?:T(?=.)(?:#H)?(?:#M)?(?:#S)?)?".replace(
        "#", r"([0-9]{1,12}(?:\.[0-9]{1,9})?)"
    )
)
_UNITS_MS = (365 * DAY_MS, 30 * DAY_MS, 7 * DAY_MS, DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS)
_NO_PAYLOAD = Raw(b"{}")


class _Data(Struct):
    payload: Raw
    priority: Any = None


_data = jsontext.Reader(_Data)


class Request(Struct, gc=False):
    job_type: str
    #: None if it is missing. It may not be valid.
    id: str | None
    has_valid_id: bool
    fingerprint: bytes
    payload: Raw = _NO_PAYLOAD
    priority: int = DEFAULT_PRIORITY
    expire_after_ms: int | None = None
    #: Why its job is to be rejected.
    fault: str | None = None
    message_id: str = ""
    publish_time: str = ""


def job_request_id(record_id: str | int, job_type: str, increment: int = 1) -> str:
    """An id such as `personA_enrichMobile_1`. Raise the increment to ask for the job afresh."""
    if not isinstance(record_id, str | int) or record_id == "":
        raise InvalidJobIdError(f"record_id must be text or an integer, not {record_id!r:.80}.")
    if type(increment) is not int or increment < 0:
        raise InvalidJobIdError(f"increment must be a whole number, not {increment!r:.80}.")
    return check_id(f"{record_id}_{check_name('A job type', job_type)}_{increment}")


def is_id(id: object) -> bool:
    return isinstance(id, str) and _ID.fullmatch(id) is not None


def check_id(id: str) -> str:
    if not is_id(id):
        raise InvalidJobIdError(f"{ID_RULE}, not {id!r:.300}.")
    return id


def is_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def check_name(what: str, name: str) -> str:
    if not is_name(name):
        raise InvalidInput(f"{what} is 1 to 100 letters, digits or - _, not {name!r:.120}.")
    return name


def dump_payload(value: Any) -> bytes:
    """A user's value as JSON that any reader of ours can read back."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(mode="json", by_alias=True)
    return _check_payload(jsontext.dump(value))


def from_values(asked: JobRequest) -> Request:
    """A caller in Python is told of a fault at once, and its id stays unused."""
    payload = dump_payload(asked.payload)
    expire_after = asked.expire_after
    return Request(
        check_name("A job type", asked.job_type),
        check_id(asked.id),
        True,
        _fingerprint(asked.job_type, payload),
        Raw(payload),
        _check_priority(asked.priority),
        None if expire_after is None else duration_ms("expire_after", expire_after),
    )


def from_message(job_type: str, message: Message, prefix: str) -> Request:
    """Never raises, since a broker would only deliver the message again."""
    id = message.attributes.get(prefix + REQUEST_ID)
    request = Request(job_type, id and clip(id), is_id(id), b"")
    request.message_id, request.publish_time = clip(message.id), clip(message.publish_time)
    try:
        data = _data.parse(message.data)
        payload = _check_payload(bytes(data.payload))
        request.fingerprint, request.payload = _fingerprint(job_type, payload), Raw(payload)
        if data.priority is not None:
            request.priority = _check_priority(data.priority)
        if (expire_after := message.attributes.get(prefix + EXPIRE_AFTER)) is not None:
            request.expire_after_ms = _parse_duration(prefix + EXPIRE_AFTER, expire_after)
    except InvalidInput as error:
        request.fault = clip(str(error))
        request.fingerprint = request.fingerprint or digest(job_type, "unreadable", message.data)
    return request


def to_message(asked: JobRequest, prefix: str) -> Message:
    request = from_values(asked)
    attributes = {prefix + REQUEST_ID: asked.id}
    if request.expire_after_ms:
        days, rest_ms = divmod(request.expire_after_ms, DAY_MS)
        seconds = f"T{rest_ms / 1000:.8g}S" if rest_ms else ""
        attributes[prefix + EXPIRE_AFTER] = f"P{days}D{seconds}"
    return Message(jsontext.encode(_Data(request.payload, request.priority)), attributes)


def each_checked(
    requests: Iterable[JobRequest | tuple[Any, ...]], check: Callable[[JobRequest], T]
) -> list[T]:
    """Check a whole batch. An error names the place of the request that caused it."""
    checked = []
    for place, asked in enumerate(requests):
        if place == MAX_BATCH:
            raise TooLarge(f"A batch may hold {MAX_BATCH:,} requests. Split it.")
        if isinstance(asked, tuple | list) and 3 <= len(asked) <= 5:
            asked = JobRequest(*asked)
        try:
            if not isinstance(asked, JobRequest):
                raise InvalidInput("Pass a JobRequest, or a tuple (job_type, id, payload).")
            checked.append(check(asked))
        except InvalidInput as error:
            raise type(error)(f"Request {place}: {error}") from None
    return checked


def clip(text: str) -> str:
    """Valid text that fits in a Pub/Sub attribute."""
    return text.encode(errors="replace")[:_MAX_ATTRIBUTE_BYTES].decode(errors="ignore")


def _check_payload(text: bytes) -> bytes:
    if len(text) > MAX_PAYLOAD_BYTES:
        raise TooLarge(f"A payload may have {MAX_PAYLOAD_BYTES:,} bytes, not {len(text):,}.")
    jsontext.check_depth(text)
    try:
        decode_value(text)
    except (ValueError, ArithmeticError) as error:
        raise InvalidInput(f"The payload is not valid JSON: {error}.") from None
    return text


def _fingerprint(job_type: str, payload: bytes) -> bytes:
    if not payload.startswith(b"{"):
        raise InvalidInput("The payload must be a JSON object.")
    return digest(job_type, canonical_json(payload))


def _check_priority(priority: object) -> int:
    if type(priority) is not int or not 0 <= priority <= 100:
        raise InvalidInput(f"priority must be a whole number from 0 to 100, not {priority!r:.40}.")
    return priority


def _parse_duration(name: str, text: str) -> int:
    amounts = match.groups("0") if (match := _DURATION.fullmatch(text)) else ()
    total_ms = sum(float(amount) * unit for amount, unit in zip(amounts, _UNITS_MS, strict=False))
    try:
        return duration_ms(name, total_ms / 1000)
    except ConfigurationError:
        raise InvalidInput(
            f"{name} must be an ISO 8601 duration from 1 ms to 100 years, such as P1DT12H, "
            f"not {text!r:.40}."
        ) from None
