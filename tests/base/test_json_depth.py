"""`check_depth` works on whole strings, so it is held to a plain count."""

import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward import InvalidInput
from onceward._base.jsontext import MAX_DEPTH, check_depth, dump
from tests.core.models.machine import SEEDED
from tests.core.models.values import json_values, spell

seeded = settings(SEEDED, max_examples=200)
randoms = st.randoms(use_true_random=True)
SIBLINGS = [[], {}, [[[]]], "[[[", "]]]", '"[', "\\", '\\"]', "", {"[": {"}": ""}}]


def depth(value):
    if isinstance(value, list | dict):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


def bury(value, levels, random):
    for _ in range(levels):
        items = [value, *random.choices(SIBLINGS, k=random.randint(0, 2))]
        random.shuffle(items)
        value = items if random.random() < 0.5 else dict(zip('["\\', items, strict=False))
    return value


def is_refused(text):
    try:
        check_depth(text.encode())
    except InvalidInput:
        return True
    return False


@seeded
@given(json_values, st.integers(MAX_DEPTH - 5, MAX_DEPTH + 1) | st.integers(0, 150), randoms)
def test_json_is_refused_exactly_when_it_is_too_deep(core, levels, random):
    value = bury(core, levels, random)
    assert is_refused(spell(value, random)) == (depth(value) > MAX_DEPTH)


@seeded
@given(st.sampled_from(["", "]", "}" * 70, '"', "\\", "]" * 300]), randoms)
def test_text_that_breaks_off_far_too_deep_is_refused_before_a_parser_gets_there(ending, random):
    text = json.dumps(bury("core", 2 * MAX_DEPTH + 1, random))
    assert is_refused(text.partition('"core"')[0] + ending)


@pytest.mark.parametrize("number", [float("nan"), float("inf"), Decimal("NaN"), Decimal("-Inf")])
def test_a_number_that_json_lacks_is_refused(number):
    with pytest.raises(InvalidInput, match=r"NaN|Infinity"):
        dump({"amounts": [1, number]})
    assert dump(["NaN", "Infinity", None]) == b'["NaN","Infinity",null]'
