"""What is timed. Each subject runs in a process of its own, a peer in the peers' environment.

So a module here imports a library only inside the function that needs it. That also keeps one
subject's imports out of another's memory.
"""

import json
import os
from pkgutil import resolve_name
from typing import Any

SPEC_VARIABLE = "BENCH_SPEC"

#: About 200 bytes of JSON.
ORDER = {
    "customer": "cus_9s6XKzkNRiz8i3",
    "amount": 4200,
    "currency": "usd",
    "description": "Two seats on the team plan, billed for January",
    "metadata": {"invoice": "in_1MtHbELkdIwHu7ix", "region": "eu-west-1"},
}


def large_order() -> dict[str, Any]:
    """About 1 MB of JSON, in many small values."""
    lines = [{"sku": f"sku-{n}", "quantity": n % 7, "price": n / 100} for n in range(19_000)]
    return ORDER | {"lines": lines}


class WrongAnswer(Exception):
    """A contender's answers were not right, so its speed does not count."""


def expect(what: str, got: object, wanted: object) -> None:
    """`wanted` is a value, or a range of them."""
    if not (got in wanted if isinstance(wanted, range) else got == wanted):
        raise WrongAnswer(f"{what}: got {got!r:.300}, wanted {wanted!r:.300}")


def key(number: int, tag: str = "0000") -> str:
    """Shaped like a UUID, and as scattered in an index. load.lua makes the same ones."""
    return f"{number * 2654435761 % 2**32:08x}-{tag}-4000-8000-{number:012x}"


def read_spec() -> dict[str, Any]:
    return json.loads(os.environ[SPEC_VARIABLE])


def find(subject: str) -> Any:
    return resolve_name(f"{__name__}.{subject}")
