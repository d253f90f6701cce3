"""Python results and exceptions as outcomes, and back again as the annotated type."""

import inspect
import logging
import types
import typing
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import Any

import msgspec

from onceward._base import jsontext
from onceward._base.errors import ConfigurationError, ResultNotStored
from onceward._core.keys.failures import ExceptionKinds, replayed_error
from onceward._core.keys.outcome import MAX_RESULT_BYTES, Headers, Outcome
from onceward._core.keys.outlines import outline_of

log = logging.getLogger(__name__)

NOT_STORED = Outcome(200, [], None)

#: Says which member of a union the result was, where JSON alone cannot.
_MEMBER = b"onceward-type"
_PYDANTIC_MASK = b'"**********"'


class Results:
    """The results of one operation."""

    def __init__(self, name: str, annotation: Any, reraise: ExceptionKinds = ()) -> None:
        self._name = name
        self._reraise = reraise
        self._unproven = True
        is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
        members = typing.get_args(annotation) if is_union else (annotation,)
        self.may_be_none = None in members or types.NoneType in members
        try:
            self._decoders = {b"": _decoder(name, annotation)}
        except ConfigurationError:
            self._decoders = {_type_name(member): _decoder(name, member) for member in members}
        self.outline = outline_of(annotation)

    def record(self, result: object) -> Outcome:
        """Never raises, since the work is done whether or not its result can be kept."""
        try:
            body = jsontext.dump(msgspec.to_builtins(result, enc_hook=_to_plain))
            if len(body) > MAX_RESULT_BYTES:
                raise ValueError(f"It is longer than {MAX_RESULT_BYTES:,} bytes.")
        except Exception as error:
            log.warning("A result of %r cannot be kept for retries: %s", self._name, error)
            return NOT_STORED
        headers: Headers = []
        if len(self._decoders) > 1:
            names = map(_type_name, type(result).__mro__)
            headers = [(_MEMBER, name) for name in names if name in self._decoders][:1]
        outcome = Outcome(200, headers, body)
        if self._unproven:
            self._unproven = False
            self._warn_unless_faithful(result, outcome)
        return outcome

    def replay(self, outcome: Outcome) -> Any:
        if outcome.status >= 400:
            raise replayed_error(self._name, outcome, self._reraise)
        reason = "was not kept"
        if outcome.body is not None:
            member = outcome.headers and self._decoders.get(outcome.headers[0][1])
            for decoder in [member] if member else self._decoders.values():
                try:
                    return decoder.decode(outcome.body)
                except ValueError as error:
                    reason = f"does not fit the declared type ({error})"
        raise ResultNotStored(
            f"The first attempt at {self._name!r} with this key is done, but its result {reason}. "
            "It will not run again: look its result up instead."
        )

    def _warn_unless_faithful(self, result: object, outcome: Outcome) -> None:
        with suppress(Exception):
            if self.replay(outcome) == result:
                return
        log.warning(
            "A replay of %r will not equal its first result. Declare the result's exact type.",
            self._name,
        )


def _decoder(name: str, annotation: Any) -> msgspec.json.Decoder[Any]:
    try:
        return msgspec.json.Decoder(annotation, dec_hook=_from_plain)
    except (TypeError, NameError) as error:
        raise ConfigurationError(
            f"A result of {name!r} could not be replayed as {annotation}: {error}. "
            "Declare another type, or pass store_result=False."
        ) from None


def _type_name(kind: Any) -> bytes:
    return getattr(typing.get_origin(kind) or kind, "__name__", str(kind)).encode()


def _to_plain(value: Any) -> object:
    if isinstance(value, PurePath):
        return str(value)
    if not hasattr(value, "__pydantic_fields_set__"):
        raise TypeError(f"JSON cannot hold a value of type {type(value).__qualname__}.")
    plain = _dump_model(value)
    # A masked secret, or a validator that changes its input each time, would replay a wrong value.
    again = _from_plain(type(value), plain)
    if again != value and (_PYDANTIC_MASK in jsontext.encode(plain) or _dump_model(again) != plain):
        raise ValueError(f"{type(value).__qualname__} does not survive its own JSON form.")
    return plain


def _dump_model(model: Any) -> object:
    kind: Any = type(model)
    return model.model_dump(mode="json", by_alias=not _reads_names(kind), round_trip=True)


@cache
def _reads_names(kind: Any) -> bool:
    """Before 2.11, pydantic reads a field only by its alias."""
    return "by_name" in inspect.signature(kind.model_validate_json).parameters


def _from_plain(kind: Any, plain: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        by_name = {"by_alias": False, "by_name": True} if _reads_names(kind) else {}
        return kind.model_validate_json(jsontext.encode(plain), **by_name)
    # msgspec checks what this gives, so `object` and abstract types pass if plain data fits them.
    return kind(plain) if isinstance(kind, type) and issubclass(kind, PurePath) else plain
