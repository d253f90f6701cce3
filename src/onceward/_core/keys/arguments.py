"""The arguments of a guarded call: bound to their names, then reduced to a key and a digest."""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from inspect import BoundArguments, Parameter
from typing import Any, TypeVar
from uuid import UUID

from onceward._base.errors import ConfigurationError, InvalidInput
from onceward._base.fingerprint import canonical_value, digest
from onceward._core.keys.request import MAX_KEY_LENGTH
from onceward._core.mechanism import check_text

R = TypeVar("R")

KeyLike = str | int | UUID
#: Every parameter's value, in the order of the signature.
Arguments = dict[str, Any]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def key_text(key: object) -> str:
    if not isinstance(key, str):
        if not isinstance(key, int | UUID) or isinstance(key, bool):
            raise InvalidInput(
                f"The idempotency key must be a string, an integer or a UUID, not "
                f"{type(key).__name__}. To make one from several values, use derive_key()."
            )
        key = str(key)
    return str.__str__(check_text("The idempotency key", key, MAX_KEY_LENGTH))


class Parameters:
    def __init__(self, function: Callable[..., Any], ignore: Collection[str]) -> None:
        self._signature = inspect.signature(function)
        self._name = getattr(function, "__qualname__", "function")
        parameters = self._signature.parameters
        self._names = tuple(parameters)
        is_plain = all(parameter.kind in _POSITIONAL for parameter in parameters.values())
        #: How many arguments a call has that gives every parameter by its position.
        self._all_positional = len(parameters) if is_plain else None
        self._extras = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        if not self._extras and (unknown := self._ignored - parameters.keys()):
            raise ConfigurationError(f"ignore= names {min(unknown)!r}, which is not a parameter.")
        self._ignored |= {"self", "cls"}.intersection(list(parameters)[:1])
        self._compared = [
            (name, parameter.default, _spelling_of_default(parameter))
            for name, parameter in sorted(parameters.items())
            if name not in self._ignored and name != self._extras
        ]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if len(args) == self._all_positional and not kwargs:
            return dict(zip(self._names, args, strict=True))  # `inspect` takes a fifth of a replay.
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def fingerprint(self, arguments: Arguments) -> bytes:
        """Defaults are left out, so that adding an optional parameter keeps old keys valid."""
        parts: list[object] = []
        try:
            for name, default, default_spelling in self._compared:
                value = arguments[name]
                if value is not default and (text := canonical_value(value)) != default_spelling:
                    parts += name, text
            if self._extras:
                for name in sorted(arguments[self._extras].keys() - self._ignored):
                    parts += name, canonical_value(arguments[self._extras][name])
        except InvalidInput as error:
            raise InvalidInput(
                f"The argument {name!r} cannot be compared with a retry's. {error} "
                f"Pass plain data, or leave it out with ignore=({name!r},)."
            ) from None
        return digest(*parts)

    def adapt(self, callback: Callable[..., R]) -> Callable[[Arguments], R]:
        """Let a callback take all of the function's arguments, or name only those that it needs."""
        ours = self._signature.parameters
        with suppress(ValueError):  # Some built-ins, such as `str`, have no signature.
            theirs = inspect.signature(callback).parameters.values()
            names = [p.name for p in theirs if p.kind in _NAMED and p.name in ours]
            rest = [p for p in theirs if p.name not in names]
            if not rest and names == list(ours) and all(p.kind in _POSITIONAL for p in theirs):
                return lambda arguments: callback(*arguments.values())
            if not rest:
                return lambda arguments: callback(**{name: arguments[name] for name in names})
            if not self._extras and [p.kind for p in rest] == [Parameter.VAR_KEYWORD]:
                return lambda arguments: callback(**arguments)
        if self._all_positional is not None:
            return lambda arguments: callback(*arguments.values())

        def forward(arguments: Arguments) -> R:
            bound = BoundArguments(self._signature, arguments)
            return callback(*bound.args, **bound.kwargs)

        return forward


def _spelling_of_default(parameter: Parameter) -> bytes | None:
    try:
        return canonical_value(parameter.default)
    except InvalidInput:  # There is none, or it is a sentinel.
        return None
