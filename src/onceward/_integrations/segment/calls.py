"""The calls in a request's body, read so that one bad value spoils only the call that holds it."""

import json
from typing import Any

from msgspec import Raw, Struct

from onceward._base import jsontext
from onceward._base.errors import InvalidInput, TooLarge
from onceward._core.events.batch import MAX_BATCH

#: Each dead letter gets a copy of its batch's context, which would multiply a body's size.
_MAX_SHARED_BYTES = 16 * 1024 * 1024

_any = jsontext.Reader[Any](Any)


class Unreadable(Struct):
    """A call that holds what we cannot store, such as the NaN that Python's library writes."""

    fields: Any
    text: str
    reason: str


class Envelope:
    """A body in any of Segment's shapes: one call, an array of calls, or `{"batch": [...]}`."""

    def __init__(self, body: bytes) -> None:
        self._fault: InvalidInput | None = None
        try:
            self._value = _any.parse(body)
        except TooLarge:
            raise
        except InvalidInput as fault:
            self._fault = fault
            try:
                self._value = json.loads(body, parse_int=Raw, parse_float=Raw, parse_constant=Raw)
            except (ValueError, RecursionError):
                raise fault from None
        self.write_key = _take_write_key(self._value)

    def calls(self) -> list[Any]:
        value = self._value
        if isinstance(value, dict):
            calls, context = value.get("batch", [value]), value.get("context")
        else:
            calls, context = value, None
        if not isinstance(calls, list):
            raise InvalidInput('Send one call, an array of calls, or {"batch": [calls]}.')
        if len(calls) > MAX_BATCH:
            raise InvalidInput(f"A batch may hold {MAX_BATCH:,} calls, not {len(calls):,}.")
        for call in calls:
            _take_write_key(call)
        try:
            if isinstance(context, dict) and "batch" in value:
                _share(context, calls)
            return list(map(_read_alone, calls)) if self._fault else calls
        except RecursionError:
            raise InvalidInput(str(self._fault)) from None


def _share(context: dict[str, Any], calls: list[Any]) -> None:
    """Merge a batch's context into each of its calls, whose own fields win."""
    if len(str(context)) * len(calls) > _MAX_SHARED_BYTES:
        raise TooLarge("The batch's context is too large for so many calls. Send fewer at a time.")
    for call in calls:
        if isinstance(call, dict) and isinstance(own := call.get("context") or {}, dict):
            call["context"] = context | own


def _take_write_key(value: object) -> object:
    """It is a secret, so it must not reach a dead letter."""
    return value.pop("writeKey", None) if isinstance(value, dict) else None


def _read_alone(call: Any) -> Any:
    text = _as_written(call)
    try:
        return _any.parse(text.encode())
    except InvalidInput as fault:
        return Unreadable(call, text, str(fault))


def _as_written(value: Any) -> str:
    """JSON text with the numbers as they came, and lone surrogates as escapes."""
    if isinstance(value, dict):
        members = [f"{json.dumps(name)}:{_as_written(member)}" for name, member in value.items()]
        return f"{{{','.join(members)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_as_written, value))}]"
    return bytes(value).decode() if isinstance(value, Raw) else json.dumps(value)
