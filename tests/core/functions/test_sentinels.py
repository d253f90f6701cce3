"""Libraries' markers for "not given" may be among a guarded function's arguments."""

import collections
import dataclasses
import inspect
import re
import threading
import types
from unittest import mock

import msgspec
import pydantic_core
import pytest

from onceward import InvalidInput, KeyReused, derive_key
from tests.core.functions.guards import guard


class UnsetType:
    """As Strawberry's and OpenAI's are."""

    def __bool__(self):
        return False


class Marker:
    pass


FIRST, SECOND = Marker(), Marker()
SENTINELS = [
    *(UnsetType(), FIRST, SECOND, ..., msgspec.UNSET, dataclasses.MISSING),
    *(pydantic_core.PydanticUndefined, inspect.Parameter.empty),
]


@dataclasses.dataclass
class Update:
    name: object


def test_each_sentinel_has_a_form_of_its_own():
    others = [None, False, "", "UNSET", "UnsetType", {}]
    assert len({derive_key(value) for value in [*SENTINELS, *others]}) == len(SENTINELS + others)
    assert derive_key(UnsetType()) == derive_key(UnsetType())


def test_a_retry_with_the_same_sentinel_replays(once):
    update = guard(once, lambda key, change: "updated")
    assert [update("k", Update(UnsetType())) for _ in range(2)] == ["updated"] * 2
    with pytest.raises(KeyReused):
        update("k", Update(None))


@pytest.mark.parametrize(
    "value",
    [
        *(object(), Marker(), UnsetType, len, lambda: 1, re.compile(""), threading.Lock()),
        *(collections.deque(), types.SimpleNamespace(a=1), iter([]), mock.Mock(), range(0)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_could_not_be_told_from_another_is_still_refused(value):
    with pytest.raises(InvalidInput, match="no stable form"):
        derive_key(value)
