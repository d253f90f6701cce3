"""JSON values with exact numbers, and the many ways to spell each."""

import json
from decimal import Decimal
from fractions import Fraction

from hypothesis import strategies as st

#: Digits around the places where floats, machine integers and plain spellings end.
_digits = st.one_of(
    st.integers(-11, 11),
    st.builds(
        lambda base, step, sign: sign * (base + step),
        st.sampled_from([2**53, 2**63, 2**64, 10**39, 10**40, 10**41]),
        st.integers(-1, 1),
        st.sampled_from([1, -1]),
    ),
)
numbers = st.builds(
    lambda digits, power: Decimal(f"{digits}e{power}"),
    _digits,
    st.sampled_from([0, 0, 0, 1, -1, -20, 39, 40, 400]),
)
texts = st.text('a1"\\[]{}/\0\né😀', max_size=4) | st.just("1" * 45)
json_values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def meaning(value):
    """Equal exactly when two JSON values are. Python itself takes True for 1."""
    if isinstance(value, dict):
        return "object", frozenset((name, meaning(item)) for name, item in value.items())
    if isinstance(value, list):
        return "array", tuple(map(meaning, value))
    return type(value), Fraction(value) if isinstance(value, Decimal) else value


def spell(value, random):
    """The value as JSON text, with any order, spacing, escapes and notation."""
    space = random.choice(["", "", " ", "\r\n\t"])
    if isinstance(value, dict):
        members = random.sample(list(value.items()), len(value))
        inside = ",".join(f"{spell(name, random)}:{spell(item, random)}" for name, item in members)
        return f"{space}{{{inside}{space}}}"
    if isinstance(value, list):
        return f"[{space}{','.join(spell(item, random) for item in value)}]"
    if isinstance(value, Decimal):
        return space + _spell_number(value, random)
    return json.dumps(value, ensure_ascii=random.random() < 0.5) + space


def _spell_number(number, random):
    sign, digits, power = number.as_tuple()
    shift, padding = random.choice([-2, 0, 1, 45]), random.choice(["", "0" * 45])
    if random.random() < 0.4:
        return f"{number:f}"
    mantissa = f"{Decimal((sign, digits, power - shift)):f}"
    return f"{mantissa}{random.choice('eE')}{'-' if shift < 0 else '+'}{padding}{abs(shift)}"


@st.composite
def near_misses(draw, value):
    """The value with one part replaced."""
    if isinstance(value, list | dict) and value and draw(st.integers(0, 3)):
        place = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        changed = value.copy()
        changed[place] = draw(near_misses(value[place]))
        return changed
    if isinstance(value, Decimal) and draw(st.booleans()):
        sign, digits, power = value.as_tuple()
        return Decimal((sign, (*digits[:-1], digits[-1] ^ 1), power))
    return draw(st.sampled_from([[value], str(value)]) | json_values)


json_pairs = json_values.flatmap(lambda value: st.tuples(st.just(value), near_misses(value)))
