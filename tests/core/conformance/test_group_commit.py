"""Callers who share a commit still succeed or fail alone."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psycopg
import pytest

from onceward import AliasTaken, Onceward
from onceward._base.errors import Overloaded, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.housekeeping import Housekeeper
from onceward._core.instance import internals
from onceward._core.mechanism import within
from onceward._store import commit_queue
from onceward._store.contract import Mode, Transient
from onceward._store.store import Command
from tests.support.processes import eventually


class Doubling:
    """A command that notes its groups, and can be held in mid-commit."""

    def __init__(self):
        self.groups = []
        self.threads = []
        self.go = threading.Event()
        self.go.set()
        self.command = Command(self._apply, Mode.GROUP)

    def _apply(self, tx, numbers):
        self.groups.append(numbers)
        self.threads.append(threading.current_thread())
        self.go.wait(30)
        return [2 * number for number in numbers]


@pytest.mark.anyio
async def test_one_turn_of_the_loop_shares_a_commit(once):
    doubling = Doubling()
    results = await asyncio.gather(
        *(internals(once).store.submit(doubling.command, n) for n in range(64))
    )
    assert results == [2 * n for n in range(64)]
    assert doubling.groups == [list(range(64))]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("mode", "commit_seconds", "sizes"),
    [(Mode.STATEMENTS, 0.01, [32, 32]), (Mode.STATEMENTS, 1, [64]), (Mode.GROUP, 0.01, [64])],
)
async def test_a_turn_that_is_long_beside_a_commit_starts_one_early(
    monkeypatch, mode, commit_seconds, sizes
):
    def commit(group):
        groups.append(len(group))
        clock.now += commit_seconds
        return turn_ended.wait(30)

    async def turn(first_size):
        groups.clear()
        turn_ended.clear()
        futures = []
        for number in range(64):
            if number == first_size:
                eventually(lambda: groups)
            clock.now += 0.001
            futures.append(
                queue.submit(commit_queue.Request(command, number, 1), asyncio.get_running_loop())
            )
        turn_ended.set()
        await asyncio.gather(*futures)
        eventually(lambda: not queue._committing)
        return groups

    clock = SimpleNamespace(now=0.0, sleep=time.sleep, monotonic=lambda: clock.now)
    monkeypatch.setattr(commit_queue, "time", clock)
    command, turn_ended, groups = Command(None, mode), threading.Event(), []
    queue = commit_queue.CommitQueue(commit, width=1, max_weight=1000)
    assert await turn(64) == [64]
    assert await turn(sizes[0]) == sizes


def test_a_lone_blocking_caller_commits_on_its_own_thread(once):
    doubling = Doubling()
    assert run_blocking(internals(once).store.submit(doubling.command, 2)) == 4
    assert doubling.threads == [threading.current_thread()]


def test_threads_that_arrive_during_a_commit_share_the_next(once):
    doubling = Doubling()
    doubling.go.clear()
    with ThreadPoolExecutor(9) as pool:
        first = pool.submit(run_blocking, internals(once).store.submit(doubling.command, 0))
        eventually(lambda: doubling.groups)
        rest = [
            pool.submit(run_blocking, internals(once).store.submit(doubling.command, n))
            for n in range(1, 9)
        ]
        eventually(lambda: len(internals(once).store._queues[doubling.command]._waiting) >= 8)
        doubling.go.set()
        assert [call.result() for call in [first, *rest]] == [2 * n for n in range(9)]
    assert [sorted(group) for group in doubling.groups] == [[0], list(range(1, 9))]


@pytest.mark.anyio
async def test_one_bad_item_does_not_fail_its_group(once):
    command = Doubling().command
    calls = (internals(once).store.submit(command, item) for item in (1, None, 3))
    first, bad, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (first, type(bad), last) == (2, TypeError, 6)


@pytest.mark.anyio
async def test_a_refused_write_undoes_only_itself(once):
    create = once.customers.create.aio
    await create("Holder", ingest_aliases=["taken"])
    _, refused, _ = await asyncio.gather(
        create("Before"),
        create("Refused", ingest_aliases=["free", "taken"]),
        create("After"),
        return_exceptions=True,
    )
    assert isinstance(refused, AliasTaken)
    assert {c.name for c in once.customers.list().items} == {"Holder", "Before", "After"}
    assert once.customers.match(["free"]) == {}


@pytest.mark.anyio
async def test_a_write_sees_those_before_it_in_its_group(once):
    def owner_of_a(tx):
        return within(tx, once.customers.match, ["a"])

    old = await once.customers.create.aio("Old", ingest_aliases=["old"])
    first, seen, moved, other = await asyncio.gather(
        once.customers.create.aio("First", ingest_aliases=["a"]),
        internals(once).store.write(owner_of_a),
        once.customers.set_ingest_aliases.aio(old.id, ["new"]),
        once.org("other").customers.create.aio("Other", ingest_aliases=["a"]),
    )
    assert seen == {"a": first.id}
    assert once.customers.list().items == [moved, first]
    assert once.customers.match(["old", "new"]) == {"new": old.id}
    assert once.org("other").customers.match(["a"]) == {"a": other.id}


@pytest.mark.anyio
async def test_a_full_queue_refuses_at_once_and_recovers(once, monkeypatch):
    monkeypatch.setattr(commit_queue, "MAX_WAITING", 10)
    command = Doubling().command
    calls = (internals(once).store.submit(command, n) for n in range(15))
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert results[:10] == [2 * n for n in range(10)]
    assert {type(result) for result in results[10:]} == {Overloaded}
    assert await internals(once).store.submit(command, 1) == 2


@pytest.mark.anyio
async def test_a_write_that_waits_for_a_lock_does_not_hold_up_those_before_it(postgres_url):
    with Onceward(postgres_url) as once, psycopg.connect(postgres_url) as holder:
        locked = once.customers.create("Locked")
        holder.execute("SELECT FROM onceward.customers FOR UPDATE")
        free = asyncio.create_task(once.customers.create.aio("Free"))
        blocked = asyncio.create_task(once.customers.archive.aio(locked.id))
        assert (await free).name == "Free"
        assert not blocked.done()
        holder.rollback()
        assert (await blocked).archived_at


@pytest.mark.anyio
async def test_a_rerun_group_counts_each_outcome_once(url):
    metrics = []
    with Onceward(url, on_metric=metrics.append) as once:
        calls = (once.customers.create.aio("C", ingest_aliases=[alias]) for alias in "abac")
        await asyncio.gather(*calls, return_exceptions=True)
    outcomes = [m.labels["outcome"] for m in metrics if m.labels.get("mechanism") == "aliases"]
    assert sorted(outcomes) == ["conflict", "new", "new", "new"]


@pytest.mark.anyio
async def test_claims_that_landed_unanswered_and_then_waited_too_long_are_withdrawn(
    keys_once, monkeypatch
):
    @keys_once.idempotent("charge", key=lambda order: order)
    async def charge(order: str) -> None:
        charged.append(order)

    def lose_the_reply(mode, work):
        result = run(mode, work)
        if mode is not Mode.STATEMENTS:
            return result
        if not cut.is_set():  # Only once, or another thread could do this after the outage.
            cut.set()
            outage.setattr(commit_queue, "MAX_WAIT_SECONDS", -1)
        raise Transient("The connection was cut.")

    charged, cut, backend = [], threading.Event(), internals(keys_once).store.backend
    run = backend.run
    with monkeypatch.context() as outage:
        outage.setattr(Housekeeper, "start", lambda self: None)
        outage.setattr(backend, "run", lose_the_reply)
        refusals = await asyncio.gather(charge("a"), charge("b"), return_exceptions=True)
    assert [type(refusal) for refusal in refusals] == [StoreUnavailable] * 2
    assert charged == []
    await asyncio.gather(charge("a"), charge("b"))
    assert sorted(charged) == ["a", "b"]
