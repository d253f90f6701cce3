"""Equal values agree, and different values differ: as JSON, as arguments and as requests."""

import gzip
import json
from dataclasses import make_dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, StrEnum
from urllib.parse import quote, quote_plus, urlencode

import httpx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from starlette.datastructures import QueryParams
from werkzeug.datastructures import MultiDict

from onceward import InvalidInput
from onceward._base.fingerprint import canonical_json, canonical_value, digest
from onceward._http.body import Body
from onceward._http.fingerprint import fingerprint
from onceward._http.head import Head
from tests.core.models.machine import SEEDED
from tests.core.models.values import json_pairs, json_values, meaning, numbers, spell, texts

seeded = settings(SEEDED, max_examples=200)
randoms = st.randoms(use_true_random=True)


@seeded
@given(json_values, randoms)
def test_every_spelling_of_json_agrees_and_keeps_the_value(value, random):
    [canonical] = {canonical_json(spell(value, random).encode()) for _ in range(4)}
    assert meaning(json.loads(canonical, parse_float=Decimal, parse_int=Decimal)) == meaning(value)


@seeded
@given(json_pairs, randoms)
def test_json_values_agree_only_if_equal(pair, random):
    equal = meaning(pair[0]) == meaning(pair[1])
    assert (len({canonical_json(spell(value, random).encode()) for value in pair}) == 1) == equal
    assert (len(set(map(canonical_value, pair))) == 1) == equal


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "text",
    [b"1" * 50 + b' "' + b'\\"' * 500_000, b"[[]," * 100_000, b"1e" + b"9" * 30],
    ids=["open string", "open arrays", "exponent"],
)
def test_broken_json_is_a_value_error_and_takes_no_age(text):
    with pytest.raises(ValueError, match="JSON"):
        canonical_json(text)


scalars = st.one_of(
    st.none(),
    numbers,
    texts | st.sampled_from(["list", "set", "bytes", "00"]),
    st.binary(max_size=1),
    st.uuids(),
    st.dates(),
    st.datetimes(timezones=st.none() | st.just(UTC)),
    st.timedeltas(),
)
hashables = st.recursive(
    scalars, lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3), max_leaves=4
)
arguments = st.recursive(
    hashables,
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.dictionaries(hashables, inner),
    max_leaves=4,
)


def rebuild(value, random):
    """An equal value, in another order and of other types."""
    if isinstance(value, dict | frozenset):
        order = random.sample(list(value), len(value))
        if isinstance(value, dict):
            return {rebuild(name, random): rebuild(value[name], random) for name in order}
        return frozenset(rebuild(item, random) for item in order)
    if isinstance(value, tuple):
        return tuple(rebuild(item, random) for item in value)
    if isinstance(value, Decimal) and value == int(value):
        return random.choice([int(value), Decimal(f"{int(value)}.00")])
    if isinstance(value, datetime) and value.tzinfo and 1 < value.year < 9999:
        return value.astimezone(timezone(timedelta(hours=random.randint(-12, 12))))
    if isinstance(value, str) and random.random() < 0.5:
        return StrEnum("Text", {"MEMBER": value}).MEMBER
    return value


@seeded
@given(arguments, randoms)
def test_equal_arguments_agree(value, random):
    twin = rebuild(value, random)
    assert twin == value
    assert canonical_value(twin) == canonical_value(value)


@seeded
@given(st.lists(arguments, min_size=2, max_size=6))
@example([("set", "1"), frozenset([1]), ("set", 1), {1: 2}, frozenset([(1, 2)]), ((1, 2),)])
@example([b"\0", ("bytes", "00"), "00", {}, (), frozenset()])
@example([datetime.min.replace(tzinfo=timezone(timedelta(hours=hours))) for hours in (1, 2)])
def test_different_arguments_differ(values):
    for one in values:
        for other in values:
            assert (canonical_value(one) == canonical_value(other)) == (one == other)


def test_a_member_is_the_same_name_as_its_value_only_if_it_equals_it():
    member = Enum("Colour", {"RED": "red"}).RED
    assert canonical_value({StrEnum("Colour", ["red"]).red: 1}) == canonical_value({"red": 1})
    assert canonical_value({member: 1, "red": 2}) != canonical_value({member: 3, "red": 2})


@pytest.mark.parametrize("kind", [QueryParams, MultiDict, httpx.QueryParams])
def test_every_value_of_a_repeated_field_counts(kind):
    forms = [kind([("item", item) for item in items]) for items in ("abc", "axc", "abc")]
    first, other, again = map(canonical_value, forms)
    assert first == again != other


def test_nested_sets_do_not_multiply_in_size():
    value = "text"
    for _ in range(20):
        value = frozenset([value])
    assert len(canonical_value(value)) < 1000


def test_a_record_counts_by_its_fields_and_a_cycle_is_refused():
    old, renamed = (make_dataclass(name, ["amount"]) for name in ("Order", "Purchase"))
    assert canonical_value(old(1)) == canonical_value(renamed(1.0)) != canonical_value(old(2))
    order = old(None)
    order.amount = [order]
    with pytest.raises(InvalidInput, match="holds itself"):
        canonical_value(order)


@seeded
@given(st.lists(st.lists(st.text("a:", max_size=2), max_size=3).map(tuple), unique=True))
def test_a_digest_keeps_the_boundaries_of_its_parts(lists):
    assert len({digest(*parts) for parts in lists}) == len(lists)


def request(content, content_type, *, query=b"", zipped=False, method="POST", path="/"):
    body = Body(1_000_000)
    body.add(gzip.compress(content) if zipped else content)
    headers = [(b"content-type", content_type), *[(b"content-encoding", b"gzip")] * zipped]
    return fingerprint(Head(method, path, query, headers), body)


@seeded
@given(json_pairs, randoms)
def test_json_requests_agree_only_if_equal(pair, random):
    def send(value):
        content_type = random.choice([b"application/json", b"Application/JSON; charset=utf-8"])
        return request(spell(value, random).encode(), content_type, zipped=random.random() < 0.5)

    one, other = pair
    assert send(one) == send(one)
    assert (send(one) == send(other)) == (meaning(one) == meaning(other))


field_lists = st.lists(
    st.tuples(st.sampled_from(["a", "b", "a b", "é&"]), st.text("a+ =&%", max_size=2)),
    min_size=1,
    max_size=3,
)


def by_name(fields):
    """Repeats of one name keep their order."""
    return sorted(fields, key=lambda field: field[0])


@seeded
@given(field_lists, field_lists, randoms)
def test_forms_and_queries_agree_only_if_their_fields_do(one, other, random):
    def send(fields):
        encoded = urlencode(fields, quote_via=random.choice([quote, quote_plus])).encode()
        form = request(encoded, b"application/x-www-form-urlencoded")
        return form, request(b"", b"", query=encoded)

    for twin in (by_name(one), one[::-1], other):
        agreements = [mine == its for mine, its in zip(send(one), send(twin), strict=True)]
        assert agreements == [by_name(one) == by_name(twin)] * 2


uploads = st.lists(
    st.tuples(
        st.sampled_from(["a", "b"]),
        st.tuples(
            st.sampled_from(["a.txt", "b.txt"]),
            st.sampled_from([b"", b"x", b"x\r\n", b"\r\n--", b"\r\n--A"]),
            st.sampled_from(["text/plain", "text/csv"]),
        ),
    ),
    min_size=1,
    max_size=2,
)


@seeded
@given(uploads, uploads)
def test_uploads_agree_only_if_their_parts_do(one, other):
    def send(files, boundary):
        content_type = b"multipart/form-data; boundary=" + boundary
        headers = {b"content-type": content_type}
        built = httpx.Request("POST", "http://127.0.0.1", files=files, headers=headers)
        return request(built.read(), content_type)

    for twin in (by_name(one), one[::-1], other):
        assert (send(one, b"AAA") == send(twin, b"BBB")) == (by_name(one) == by_name(twin))


def test_the_method_path_query_and_body_cannot_stand_in_for_each_other():
    text = b"text/plain"
    prints = [
        request(b"", text, path="/a=1"),
        request(b"", text, path="/?a=1"),
        request(b"", text, query=b"a=1"),
        request(b"a=1", text),
        request(b"a=1", text, method="PATCH"),
        request(b"a=1", b"application/x-www-form-urlencoded"),
    ]
    assert len(set(prints)) == len(prints)
