"""Digests of values: equal values agree in every process, and different values differ."""

import dataclasses
import re
import sys
from collections.abc import Mapping, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from hashlib import blake2b
from math import isfinite
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from onceward._base.errors import InvalidInput
from onceward._base.jsontext import MAX_DEPTH, check_depth

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
#: Whole numbers take an exponent from this many digits on, so that 1e999999 stays short.
_PLAIN_DIGITS = 40
_PLAIN_LIMIT = 10**_PLAIN_DIGITS
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
#: A string matches even if it is never closed, or each quote inside it would start a new scan.
_STRING_OR_LONG_INTEGER = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"?|(?<![\d.eE+])(?<![eE]-)(\d{41,}+)(?![.eE])'
)
#: How the multi-valued mappings of web frameworks give all of a name's values.
_LIST_GETTERS = ("getlist", "get_list", "getall")
_LONGEST_ITEM = 256
_TEXT = frozenset({str})
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

_new_hasher = blake2b(digest_size=16).copy  # Copying is cheaper than making one.
_pack = msgspec.msgpack.Encoder().encode
_canonical = msgspec.json.Encoder(decimal_format="number", order="deterministic").encode


def digest(*parts: object) -> bytes:
    """16 bytes that stand for these strings, bytes and lists, with their boundaries kept."""
    hasher = _new_hasher()
    hasher.update(_pack(parts))
    return hasher.digest()


def _canonical_number(written: str | int | Decimal) -> int | Decimal:
    number = Decimal(written).normalize(_EXACT)
    if number.adjusted() < _PLAIN_DIGITS and number == number.to_integral_value():
        return int(number)
    return number


def _canonical_text(written: str) -> int | Decimal:
    """For a number that is written with a point or an exponent."""
    if written[-1] == "0" or "e" in written or "E" in written:
        return _canonical_number(written)
    return Decimal(written)  # It ends in a fraction that cannot be shortened.


_decode = msgspec.json.Decoder(float_hook=_canonical_text).decode


def canonical_json(text: bytes) -> bytes:
    """One spelling for each JSON value. Raises `ValueError` if the text is not JSON."""
    check_depth(text)
    if b"0" * (_PLAIN_DIGITS + 1) in text.translate(_DIGITS_TO_ZERO):
        # An exponent sends a long integer through the same hook as its other spellings.
        text = _STRING_OR_LONG_INTEGER.sub(lambda m: m[0] + b"e0" if m[1] else m[0], text)
    try:
        return _canonical(_decode(text))
    except ArithmeticError:
        raise InvalidInput("The JSON holds a number with too large an exponent.") from None


def canonical_value(value: object) -> bytes:
    """One spelling for each Python value. Raises `InvalidInput` if it has no stable form."""
    try:
        return _canonical(_plain(value, 0))
    except UnicodeEncodeError:
        raise InvalidInput("A string holds a lone surrogate, so it is not valid text.") from None


def derive_key(*parts: object) -> str:
    """A key that is the same for equal parts, in every process and release."""
    if not parts:
        raise InvalidInput("derive_key() needs at least one part, such as a record's id.")
    return digest(canonical_value(parts)).hex()


def _plain(value: Any, depth: int) -> object:
    """Reduce to JSON. Every array opens with a tag, so that no two types can be confused."""
    kind = type(value)
    if kind is str or kind is bool or value is None or (kind is int and abs(value) < _PLAIN_LIMIT):
        return value
    if depth > MAX_DEPTH:
        raise InvalidInput(f"The value is nested past {MAX_DEPTH} levels, or holds itself.")
    depth += 1
    if kind is dict:
        return _mapping(value, depth)
    if kind is float and isfinite(value):
        return _canonical_text(repr(value))
    if kind is not list and isinstance(value, Mapping):
        return _mapping(_whole(value), depth)
    if isinstance(value, (list, tuple)):
        return ["list", *[_plain(item, depth) for item in value]]
    if isinstance(value, Enum):
        return _plain(value.value, depth)
    if isinstance(value, int | float | Decimal):
        number = Decimal(float.__repr__(value) if isinstance(value, float) else value)
        return _canonical_number(number) if number.is_finite() else ["number", str(number)]
    if isinstance(value, Set):
        return _unordered("set", value, depth)
    if (fields := _fields(value)) is not None:
        return _plain(fields, depth)
    return _scalar(value)


def _mapping(value: Mapping[Any, Any], depth: int) -> object:
    if not _TEXT.issuperset(map(type, value)):
        if not all(isinstance(name, str) for name in value):
            return _unordered("map", value.items(), depth)
        # A StrEnum's member equals its plain text.
        value = {str.__str__(name): item for name, item in value.items()}
    return {
        name: item if type(item) is str else _plain(item, depth) for name, item in value.items()
    }


def _whole(value: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A form or query shows only one value of a repeated field, unless it is asked for all."""
    for getter in _LIST_GETTERS:
        if hasattr(type(value), getter):
            return {name: getattr(value, getter)(name) for name in value}
    return value


def _unordered(tag: str, items: Any, depth: int) -> list[str]:
    spellings = (_canonical(_plain(item, depth)) for item in items)
    # Each level escapes the one inside it again, so a long item gives way to its digest.
    short = (s.decode() if len(s) <= _LONGEST_ITEM else f"#{digest(s).hex()}" for s in spellings)
    return [tag, *sorted(short)]


def _fields(value: Any) -> dict[str, object] | None:
    """The fields of a record. Its class is left out, so that it may be moved or renamed."""
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        tag = value.__struct_config__.tag
        return fields if tag is None else {**fields, "": tag}
    if hasattr(value, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    if hasattr(value, "__pydantic_fields_set__"):
        return dict(iter(value))
    return None


def _scalar(value: object) -> object:
    match value:
        case str():
            return str.__str__(value)
        case bytes() | bytearray() | memoryview():
            return ["bytes", value.hex()]
        case UUID():
            return ["uuid", value.hex]
        case datetime() if value.utcoffset() is not None:
            try:
                return ["time", value.astimezone(UTC).isoformat()]
            except OverflowError:  # In UTC it is outside the years 1 to 9999.
                return ["time", (value - _EPOCH) // _MICROSECOND]
        case date() | time():
            return ["time", value.isoformat()]
        case timedelta():
            return ["duration", value // _MICROSECOND]
        case PurePath():
            return ["path", value.as_posix()]
    if name := _sentinel_name(value):
        return ["sentinel", name]
    raise InvalidInput(f"A value of type {type(value).__qualname__} has no stable form.")


def _sentinel_name(value: object) -> str | None:
    """A library's marker for "not given" holds nothing, so its name says all there is to say."""
    kind = type(value)
    if isinstance(value, type):  # As Django REST framework's `empty` is.
        has_parts = any(name[:2] != "__" or callable(part) for name, part in vars(value).items())
        return None if has_parts or value.__bases__ != (object,) else value.__qualname__
    if kind.__name__.lower().endswith("sentinel") and " at 0x" not in repr(value):
        return f"{kind.__name__} {value!r}"
    try:  # How it would be pickled also shows the state of a type that is written in C.
        recipe = value.__reduce_ex__(2)
    except Exception:
        return None
    if kind is object or callable(value):
        return None
    if isinstance(recipe, str):
        return recipe
    if recipe[1] not in ((), (kind,)) or any(recipe[2:]):
        return None
    if not value:
        return kind.__qualname__
    # Only a name in its own module tells it from other instances.
    names = vars(sys.modules.get(kind.__module__, kind))
    return min((name for name, found in list(names.items()) if found is value), default=None)
