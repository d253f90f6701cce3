"""Running jobs, on every store."""

import asyncio
import functools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest

from onceward import ConfigurationError, Onceward, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.jobs.lifecycle import CheckIn, Ending
from onceward._core.jobs.repository import stored_of
from onceward.jobs import Depth, Reject, current_job
from tests.support.processes import eventually


@pytest.fixture
def repository(once):
    return once.jobs.repository("work")


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def outcome(repository, job_type, payload, id="r1"):
    repository.submit(job_type, id, payload)
    with repository.worker():
        return repository.wait(id)


def check_in(repository, owner, wanted=None, endings=()):
    """Act as a worker that then says nothing more."""
    asked = CheckIn(owner, 1000, wanted or {}, list(endings), [], frozenset())
    return run_blocking(stored_of(repository).change(asked.apply, asked.ids()))


def test_higher_priority_goes_first_and_then_the_oldest(repository):
    order = []
    repository.job("t")(lambda payload: order.append(current_job().id))
    priorities = {"low": 0, "mid1": 50, "top": 100, "mid2": 50}
    repository.submit_many([("t", id, {}, priority) for id, priority in priorities.items()])
    with repository.worker(concurrency=1):
        repository.wait("low")
    assert order == ["top", "mid1", "mid2", "low"]


@dataclass
class Order:
    amount: Decimal


class Model(pydantic.BaseModel):
    amount: Decimal


@pytest.mark.parametrize("shape", [Order, Model, "Order"])
def test_a_typed_payload_is_validated(repository, shape):
    @repository.job("t")
    def double(order: shape):
        return type(order)(amount=order.amount * 2)

    amount = outcome(repository, "t", {"amount": "1.10"}).payload["amount"]
    assert Decimal(str(amount)) == Decimal("2.2")
    bad = outcome(repository, "t", {"amount": "much"}, "r2")
    assert bad.status == "rejected"
    assert "amount" in bad.reason.body


def test_each_way_that_a_handler_can_end(repository):
    errors = {
        "reject": Reject("No such person."),
        "raise": ValueError("secret"),
        "exit": SystemExit(),
    }

    @repository.job("t")
    def handle(payload):
        if payload["do"] in errors:
            raise errors[payload["do"]]
        return {"none": None, "object": object(), "nan": Decimal("NaN"), "new": {}}[payload["do"]]

    jobs = {
        do: outcome(repository, "t", {"do": do}, do) for do in [*errors, "none", "object", "nan"]
    }
    assert {
        do: (job.status, job.reason and job.reason.reason_type) for do, job in jobs.items()
    } == {
        "reject": ("rejected", "JobRejectReason"),
        "raise": ("failed", "JobFailReason"),
        "exit": ("failed", "JobFailReason"),
        "none": ("completed", None),
        "object": ("completed", "JobResultNotStoredReason"),
        "nan": ("completed", "JobResultNotStoredReason"),
    }
    assert jobs["reject"].reason.body == "No such person."
    assert "secret" not in jobs["raise"].reason.message
    assert jobs["none"].payload == {"do": "none"}
    assert repository.submit("t", "raise", {"do": "raise"}).status == "failed"
    tags = [{"name": "crm", "value": "7"}]
    assert outcome(repository, "t", {"do": "new", "tags": tags}).payload == {"tags": tags}


@pytest.mark.anyio
async def test_async_handlers_run_on_the_callers_loop_up_to_the_concurrency(repository):
    loop, full, running = asyncio.get_running_loop(), asyncio.Event(), set()

    @repository.job("t", concurrency=3)
    async def handle(payload):
        running.add(current_job().id)
        most = len(running)
        if most == 3:
            full.set()
        await full.wait()
        await asyncio.sleep(0)
        running.remove(current_job().id)
        return {"own_loop": asyncio.get_running_loop() is loop, "most": most}

    ids = [f"r{n}" for n in range(50)]
    async with repository.worker():
        await asyncio.gather(*(repository.submit.aio("t", id, {}) for id in ids))
        jobs = await asyncio.gather(*map(repository.wait.aio, ids))
    assert all(job.payload["own_loop"] for job in jobs)
    assert max(job.payload["most"] for job in jobs) == 3


def test_an_async_handler_in_a_plain_wrapper_is_awaited(repository):
    async def handle(payload):
        return {"id": current_job().id}

    repository.job("t")(functools.wraps(handle)(lambda payload: handle(payload)))
    assert outcome(repository, "t", {}).payload == {"id": "r1"}


def test_every_state_is_sent_on_request_with_rising_times(repository, clock):
    clock.freeze()
    repository.job("t", every_state=True)(lambda payload: None)
    outcome(repository, "t", {})
    jobs = [response.job for response in repository.responses().items]
    expected = ["created", "validated", "enqueued", "dispatching", "processing", "completed"]
    assert [job.status for job in jobs] == expected
    assert sorted({job.update_time for job in jobs}) == [job.update_time for job in jobs]


def test_a_dead_workers_job_fails_unless_it_is_safe_to_retry(once, repository, clock):
    runs = []
    for name, retries in [("unsafe", 0), ("safe", 1)]:
        repository.job(name, retries=retries)(lambda payload: runs.append(current_job()))
        repository.submit(name, name, {})
    check_in(repository, 1, {"unsafe": 1, "safe": 1})
    assert once.jobs.depth() == Depth(0, 2, 0)
    clock.advance(30)
    with repository.worker():
        assert repository.wait("safe").status == "completed"
        reason = repository.wait("unsafe").reason
    assert (reason.title, "may or may not" in reason.body) == ("The job's worker was lost", True)
    assert runs == [("safe", "safe", 2)]

    final = repository.get("unsafe")
    check_in(repository, 2, endings=[Ending("unsafe", 1, "completed", None, b'{"late": true}')])
    assert (final.status, repository.get("unsafe")) == ("failed", final)
    assert once.jobs.details("unsafe").result == {"late": True}
    assert len(repository.responses().items) == 2
    assert once.jobs.depth() == Depth(0, 0, 0)


def test_retries_pause_and_run_out(repository, clock):
    attempts = []

    @repository.job("t", retries=1)
    def handle(payload):
        attempts.append(current_job().attempt)
        raise OSError

    clock.freeze()
    repository.submit("t", "r1", {})
    with repository.worker():
        eventually(lambda: attempts and repository.get("r1").status == "enqueued")
        assert repository.submit("t", "r1", {}).outcome == "duplicate"
        assert attempts == [1]
        clock.advance(1)
        assert repository.wait("r1").status == "failed"
    assert attempts == [1, 2]


def test_a_blocked_loop_keeps_its_lease(repository, clock, gate):
    @repository.job("t")
    async def handle(payload):
        gate.wait()

    def lease():
        return run_blocking(stored_of(repository).look_up("r1"))[1].held_until

    clock.freeze()
    repository.submit("t", "r1", {})
    with repository.worker(lease=1):
        for _ in range(3):
            before = eventually(lease)
            clock.advance(0.9)
            eventually(lambda: lease() > before)  # noqa: B023
        gate.set()
        assert repository.wait("r1").status == "completed"


def test_a_hung_handler_fails_at_its_deadline(once, repository, clock, gate):
    clock.freeze()
    repository.job("thread", deadline=0.05)(lambda payload: {"late": gate.wait()})

    @repository.job("task", deadline=0.05, concurrency=1)
    async def handle(payload):
        await asyncio.sleep(600)

    repository.submit_many([("thread", "a", {}), ("task", "b", {}), ("task", "c", {})])
    with repository.worker(lease=0.5):
        for id in "abc":
            assert repository.wait(id).reason.reason_type == "JobDeadlineExceededReason"
        gate.set()
        assert eventually(lambda: once.jobs.details("a").result) == {"late": True}
    assert [response.job.status for response in repository.responses()] == ["failed"] * 3


def test_no_job_is_taken_ahead_of_a_free_runner(once, repository, gate):
    runs, running = Counter(), set()

    @repository.job("t")
    def handle(payload):
        runs[current_job().id] += 1
        running.add(once.jobs.depth().running)
        if payload["n"] == 100:
            gate.wait()

    repository.submit_many([("t", f"r{n}", {"n": n}) for n in range(400)])
    with repository.worker(concurrency=1):
        eventually(lambda: once.jobs.depth() == Depth(queued=299, running=1, outbox=0))
        gate.set()
        repository.wait("r399")
    assert (len(runs), runs.total(), running) == (400, 400, {1})


def test_stopping_finishes_what_has_started_and_leaves_the_rest(once, repository, gate):
    started = threading.Event()
    repository.job("t")(lambda payload: started.set() or (gate.wait() and None))
    repository.submit_many([("t", "a", {}), ("t", "b", {})])
    worker = repository.worker(concurrency=1).start()
    assert started.wait(30)
    with pytest.raises(TimeoutError):
        repository.wait("a", timeout=0.01)
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(worker.stop)
        eventually(lambda: worker._stop_by)
        gate.set()
        assert stopping.result()
    assert [job.status for job in once.jobs.list()] == ["enqueued", "completed"]


def test_commits_that_get_no_answer_lose_and_repeat_nothing(once, repository, monkeypatch):
    runs, commits, run = Counter(), Counter(), internals(once).store.backend.run
    repository.job("t")(lambda payload: runs.update([current_job().id]))
    repository.submit_many([("t", f"r{n}", {}) for n in range(40)])

    def lose_some_answers(mode, work):
        result = run(mode, work)
        commits[mode.name] += 1
        if mode.name == "GROUP" and commits["GROUP"] in (2, 4, 5):
            raise StoreUnavailable("The connection broke during the commit.")
        return result

    monkeypatch.setattr(internals(once).store.backend, "run", lose_some_answers)
    with repository.worker(concurrency=2):
        assert {repository.wait(f"r{n}").status for n in range(40)} == {"completed"}
    assert (len(runs), runs.total(), len(repository.responses().items)) == (40, 40, 40)


def test_workers_share_a_queue_that_another_process_fills(url, repository):
    runs = []
    with Onceward(url) as first, Onceward(url) as second:
        own = [once.jobs.repository("work") for once in (first, second)]
        for each in own:
            each.job("t")(lambda payload: runs.append(payload["n"]))
        with own[0].worker(), own[1].worker():
            repository.submit_many([("t", f"r{n}", {"n": n}) for n in range(1000)])
            eventually(lambda: len(repository.responses().items) == 1000)
    assert sorted(runs) == list(range(1000))


def test_mistakes_in_declaring_are_named(repository):
    with pytest.raises(ConfigurationError, match="no handlers"):
        repository.worker()
    with pytest.raises(ConfigurationError, match="one argument"):
        repository.job("t")(lambda: None)

    @repository.job("t")
    def handle(payload: "Undefined"): ...  # noqa: F821

    with pytest.raises(ConfigurationError, match="already has a handler"):
        repository.job("t")(handle)
    with pytest.raises(ConfigurationError, match="Undefined"):
        repository.worker()


def test_a_process_with_no_worker_fails_a_dead_workers_job(once, repository):
    repository.submit("t", "dead", {})
    check_in(repository, 1, {"t": 1})
    assert repository.wait("dead").status == "failed"
