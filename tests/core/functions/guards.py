"""One way to call a guarded function, whether it is blocking or async."""

import asyncio
import functools

import pytest

both_shells = pytest.mark.parametrize("shell", ["blocking", "async"])


def guard(once, function, name="charge", *, shell="blocking", **options):
    """Guard a function whose first argument is its key."""
    decorate = once.idempotent(name, key=lambda key, *rest: key, **options)
    if shell == "blocking":
        return decorate(function)

    @decorate
    @functools.wraps(function)
    async def twin(*arguments):
        return function(*arguments)

    return lambda *arguments: asyncio.run(twin(*arguments))
