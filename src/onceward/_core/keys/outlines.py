"""The outline of a function's return type, which its key keeps.

An operator's tools do not have the application's code. With the outline they can still refuse a
result that no retry could read. As JSON, it is the name of a plain type, an object of fields whose
optional names end in "?", or a list that opens with "list", "dict", "or" or "in".
"""

import datetime
import decimal
import uuid
from contextlib import suppress
from enum import Enum
from typing import Any

import msgspec
from msgspec import inspect as types

from onceward._base import jsontext
from onceward._base.errors import InvalidInput

#: Every running key holds a copy, so a larger outline loses its deepest levels.
_MAX_BYTES = 1000
_MAX_DEPTH = 6

_PLAIN: dict[str, tuple[type[types.Type], Any]] = {
    "any": (types.AnyType, Any),
    "null": (types.NoneType, None),
    "bool": (types.BoolType, bool),
    "int": (types.IntType, int),
    "float": (types.FloatType, float),
    "str": (types.StrType, str),
    "bytes": (types.BytesType, bytes),
    "decimal": (types.DecimalType, decimal.Decimal),
    "uuid": (types.UUIDType, uuid.UUID),
    "datetime": (types.DateTimeType, datetime.datetime),
    "date": (types.DateType, datetime.date),
    "time": (types.TimeType, datetime.time),
    "duration": (types.TimeDeltaType, datetime.timedelta),
}
_NAMES = {kind: name for name, (kind, _) in _PLAIN.items()}


def outline_of(annotation: Any) -> bytes | None:
    """None if anything would fit."""
    for depth in range(_MAX_DEPTH, 0, -1):
        outline = _of_annotation(annotation, depth)
        if len(packed := msgspec.json.encode(outline)) <= _MAX_BYTES:
            return None if outline == "any" else packed
    return None


def check_fits(body: bytes, outline: bytes, name: str) -> None:
    if problem := _misfit(msgspec.json.decode(body), msgspec.json.decode(outline), "$"):
        raise InvalidInput(
            f"The result does not fit what {name!r} returns: {problem}. If its return type has "
            "changed since, force the change (--force)."
        )


def _of_annotation(annotation: Any, depth: int) -> object:
    with suppress(TypeError, NameError):
        return _outline(types.type_info(annotation), depth)
    if members := getattr(annotation, "__args__", None):  # A union that msgspec cannot tell apart.
        is_union = type(annotation).__name__ in ("UnionType", "_UnionGenericAlias", "Union")
        return ["or", *(_of_annotation(m, depth) for m in members)] if is_union else "any"
    return "any"


def _outline(kind: types.Type, depth: int) -> object:
    if type(kind) in _NAMES or depth == 0:
        return _NAMES.get(type(kind), "any")
    match kind:
        case types.Metadata():
            return _outline(kind.type, depth)
        case types.UnionType():
            return ["or", *(_outline(member, depth) for member in kind.types)]
        case types.LiteralType():
            return ["in", *kind.values]
        case types.EnumType() if kind.cls._missing_.__func__ is Enum._missing_.__func__:  # type: ignore[attr-defined]
            return ["in", *(member.value for member in kind.cls)]
        case types.CollectionType():
            return ["list", _outline(kind.item_type, depth - 1)]
        case types.TupleType() | types.NamedTupleType() | types.StructType(array_like=True):
            return ["list", "any"]
        case types.DictType():
            return ["dict", _outline(kind.value_type, depth - 1)]
        case types.StructType() | types.DataclassType() | types.TypedDictType():
            return {
                field.encode_name + "?" * (not field.required): _outline(field.type, depth - 1)
                for field in kind.fields
            }
        case types.CustomType(cls=model) if not getattr(model, "__pydantic_root_model__", True):
            return {
                name + "?" * (not field.is_required()): _of_annotation(field.annotation, depth - 1)
                for name, field in model.model_fields.items()  # type: ignore[attr-defined]
            }
    return "any"


def _misfit(value: Any, outline: Any, place: str) -> str | None:
    """What is wrong with a JSON value, if anything."""
    parts: list[tuple[Any, Any, str]]
    match outline, value:
        case str(), _:
            try:
                msgspec.json.decode(jsontext.encode(value), type=_PLAIN[outline][1])
            except msgspec.ValidationError as error:
                return f"at {place}, {str(error)[0].lower()}{str(error)[1:]}"
            return None
        case ["in", *values], _:
            return None if value in values else f"{place} must be one of {values}"
        case ["or", *members], _:
            problems = [_misfit(value, member, place) for member in members]
            return None if None in problems else "; or ".join(map(str, problems))
        case ["list", inner], list():
            parts = [(item, inner, f"{place}[{at}]") for at, item in enumerate(value)]
        case ["dict", inner], dict():
            parts = [(item, inner, f"{place}.{name}") for name, item in value.items()]
        case dict(), dict():
            if missing := [name for name in outline if name[-1] != "?" and name not in value]:
                return f"{place} lacks the field {missing[0]!r}"
            fields = {name.removesuffix("?"): inner for name, inner in outline.items()}
            parts = [(value[n], fields[n], f"{place}.{n}") for n in fields if n in value]
        case ["list", _], _:
            return f"{place} must be a list"
        case _:
            fields = outline if isinstance(outline, dict) else {}
            return f"{place} must be an object" + f" with {', '.join(fields)}" * bool(fields)
    return next(filter(None, (_misfit(*part) for part in parts)), None)
