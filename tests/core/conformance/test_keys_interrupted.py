"""A key turns unknown only if its work had begun, and its owner had a chance to renew it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest

from onceward import RERUN, Onceward, OutcomeUnknown, StoreUnavailable, current
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys import engine, renewer
from onceward._store.contract import Mode
from tests.core.conformance.test_keys_faults import Wire, counting, down
from tests.core.functions.children import Effects, crash, die
from tests.core.functions.guards import both_shells, guard
from tests.support.counting import begin
from tests.support.processes import eventually, python


@pytest.mark.parametrize("method", ["calls", "signals", "awaits"])
def test_an_interrupted_call_uses_up_no_key_and_hangs_nothing(keys_url, method):
    root = Path(__file__).parents[3]
    with python(
        "-m", "tests.core.functions.interrupting", keys_url, method, 1, cwd=root
    ) as program:
        assert program.popen.wait(120) == 0, program.output


def test_a_claim_that_lands_after_its_first_withdrawal_is_withdrawn_again(keys_once):
    def delay(mode, work):
        if mode is Mode.STATEMENTS and threading.current_thread() is threading.main_thread():
            backend.run = withdrawn_once
            on_its_way.append(work)
            down()
        return run(mode, work)

    def withdrawn_once(mode, work):
        result = run(mode, work)
        if threading.current_thread().name == "onceward-store" and on_its_way:
            run(mode, on_its_way.pop())
            landed.set()
        return result

    backend, on_its_way, landed, runs = (
        internals(keys_once).store.backend,
        [],
        threading.Event(),
        [],
    )
    call = guard(keys_once, counting(runs), lease=3600, wait=60)
    run, backend.run = backend.run, delay
    with pytest.raises(StoreUnavailable):
        call("k")
    assert landed.wait(30)
    assert call("k") == 1


def test_a_withdrawal_that_outlasts_closing_leaves_nothing_open(keys_once, monkeypatch):
    monkeypatch.setattr(renewer, "_WITHDRAWAL_PAUSES", (0.0,) * 5)
    monkeypatch.setattr(renewer, "_IDLE_SECONDS", 0.01)
    backend = internals(keys_once).store.backend
    wire, call = Wire(backend), guard(keys_once, counting([]))
    wire.before = down
    with pytest.raises(StoreUnavailable):
        call("k")
    keys_once.org("other").close()  # Every org shares what it closes.
    monkeypatch.setattr(backend, "close", close := Mock(wraps=backend.close))
    wire.before = lambda: None
    eventually(lambda: close.called)
    assert keys_once._housekeeper._thread is None
    assert call("k") == 1
    assert keys_once._housekeeper._thread.is_alive()


@pytest.mark.parametrize("on_crash", ["hold", "rerun"])
def test_a_lease_that_lapsed_in_an_outage_is_not_held_against_its_owner(
    keys_once, keys_url, on_crash
):
    def slow(key):
        runs.append(key)
        wire.before = down
        assert asked.wait(60)
        return "first"

    def store_returns():
        wire.before = lambda: None
        if next(looks) == 2:
            asked.set()

    wire, runs, asked, looks = (
        Wire(internals(keys_once).store.backend),
        [],
        threading.Event(),
        iter(range(9999)),
    )
    with ThreadPoolExecutor(1) as pool, Onceward(keys_url) as other:
        owner = pool.submit(guard(keys_once, slow, lease=0.2), "k")
        eventually(lambda: other.keys.list(state="unknown"))
        Wire(internals(other).store.backend).after = store_returns
        assert guard(other, counting(runs), on_crash=on_crash)("k") == "first"
        assert (owner.result(), runs) == ("first", ["k"])


def test_a_dead_owners_key_turns_unknown_by_the_real_clock(keys_once):
    crash(guard(keys_once, lambda key: die(), lease=0.2), "k")
    with pytest.raises(OutcomeUnknown):
        guard(keys_once, counting([]), lease=0.2)("k")


@both_shells
@pytest.mark.parametrize("on_crash", ["rerun", lambda key: RERUN])
def test_work_is_not_rerun_once_its_derived_keys_may_be_forgotten(
    keys_once, keys_clock, tmp_path, shell, on_crash
):
    def checkout(key):
        pay(current().derive_key("pay"))
        die()

    effects = Effects(tmp_path / "effects")
    pay = guard(keys_once, effects.add, "pay", retention=60)
    call = guard(keys_once, checkout, shell=shell, on_crash=on_crash)
    crash(call, "k")
    keys_clock.advance(23 * 3600)
    crash(call, "k")
    keys_clock.advance(2 * 3600)
    with pytest.raises(OutcomeUnknown, match="rerun_within"):
        guard(keys_once, counting([]), shell=shell, on_crash=on_crash)("k")
    assert len(effects.all) == 1
    longer = guard(keys_once, lambda key: "again", on_crash=on_crash, rerun_within=48 * 3600)
    assert longer("k") == "again"


def test_a_rerun_that_did_nothing_leaves_the_first_attempt_in_doubt(keys_once, keys_clock):
    def refused(key):
        raise ConnectionRefusedError

    crash(guard(keys_once, lambda key: die()), "k")
    keys_clock.advance(31)
    for _ in range(2):
        with pytest.raises(ConnectionRefusedError):
            guard(keys_once, refused, on_crash="rerun", retry_on=ConnectionRefusedError)("k")
    keys_clock.advance(24 * 3600)
    with pytest.raises(OutcomeUnknown, match="rerun_within"):
        guard(keys_once, counting([]), on_crash="rerun")("k")


def test_a_callback_may_give_the_result_however_late(keys_once, keys_clock):
    crash(guard(keys_once, lambda key: die()), "k")
    keys_clock.advance(100 * 3600)
    assert guard(keys_once, counting([]), on_crash=lambda key: "found")("k") == "found"


def test_a_key_that_changes_hands_while_it_is_looked_at_is_still_asked_about(
    keys_once, keys_clock, monkeypatch
):
    async def another_takes_over_and_is_lost(store, claim):
        monkeypatch.setattr(engine, "let_owner_renew", AsyncMock())
        await begin(keys_once, "k", on_crash="rerun", lease=3600)
        keys_clock.advance(3601)

    run_blocking(begin(keys_once, "k", lease=3600))
    keys_clock.advance(3601)
    monkeypatch.setattr(engine, "let_owner_renew", another_takes_over_and_is_lost)
    assert run_blocking(begin(keys_once, "k", on_crash="rerun")).recovering
