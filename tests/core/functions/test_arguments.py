"""Which calls count as the same, and which are refused before they run."""

import functools
import inspect
import itertools
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest

from onceward import ConfigurationError, InvalidInput, KeyReused, current, derive_key

FIELDS = {"id": UUID, "day": date, "total": Decimal}
MODELS = [
    dataclass(type("Order", (), {"__annotations__": FIELDS})),
    attrs.define(type("Order", (), {"__annotations__": FIELDS})),
    msgspec.defstruct("Order", FIELDS.items()),
    pydantic.create_model("Order", **FIELDS),
]


def order(model, total):
    return model(id=UUID(int=1), day=date(2026, 1, 2), total=Decimal(total))


@pytest.fixture
def charge(once):
    runs = itertools.count(1)
    return once.idempotent("charge", key=lambda: "k")(lambda value: next(runs))


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        ({"a": 1, "n": {"x": 1, "y": [1, 2]}}, {"n": {"y": [1, 2], "x": 1}, "a": 1}, {"a": 1}),
        ([1, 2], (1, 2), [2, 1]),
        (2**53, float(2**53), 2**53 + 1),
        (10, Decimal("1e1"), "10"),
        (1, 1.0, True),
        ({1, "1", None}, frozenset({None, "1", 1}), [1, "1", None]),
        (
            datetime(2026, 1, 1, 12, tzinfo=UTC),
            datetime(2026, 1, 1, 13, tzinfo=timezone(timedelta(hours=1))),
            datetime(2026, 1, 1, 12),
        ),
        *[(order(model, "9.90"), order(model, "9.9"), order(model, "9.91")) for model in MODELS],
    ],
)
def test_arguments_are_compared_by_value(charge, first, same, other):
    assert [charge(first), charge(value=same)] == [1, 1]
    with pytest.raises(KeyReused):
        charge(other)


def test_an_argument_with_no_stable_form_is_named_and_nothing_runs(charge):
    loop = []
    loop.append(loop)
    for value in (object(), {"file": sys.stdout}, loop, iter([1]), "\ud800"):
        with pytest.raises(InvalidInput, match=r"'value'.*ignore="):
            charge(value)
    assert charge(5) == 1


def test_sets_agree_between_processes(sqlite_url):
    program = f"""
import dataclasses, os, onceward
Model = dataclasses.make_dataclass("Model", ["tags"])
paint = onceward.Onceward({sqlite_url!r}).idempotent("paint", key=lambda: "k")
print(paint(lambda *sets: os.getpid())({{"red", "green", "blue"}}, Model({{"a", 1, (2, "b")}})))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second


def test_derived_keys_never_change():
    assert derive_key("invoice", 42) == derive_key("invoice", Decimal("42.0"))
    assert derive_key("invoice", 42) == "f3dd6a860b0c557e76992ad600bba107"
    assert derive_key({"b": {2, 1}, "a": None}, UUID(int=1), date(2026, 1, 2), "é") == (
        "9c13b4095bef311fa792189c560a2df9"
    )
    assert derive_key("a:b", "c") != derive_key("a", "b:c")


def test_stored_fingerprints_and_downstream_keys_never_change(once):
    @once.idempotent("charge", key=lambda id: id)
    def charge(id, amount):
        return current().derive_key("bank")

    assert charge("o1", 5) == "1793d65ee77c7a1827f30f148c821898"


def test_a_refactored_function_still_replays(once):
    @once.idempotent("charge", key=lambda id: id)
    def before(id, amount, currency="usd"):
        return "first"

    @once.idempotent("charge", key=lambda id: id)
    def after(amount, id, *, currency="usd", note=NotImplemented):
        return "second"

    assert before("o1", 5) == after(5, "o1", currency="".join("usd")) == "first"
    with pytest.raises(KeyReused):
        after(5, "o1", currency="eur")


@pytest.mark.parametrize(
    "key",
    [
        lambda id: id,
        lambda self, id, *rest, session, **extras: id,
        lambda gateway, order_id, *_, **__: order_id,
    ],
)
def test_methods_and_every_kind_of_parameter(once, key):
    class Gateway:
        @once.idempotent("charge", key=key, ignore=("session", "trace"))
        def charge(self, id, /, *items, session=None, **extras) -> list[int]:
            """Take the money."""
            return [*items, len(extras)]

    assert Gateway().charge("o1", 7, session=object(), trace=object(), a=1) == [7, 2]
    assert Gateway().charge("o1", 7, a=1) == [7, 2]
    with pytest.raises(KeyReused):
        Gateway().charge("o1", 7, a=2)
    with pytest.raises(TypeError, match=r"Gateway.charge\(\): missing .* argument: 'id'"):
        Gateway().charge()
    assert Gateway.charge.__doc__ == "Take the money."
    assert "session=None" in str(inspect.signature(Gateway.charge))


def test_class_methods_and_callable_objects(once):
    runs = itertools.count(1)

    class Gateway:
        @once.idempotent("open", key=lambda id, **_: id)
        @classmethod
        def open(cls, id):
            return next(runs)

        def __call__(self, region, id) -> Decimal:
            return Decimal(next(runs))

    call = once.idempotent("call", key=str)(functools.partial(Gateway(), "eu"))
    assert [Gateway.open(UUID(int=1)), Gateway().open(UUID(int=1))] == [1, 1]
    assert repr([call(7), call(7)]) == "[Decimal('2'), Decimal('2')]"


@pytest.mark.parametrize("key", [None, "", "k" * 256, True, 1.5, ("a", "b")])
def test_a_bad_key_is_refused_before_the_run(once, key):
    with pytest.raises(InvalidInput, match="idempotency key"):
        once.idempotent("charge", key=lambda: key)(lambda: pytest.fail("It ran."))()


def test_what_cannot_be_guarded_is_refused_when_decorated(once):
    def generator():
        yield

    async def async_generator():
        yield

    async def callback(): ...

    for function, options, message in [
        (generator, {}, "generator"),
        (async_generator, {}, "generator"),
        (lambda: 1, {"on_crash": callback}, "not async"),
        (lambda: 1, {"on_crash": "retry"}, "on_crash must be"),
        (lambda: 1, {"ignore": ["sesion"]}, "sesion"),
        (lambda: 1, {"retry_on": ["ValueError"]}, "retry_on"),
        (lambda: 1, {"key": "id"}, "key= must be a function"),
        (lambda: 1, {"lease": -1}, "lease"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            once.idempotent("charge", **{"key": lambda: "k", **options})(function)


def test_a_coroutine_behind_a_blocking_wrapper_never_runs_unguarded(once):
    async def charge():
        pytest.fail("It ran.")

    call = once.idempotent("charge", key=lambda: "k")(functools.wraps(charge)(lambda: charge()))
    for _ in range(2):
        with pytest.raises(ConfigurationError, match="directly on the `async def`"):
            call()
