"""Guarded functions while their store fails, expires keys and sweeps them."""

import asyncio
import threading

import pytest

from onceward import InProgress, Onceward, StoreUnavailable
from onceward._core.instance import internals
from onceward._store.contract import Mode, Transient
from tests.core.functions.guards import both_shells, guard
from tests.support.processes import eventually, free_port


class Wire:
    """Stands between Onceward and its backend, and lets a test tamper with each call."""

    def __init__(self, backend):
        self._run = backend.run
        self.before = self.after = lambda: None
        backend.run = self._pass_on

    def _pass_on(self, mode, work):
        self.before()
        result = self._run(mode, work)
        self.after()
        return result


def down():
    raise StoreUnavailable("The store is down.")


def counting(runs):
    return lambda key: runs.append(key) or len(runs)


@pytest.fixture
def wire(keys_once):
    return Wire(internals(keys_once).store.backend)


@both_shells
def test_every_reply_may_be_lost_once(keys_once, wire, shell):
    last = threading.local()

    def lose_every_other():
        last.lost = not getattr(last, "lost", False)
        if last.lost:
            raise Transient("The connection dropped.")

    wire.after = lose_every_other
    runs = []
    call = guard(keys_once, counting(runs), shell=shell, wait=0)
    assert [call("k"), call("k"), runs] == [1, 1, ["k"]]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_unanswered_claim_runs_nothing_and_does_not_use_up_the_key(keys_once, wire, moment):
    runs = []
    call = guard(keys_once, counting(runs), lease=3600)
    setattr(wire, moment, down)
    with pytest.raises(StoreUnavailable):
        call("k")
    assert runs == []
    setattr(wire, moment, lambda: None)
    assert call("k") == 1


@both_shells
def test_with_the_store_down_after_the_work_its_outcome_is_resent(keys_once, keys_url, wire, shell):
    def charge(key):
        wire.before = down
        return "receipt"

    assert guard(keys_once, charge, shell=shell)("k") == "receipt"
    with Onceward(keys_url) as other:
        with pytest.raises(InProgress):
            guard(other, lambda key: "again", wait=0)("k")
        wire.before = lambda: None
        assert guard(other, lambda key: "again")("k") == "receipt"


@pytest.mark.parametrize("scheme", ["postgresql", "redis"])
def test_nothing_runs_without_the_store(scheme):
    runs = []
    once = Onceward(f"{scheme}://127.0.0.1:{free_port()}/0")
    with once, pytest.raises(StoreUnavailable, match=r"127\.0\.0\.1"):
        guard(once, counting(runs))("k")
    assert runs == []


def test_a_key_that_expires_under_a_waiter_is_claimed_before_it_runs(
    keys_once, keys_url, keys_clock
):
    started, seen, finish = threading.Event(), threading.Event(), threading.Event()

    def first(key):
        started.set()
        seen.wait(30)
        return "first"

    def second(key):
        with pytest.raises(InProgress):
            guard(keys_once, first, wait=0)(key)
        return "second"

    def expire_after_the_first_look():
        if not seen.is_set():
            seen.set()
            finish.wait(30)
            keys_clock.advance(61)

    call = guard(keys_once, first, retention=60)
    owner = threading.Thread(target=lambda: (call("k"), finish.set()))
    owner.start()
    started.wait()
    with Onceward(keys_url) as other:
        Wire(internals(other).store.backend).after = expire_after_the_first_look
        assert guard(other, second)("k") == "second"
    owner.join()
    assert call("k") == "second"


def test_expired_keys_are_swept_in_small_batches_under_traffic(keys_once, keys_url, keys_clock):
    @keys_once.idempotent("old", key=str, retention=60)
    async def old(key): ...

    async def fill():
        await asyncio.gather(*map(old, range(1000)))

    asyncio.run(fill())
    keys_once.close()
    swept = []

    def note(metric):
        if metric.name == "onceward_swept_total":
            swept.append(metric.value)

    with Onceward(keys_url, on_metric=note) as once:
        keys_clock.advance(61)
        keys_once.close()  # Its sweeper would take a share.
        runs = []
        live = guard(once, counting(runs))
        eventually(lambda: live("k") == 1 and sum(swept) >= 1000)
        assert (
            internals(once).store.backend.run(
                Mode.READ, lambda tx: tx.keys.count("default", "done")
            )
            == 1
        )
    assert (sum(swept), runs) == (1000, ["k"])
    assert max(swept) <= 200
