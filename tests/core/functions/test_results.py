"""A replay has the declared type."""

from __future__ import annotations

import asyncio
import enum
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypedDict
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest

from onceward import ConfigurationError, OutcomeUnknown, ResultNotStored, current
from onceward.testing import Clock

if TYPE_CHECKING:
    from fractions import Fraction

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


class State(enum.Enum):
    PAID = "paid"


@dataclass
class Line:
    amount: Decimal
    tax: Line | None = None


@dataclass
class Refund:
    amount: Decimal


class Invoice(pydantic.BaseModel, strict=True):
    id: UUID = pydantic.Field(alias="invoiceId")
    at: datetime
    lines: list[Line]
    state: State = State.PAID


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Price(pydantic.BaseModel):
    cents: Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100)]


@attrs.define
class Statement:
    invoices: dict[int, Invoice]


class Blob(msgspec.Struct):
    data: bytes
    tags: frozenset[str]


class Pair(NamedTuple):
    left: int
    right: timedelta


class Row(TypedDict):
    total: Decimal


INVOICE = Invoice(invoiceId=UUID(int=1), at=NOON, lines=[Line(Decimal("9.90"), Line(Decimal(1)))])


def returning(once, annotation, result, **options):
    def work():
        return result

    work.__annotations__["return"] = annotation
    return once.idempotent("work", key=lambda: "k", **options)(work)


@pytest.mark.parametrize(
    ("annotation", "result"),
    [
        ("None", None),
        ("int", 10**50 + 1),
        ("float", 0.1),
        ("str", "\0🙂"),
        ("Decimal", Decimal("9.900")),
        ("datetime", NOON),
        ("Path", Path("a/b")),
        (Annotated[State, "note"], State.PAID),
        ("Line", INVOICE.lines[0]),
        ("Invoice | None", INVOICE),
        ("Statement", Statement({7: INVOICE})),
        ("tuple[Blob, Pair]", (Blob(b"\xff", frozenset("a")), Pair(1, timedelta(days=1)))),
        ("Row", {"total": Decimal("1.10")}),
        ("Line | Refund | None", Refund(Decimal(1))),
        ("Line | Refund | None", None),
        ("Decimal | str", "1"),
        ("object", {"a": [1]}),
    ],
)
def test_a_replay_equals_the_first_result(once, caplog, annotation, result):
    assert returning(once, annotation, result)() is result
    replay = returning(once, annotation, "second")()
    assert (replay, type(replay)) == (result, type(result))
    assert re.sub(r"TzInfo\((0|UTC)\)", "datetime.timezone.utc", repr(replay)) == repr(result)
    assert caplog.text == ""


def test_a_subclass_is_replayed_as_its_own_member_of_a_union(once):
    class Chargeback(Refund): ...

    call = returning(once, "Line | Refund", Chargeback(Decimal(1)))
    assert [type(call()), type(call())] == [Chargeback, Refund]


def test_an_annotation_may_name_a_local_class_and_parameters_anything(once):
    @dataclass
    class Local:
        amount: Decimal

    @once.idempotent("work", key=lambda: "k")
    def work(share: Fraction | None = None) -> Local:
        return Local(Decimal(1))

    assert work() == work() == Local(Decimal(1))


def test_a_return_type_that_cannot_be_found_is_refused_before_the_run(once):
    with pytest.raises(ConfigurationError, match="TYPE_CHECKING"):
        returning(once, "Fraction", 1)()
    assert returning(once, "Fraction", 2, store_result=False)() == 2


@pytest.mark.parametrize("model", [Login(password="made-up"), Price(cents=5)])
def test_a_model_that_would_come_back_changed_is_not_replayed(once, model):
    call = returning(once, type(model), model)
    call()
    with pytest.raises(ResultNotStored, match="not kept"):
        call()


def test_a_result_that_misses_its_annotation_is_reported(once, caplog):
    call = returning(once, "int", "seven")
    assert call() == "seven"
    assert "will not equal" in caplog.text
    with pytest.raises(ResultNotStored, match="Expected `int`"):
        call()


def test_without_store_result_neither_results_nor_errors_reach_the_file(once, tmp_path):
    @once.idempotent("token", key=lambda fails: int(fails), store_result=False)
    def token(fails):
        if fails:
            raise ValueError("made-up-secret")
        return "made-up-secret"

    token(False)
    with pytest.raises(ValueError, match="secret"):
        token(True)
    once.close()
    stored = (tmp_path / "onceward.db").read_bytes()
    assert b"function" in stored
    assert b"made-up-secret" not in stored


def test_guarded_code_may_run_a_loop_and_other_guarded_code(once):
    @once.idempotent("inner", key=str)
    async def inner(id) -> str:
        return current().key

    @once.idempotent("outer", key=str)
    def outer(id) -> list[str]:
        return [asyncio.run(inner(2)), current().key]

    assert outer(1) == outer(1) == ["2", "1"]
    with pytest.raises(ConfigurationError, match="only inside guarded work"):
        current()


def test_an_async_callback_may_answer_none_where_none_is_declared(once):
    asked = []

    async def was_sent(id):
        asked.append(id)

    @once.idempotent("send", key=str, on_crash=was_sent)
    async def send(id) -> None:
        raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(send(1))
    Clock(once).advance(31)
    assert [asyncio.run(send(1)), asyncio.run(send(1)), asked] == [None, None, [1]]


def test_an_operators_result_is_replayed_as_the_declared_type(once):
    @once.idempotent("refund", key=str)
    def refund(id) -> Refund:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        refund("r1")
    with pytest.raises(OutcomeUnknown):
        refund("r1")
    once.keys.resolve("r1", {"amount": Decimal("9.90")}, why="The bank shows it.")
    assert repr(refund("r1")) == "Refund(amount=Decimal('9.90'))"
