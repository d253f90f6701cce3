"""JSON with exact numbers, and bounded nesting and size. Fractions are read as `Decimal`."""

import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Generic, TypeVar

import msgspec

from onceward._base.errors import InvalidInput, TooLarge

T = TypeVar("T")

MAX_DEPTH = 64
#: Covers every float, and keeps exact sums of stored numbers small.
MAX_EXPONENT = 400
#: Names and values in one text. Each takes up to 120 bytes once parsed, however short it is.
MAX_VALUES = 1_000_000

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_NOT_SEPARATOR = bytes(set(range(256)) - set(b"[{,:"))
_NOT_SEPARATOR_OR_QUOTE = _NOT_SEPARATOR.replace(b'"', b"")
_SLICE_BYTES = 256 * 1024
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")

#: For values that are already known to be valid JSON.
encode = msgspec.json.Encoder(decimal_format="number").encode


def exact_number(text: str) -> Decimal:
    try:
        number = Decimal(text)
        if number.is_finite() and abs(number.adjusted()) <= MAX_EXPONENT >= len(text):
            return number
    except ArithmeticError:
        pass
    raise ValueError(
        f"The number {text[:40]} is out of range: its length and exponent may reach {MAX_EXPONENT}"
    )


class Reader(Generic[T]):
    """Reads JSON as one type."""

    def __init__(self, shape: type[T]) -> None:
        #: For text that we wrote ourselves.
        decoder = msgspec.json.Decoder(shape, float_hook=exact_number)
        self.trusted: Callable[[bytes], T] = decoder.decode

    def parse(self, text: bytes) -> T:
        """Read text from outside, or raise `InvalidInput` naming the place and the cause."""
        check_depth(text)
        try:
            return self.trusted(text.removeprefix(b"\xef\xbb\xbf"))
        except msgspec.ValidationError as error:
            raise InvalidInput(f"{error}.") from None
        except ValueError as error:
            raise InvalidInput(f"This is not valid JSON: {error}.") from None

    def convert(self, value: object) -> T:
        """Hold a Python value to the same rules as text."""
        return self.parse(dump(value))


def dump(value: object) -> bytes:
    """Encode a user's value, or raise `InvalidInput` if JSON cannot hold it."""
    try:
        text = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The value cannot be written as JSON: {error}.") from None
    # msgspec writes NaN and the infinities as null, which would lose them silently.
    if b"null" in text and _holds_non_finite(msgspec.to_builtins(value, builtin_types=_BINARY)):
        raise InvalidInput("The value holds NaN or an infinity, which JSON cannot express.")
    return text


_BINARY = (bytes, bytearray, memoryview)


def _holds_non_finite(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_holds_non_finite, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_holds_non_finite, value))
    return isinstance(value, float) and not math.isfinite(value)


def count_values(text: bytes) -> int:
    """No fewer than the names and values inside the text. Raises if they are too many to parse."""
    count = len(text.translate(None, _NOT_SEPARATOR))
    if count > MAX_VALUES:  # Perhaps most of them are in strings.
        count = len(_outside_strings(text, None, _NOT_SEPARATOR_OR_QUOTE))
    if count > MAX_VALUES:
        raise TooLarge(f"The JSON holds over {MAX_VALUES:,} names and values. Send less at a time.")
    return count


def _outside_strings(text: bytes, table: bytes | None, dropped: bytes) -> bytes:
    """Like `translate`, less what is in strings. Quotes must not be among the dropped."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Dropping adjacent quotes in pairs leaves every mark on its side of a string.
    marks = text.translate(table, dropped).replace(b'""', b"")
    if b'"' not in marks:
        return marks
    kept, in_string = [], 0
    for start in range(0, len(marks), _SLICE_BYTES):  # Splitting all at once takes much memory.
        parts = marks[start : start + _SLICE_BYTES].split(b'"')
        kept.append(b"".join(parts[in_string::2]))
        in_string = (in_string + len(parts) - 1) % 2
    return b"".join(kept)


def check_depth(text: bytes) -> None:
    """Refuse what is too deep or too dense to parse. Works on whole strings, for speed."""
    if len(text) < 4096 and text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return
    if len(text) > MAX_VALUES:
        count_values(text)
    brackets = _outside_strings(text, _ONE_KIND_OF_BRACKET, _NOT_STRUCTURE)
    for depth in range(MAX_DEPTH + 1):
        # With no pair left, any brackets are ones that were never closed.
        pairs_left = b"[]" in brackets
        too_deep = b"[" * (MAX_DEPTH + 1 - depth) + b"]" if pairs_left else b"[" * (MAX_DEPTH + 1)
        if too_deep in brackets:
            raise InvalidInput(f"The JSON is nested past {MAX_DEPTH} levels. Flatten it.")
        if not pairs_left:
            return
        brackets = brackets.replace(b"[]", b"")  # Peels off the innermost level.
