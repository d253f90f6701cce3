"""Guarded functions on every store of keys: identity, errors, crashes and races."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from onceward import (
    RERUN,
    InProgress,
    KeyReused,
    Onceward,
    OutcomeUnknown,
    PreviousAttemptFailed,
    ResultNotStored,
    current,
)
from onceward._core.keys.outcome import MAX_RESULT_BYTES
from tests.core.functions.children import FORK, Effects, crash, die, exit_code, start
from tests.core.functions.guards import both_shells, guard
from tests.support.duplicates import waiting_duplicates
from tests.support.processes import eventually


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects")


def test_a_key_runs_once_in_its_own_operation_and_org(keys_once):
    runs = []

    def run(once, name, key, amount=5):
        def work(key, amount) -> str:
            runs.append(key)
            return f"{key}#{len(runs)}"

        return guard(once, work, name)(key, amount)

    odd = "\0🙂שלום"
    calls = [("a:b", "c"), ("a", "b:c"), ("a", "B:c"), ("b", "b:c"), (odd, odd)]
    for _ in range(2):
        assert [run(keys_once, *call) for call in calls] == [
            f"{key}#{number}" for number, (_, key) in enumerate(calls, 1)
        ]
    assert run(keys_once.org("acme"), "a", "b:c") == "b:c#6"
    with pytest.raises(KeyReused):
        run(keys_once, "a", "b:c", 6)


@both_shells
def test_a_failure_is_replayed_unless_nothing_happened(keys_once, shell):
    plan = [ConnectionRefusedError(), "release", ValueError("no receipt \ud800")]

    def charge(key):
        if (step := plan.pop(0)) != "release":
            raise step
        current().release()
        return "declined"

    call = guard(keys_once, charge, shell=shell, retry_on=(ConnectionError,))
    with pytest.raises(ConnectionRefusedError):
        call("k")
    assert call("k") == "declined"
    with pytest.raises(ValueError, match="no receipt"):
        call("k")
    with pytest.raises(PreviousAttemptFailed, match="ValueError: no receipt"):
        call("k")


def test_a_result_that_is_not_kept_never_runs_again(keys_once):
    results = {"odd": object(), "nan": float("nan"), "huge": "x" * MAX_RESULT_BYTES, "secret": "s3"}
    for key, result in list(results.items()):
        call = guard(keys_once, lambda key: results.pop(key), store_result=key != "secret")
        assert call(key) is result
        with pytest.raises(ResultNotStored):
            call(key)


def test_duplicates_wait_but_a_mismatch_is_refused_at_once(keys_once):
    started, finish = threading.Event(), threading.Event()

    def charge(key, amount):
        started.set()
        finish.wait()
        return threading.get_ident()

    call = guard(keys_once, charge, wait=3600)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(call, "k", 5)
        started.wait()
        second = pool.submit(call, "k", 5)
        try:
            eventually(lambda: waiting_duplicates(keys_once))
            with pytest.raises(KeyReused):
                call("k", 6)
            with pytest.raises(InProgress):
                guard(keys_once, charge, wait=0.05)("k", 5)
        finally:
            finish.set()
    assert first.result() == second.result()


def test_gathered_calls_run_once_and_leave_the_loop_free(keys_once):
    runs, all_waiting = [], asyncio.Event()

    @keys_once.idempotent("charge", key=str, wait=60)
    async def charge(key) -> int:
        runs.append(current().key)
        await all_waiting.wait()
        return 7

    async def main():
        calls = asyncio.gather(*[charge(number % 2) for number in range(20)])
        await asyncio.to_thread(eventually, lambda: waiting_duplicates(keys_once) == 18)
        all_waiting.set()
        return await calls

    assert asyncio.run(main()) == [7] * 20
    assert sorted(runs) == ["0", "1"]


def test_200_duplicates_from_four_forked_processes_run_once(keys_once, effects):
    all_waiting = FORK.Barrier(5)

    def charge(key) -> int:
        effects.add(key)
        if key == "k":
            all_waiting.wait(60)
        return os.getpid()

    call = guard(keys_once, charge, wait=60)
    assert call("before") == os.getpid()
    barrier, answers = FORK.Barrier(4), FORK.SimpleQueue()

    def race(number):
        assert call(f"own-{number}") == os.getpid()
        barrier.wait()
        with ThreadPoolExecutor(50) as pool:
            calls = pool.map(call, ["k"] * 50)
            eventually(lambda: waiting_duplicates(keys_once) >= 49, 60)
            all_waiting.wait(60)
            answers.put(list(calls))

    children = [start(race, number) for number in range(4)]
    assert [exit_code(child) for child in children] == [0] * 4
    assert [answer for _ in children for answer in answers.get()] == [call("k")] * 200
    assert call("after") == os.getpid()
    assert sorted(effects.all) == ["after", "before", "k", "own-0", "own-1", "own-2", "own-3"]


def test_a_forked_child_that_blocks_its_loop_keeps_its_lease(keys_once, keys_clock, effects):
    finish = FORK.Event()

    def slow(key):
        effects.add(key)
        return key == "parent" or finish.wait(60)

    call = guard(keys_once, slow, shell="async", lease=1.5, retention=1, wait=0, on_crash="rerun")
    call("parent")
    child = start(call, "k")
    eventually(lambda: "k" in effects.all)
    keys_clock.freeze()
    keys_clock.advance(60)
    eventually(lambda: keys_once.keys.get("k").state == "running")  # Only a renewal does that.
    with pytest.raises(InProgress):
        call("k")
    finish.set()
    assert exit_code(child) == 0
    assert call("k") is True
    assert effects.all == ["parent", "k"]


def crash_midway(once, effects):
    def charge(key):
        effects.add(current().derive_key("bank"))
        die()

    crash(guard(once, charge), "k")


def test_after_a_crash_the_key_is_held_for_good(keys_once, keys_clock, effects):
    keys_clock.freeze()
    crash_midway(keys_once, effects)
    call = guard(keys_once, lambda key: effects.add(key), wait=0)
    keys_clock.advance(29)
    with pytest.raises(InProgress):
        call("k")
    for seconds in (1, 400 * 86400):
        keys_clock.advance(seconds)
        keys_once.sweep()
        with pytest.raises(OutcomeUnknown):
            call("k")
    assert len(effects.all) == 1


@pytest.mark.parametrize("on_crash", ["rerun", lambda key: RERUN], ids=["rerun", "callback"])
def test_a_rerun_derives_the_same_downstream_key(keys_once, keys_clock, effects, on_crash):
    crash_midway(keys_once, effects)
    keys_clock.advance(31)
    call = guard(keys_once, lambda key: current().derive_key("bank"), on_crash=on_crash)
    assert [call("k")] == effects.all


@both_shells
def test_a_callback_settles_a_crash_once_it_can_tell(keys_once, keys_clock, effects, shell):
    crash_midway(keys_once, effects)
    keys_clock.advance(31)
    answers = [lambda: 1 / 0, lambda: None, lambda: current().derive_key("bank")]

    def charge(key) -> str:
        raise AssertionError("It ran twice.")

    call = guard(
        keys_once, charge, shell=shell, on_crash=lambda key: answers.pop(0)(), retry_on=Exception
    )
    for cause in ("ZeroDivisionError", "returned None"):
        with pytest.raises(OutcomeUnknown, match=cause):
            call("k")
    with pytest.raises(OutcomeUnknown):
        guard(keys_once, charge)("k")
    assert [call("k"), call("k")] == effects.all * 2


@pytest.mark.parametrize(
    ("shell", "stop"), [("blocking", KeyboardInterrupt), ("async", asyncio.CancelledError)]
)
def test_interrupted_work_turns_unknown_at_once(keys_once, shell, stop):
    def charge(key):
        raise stop

    call = guard(keys_once, charge, shell=shell, lease=3600)
    with pytest.raises(stop):
        call("k")
    with pytest.raises(OutcomeUnknown):
        call("k")


@pytest.mark.parametrize("ending", ["finish", "release", "nobody took over"])
def test_a_paused_owner_counts_only_if_nobody_took_over(keys_once, keys_clock, ending):
    def paused(key):
        os.kill(os.getpid(), signal.SIGSTOP)
        if ending == "release":
            current().release()
        return "old"

    child = start(guard(keys_once, paused), "k")
    os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    keys_clock.advance(31)
    call = guard(keys_once, lambda key: "new", on_crash="rerun")
    try:
        if ending != "nobody took over":
            assert call("k") == "new"
    finally:
        os.kill(child.pid, signal.SIGCONT)
    assert exit_code(child) == 0
    assert call("k") == ("old" if ending == "nobody took over" else "new")


def test_a_hung_attempt_surfaces_after_its_deadline(keys_once):
    def hung(key):
        with pytest.raises(OutcomeUnknown):
            call(key)
        return "late"

    call = guard(keys_once, hung, lease=0.2, deadline=0.1)
    assert [call("k"), call("k")] == ["late", "late"]


def test_a_host_with_a_fast_clock_cannot_take_a_key(keys_once, keys_url, monkeypatch):
    def retry_from_the_future(key):
        wall = time.time
        with Onceward(keys_url) as other, monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: wall() + 300)
            patch.setattr(time, "time_ns", lambda: int((wall() + 300) * 1e9))
            with suppress(InProgress):
                return guard(other, lambda key: "taken", on_crash="rerun", wait=0)(key)
        return "kept"

    assert guard(keys_once, retry_from_the_future)("k") == "kept"


def test_retention_counts_from_the_end_and_needs_no_sweep(keys_once, keys_clock):
    keys_clock.freeze()
    runs = []

    def slow(key, amount):
        runs.append(amount)
        keys_clock.advance(3)
        keys_once.sweep()
        with pytest.raises(InProgress):
            call(key, amount)

    call = guard(keys_once, slow, retention=1, wait=0)
    call("k", 5)
    keys_clock.advance(0.999)
    call("k", 5)
    keys_clock.advance(0.001)
    call("k", 6)
    assert runs == [5, 6]
