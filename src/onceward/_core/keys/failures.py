"""Exceptions as outcomes, and back again."""

import typing
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from onceward._base import jsontext
from onceward._base.errors import ConfigurationError, PreviousAttemptFailed
from onceward._core.keys.outcome import MAX_RESULT_BYTES, Outcome

ExceptionKinds = tuple[type[Exception], ...]
#: As users give them.
ExceptionTypes = type[Exception] | ExceptionKinds

_MAX_MESSAGE_LENGTH = 1000


class _Failure(Struct, omit_defaults=True):
    #: The type's name, and the exception's text after a colon.
    message: str
    #: For a type in `reraise`: the names of its classes, the nearest first, and its plain data.
    types: list[str] = []
    args: list[msgspec.Raw] = []
    attributes: dict[str, msgspec.Raw] = {}


def exception_kinds(option: str, given: object) -> ExceptionKinds:
    kinds = tuple(given) if isinstance(given, Collection) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise ConfigurationError(f"{option} must hold kinds of Exception, not {given!r}.")
    return kinds


def failure(error: Exception, reraise: ExceptionKinds = ()) -> Outcome:
    text = type(error).__qualname__
    with suppress(Exception):  # A broken __str__ must not keep the failure from being recorded.
        text = f"{text}: {error}".removesuffix(": ")
    record = _Failure(text[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode())
    body = jsontext.encode(record)
    if isinstance(error, reraise):
        record.types = [kind.__qualname__ for kind in type(error).__mro__]
        record.args = [_plain(value) or msgspec.Raw(b"null") for value in error.args]
        fields = {name: getattr(error, name, None) for name in _field_names(error)}
        record.attributes = {name: raw for name, value in fields.items() if (raw := _plain(value))}
        if len(whole := jsontext.encode(record)) <= MAX_RESULT_BYTES:
            body = whole
    return Outcome(500, [], body)


def replayed_error(name: str, outcome: Outcome, reraise: ExceptionKinds) -> Exception:
    try:
        record = msgspec.json.decode(outcome.body or b"", type=_Failure)
    except ValueError:  # It was not kept.
        record = _Failure("")
    known = {kind.__qualname__: kind for listed in reraise for kind in _family(listed)}
    for type_name in record.types:
        if type_name in known:
            with suppress(Exception):
                return _rebuilt(known[type_name], record)
    return PreviousAttemptFailed(
        f"The first attempt at {name!r} with this key failed"
        f"{record.message and f' ({record.message})'}. It will not run again. "
        "Check whether it took effect before you use a new key.",
        record.message.partition(":")[0].rpartition(".")[2] or None,
    )


def _field_names(error: Exception) -> list[str]:
    slots = [name for kind in type(error).__mro__ for name in getattr(kind, "__slots__", ())]
    of_the_system = ["errno", "strerror"] if isinstance(error, OSError) and error.errno else []
    return [name for name in (*vars(error), *slots, *of_the_system) if not name.startswith("__")]


def _plain(value: object) -> msgspec.Raw | None:
    try:
        return msgspec.Raw(jsontext.dump(msgspec.to_builtins(value)))
    except Exception:
        return None


def _family(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)


def _rebuilt(kind: type[Exception], record: _Failure) -> Exception:
    """Its `__init__` is not called, since that need not take what the exception keeps."""
    error = kind.__new__(kind)
    error.args = tuple(map(msgspec.json.decode, record.args))
    hints: dict[str, Any] = {}
    for annotated in (kind.__init__, kind):
        with suppress(NameError, TypeError):
            hints |= typing.get_type_hints(annotated)
    for name, raw in record.attributes.items():
        try:
            value = msgspec.json.decode(raw, type=hints.get(name, Any))
        except (TypeError, ValueError):
            value = msgspec.json.decode(raw)
        object.__setattr__(error, name, value)
    return error
