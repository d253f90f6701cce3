"""A key that commits with the user's rows, through every library."""

import asyncio
from decimal import Decimal

import pytest

from onceward import (
    ConfigurationError,
    KeyReused,
    Onceward,
    OutcomeUnknown,
    ResultNotStored,
    current,
)
from onceward.testing import Clock
from tests.core.functions import ledgers
from tests.core.functions.children import FORK, crash, die, exit_code, start
from tests.core.functions.ledgers import amounts, open_ledger

pytestmark = pytest.mark.anyio


@pytest.fixture(params=ledgers.FLAVOURS)
def flavour(request):
    return request.param.split("-")


@pytest.fixture
def url(request, flavour):
    url = request.getfixturevalue(f"{flavour[0]}_url")
    ledgers.create(url)
    return url


@pytest.fixture
async def ledger(once, url, flavour):
    async with open_ledger(url, flavour[1]) as ledger:
        yield ledger


async def test_a_repeat_replays_until_it_expires_and_a_changed_one_is_refused(once, url, ledger):
    first = await ledger.transfer(once)
    assert amounts(url) == []  # The commit is the user's.
    await ledger.commit()
    again = await ledger.transfer(once, returns=dict[str, Decimal])
    await ledger.commit()
    assert (first.replayed, again.replayed) == (False, True)
    assert repr(again.result) == "{'moved': Decimal('5')}"
    with pytest.raises(KeyReused):
        await ledger.transfer(once, 6)
    await ledger.commit()
    assert amounts(url) == [5]

    Clock(once).advance(24 * 3600)
    await ledger.transfer(once, 6)
    await ledger.commit()
    assert amounts(url) == [5, 6]


async def test_a_rollback_or_a_release_frees_the_key(once, url, ledger):
    await ledger.add(1)  # On SQLite this holds the lock of a file that has none of our tables.
    await ledger.transfer(once)
    await ledger.rollback()
    async with ledger.atomic(once):
        await ledger.add(2)
        current().release()
    await ledger.commit()
    assert not (await ledger.transfer(once, 6)).replayed
    await ledger.commit()
    assert amounts(url) == [6]


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError])
async def test_a_caught_exception_undoes_the_block_alone(once, url, ledger, error):
    async def fail():
        async with ledger.atomic(once):
            await ledger.add(2)
            raise error

    await ledger.add(1)
    with pytest.raises(error):
        await fail()
    await ledger.commit()
    assert amounts(url) == [1]
    assert not (await ledger.transfer(once)).replayed


async def test_a_block_that_ignores_replayed_still_writes_once(once, url, ledger):
    for amount in (1, 2):
        async with ledger.atomic(once, store_result=False):
            await ledger.add(amount)
        await ledger.commit()
    async with ledger.atomic(once) as attempt:
        if attempt.replayed:
            await ledger.add(3)
    await ledger.commit()
    assert amounts(url) == [1, 3]
    with pytest.raises(ResultNotStored):
        _ = attempt.result


@pytest.mark.parametrize("end", ["commit", "rollback"])
async def test_ending_the_transaction_inside_the_block_never_writes_twice(once, url, ledger, end):
    async def end_early():
        async with ledger.atomic(once, params={"amount": 5}):
            await ledger.add(5)
            await getattr(ledger, end)()

    with pytest.raises(Exception, match=r"ended inside|forbidden within"):
        await end_early()
    await ledger.commit()
    Clock(once).advance(31)
    if amounts(url):
        with pytest.raises(OutcomeUnknown):
            await ledger.transfer(once)
    else:
        await ledger.transfer(once)
    await ledger.commit()
    assert amounts(url) == [5]


async def test_another_database_is_refused(request, ledger, tmp_path, url):
    others = [f"sqlite:///{tmp_path}/other.db", request.getfixturevalue("postgres").new_database()]
    for other_url in others:
        with Onceward(other_url) as other, pytest.raises(ConfigurationError, match="not to the"):
            await ledger.transfer(other)
    await ledger.commit()
    assert amounts(url) == []


def run_transfer(once, url, library, *, before=lambda: None, after=lambda: None, keys=("k",)):
    async def main():
        async with open_ledger(url, library) as ledger:
            for amount, key in enumerate(keys, 5):
                attempt = await ledger.transfer(once, amount, key)
                before()
                await ledger.commit()
                after()
                assert attempt.result == {"moved": amount}
            return attempt

    return asyncio.run(main())


@pytest.mark.parametrize("moment", ["before", "after"])
def test_killed_around_the_commit_leaves_one_row(once, url, flavour, moment):
    crash(lambda: run_transfer(once, url, flavour[1], **{moment: die}))
    assert run_transfer(once, url, flavour[1]).replayed == (moment == "after")
    assert amounts(url) == [5]


def test_racing_processes_write_each_key_once(once, url, flavour):
    barrier = FORK.Barrier(3)

    def race():
        barrier.wait()
        run_transfer(once, url, flavour[1], keys=range(10))

    assert [exit_code(child) for child in [start(race) for _ in range(3)]] == [0, 0, 0]
    assert amounts(url) == list(range(5, 15))
