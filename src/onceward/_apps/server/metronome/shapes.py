"""What the shapes of all requests share."""

import math
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from onceward._base import jsontext
from onceward._base.errors import TooLarge
from onceward._core.resources import MAX_KEY_LENGTH

#: In a request, a part that is stored and returned as it came, with no look inside.
Json = dict[str, Any]
Number = Decimal
Time = Annotated[datetime, Meta(tz=True)]
Name = Annotated[str, Meta(min_length=1)]
UniquenessKey = Annotated[str, Meta(min_length=1, max_length=MAX_KEY_LENGTH)]


class Written(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Something to store. An unknown member is refused, since ignoring it would lose it."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if isinstance(value, Decimal):
                check_number(value)
            elif isinstance(value, datetime):
                try:
                    setattr(self, name, value.astimezone(UTC))
                except OverflowError:
                    raise ValueError(f"`{name}` is outside the years 1 to 9999") from None
        start, end = getattr(self, "starting_at", None), getattr(self, "ending_before", None)
        if start and end and end <= start:
            raise ValueError("`ending_before` must be later than `starting_at`")

    def as_json(self) -> Json:
        """The members that were sent."""
        members: Json = msgspec.to_builtins(self, builtin_types=[Decimal])
        return members


class ById(Written):
    id: str


class Read(Struct, kw_only=True):
    """A read of one customer's records."""

    customer_id: str
    include_balance: bool = False
    include_ledgers: bool = False

    def __post_init__(self) -> None:
        if self.include_balance or self.include_ledgers:
            raise ValueError(
                "Onceward does no rating, so it has no balances or ledgers. "
                "Leave out `include_balance` and `include_ledgers`"
            )


def check_number(number: Decimal) -> Decimal:
    # The SDKs read every number as a float, so a larger one would break each later read.
    if math.isinf(jsontext.exact_number(str(number))):
        raise ValueError(f"The number {number:.3e} is too large for a float")
    return number


def check_size(what: str, members: Json, max_bytes: int, max_values: int) -> None:
    text = jsontext.encode(members)
    if len(text) > max_bytes or jsontext.count_values(text) > max_values:
        raise TooLarge(
            f"The {what} would take over {max_bytes:,} bytes or {max_values:,} names and values. "
            "Keep bulky data elsewhere, and refer to it."
        )
