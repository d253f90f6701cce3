"""Array literals, because the driver converts a list one element at a time."""

from collections.abc import Iterable


def array_of(numbers: Iterable[object]) -> str:
    return f"{{{','.join(map(str, numbers))}}}"


def nullable_array_of(numbers: Iterable[int | None]) -> str:
    return array_of("NULL" if number is None else number for number in numbers)


def uuids_of(hashes: Iterable[bytes]) -> str:
    return f"{{{b''.join(hashes).hex(',', 16)}}}"
