"""Guarded work that counts its runs, for tests of stores."""

from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest


async def begin(once, key, **options):
    """An attempt, or the outcome to replay."""
    request = KeyRequest(("function", "work", key), b"fingerprint")
    return await internals(once).engine.begin(request, KeyPolicy(**options))


async def ran(once, key, **options):
    """Whether the work ran. False means that its result was replayed."""
    attempt, outcome = await begin(once, key, **options), Outcome(200, [], key.encode())
    if isinstance(attempt, Outcome):
        assert attempt == outcome
        return False
    await attempt.finish(outcome)
    return True


def runs(once, keys, **options):
    """How many of these keys ran, one after another."""
    return sum(run_blocking(ran(once, key, **options)) for key in keys)
