"""Jobs that do nothing, from submit to result, with the worker in the submitting process.

64 callers submit one job a call, or 4 submit batches, with ids that stop duplicates. The clock
stops when the store shows every job as finished.
"""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from bench.subjects import ORDER, expect, key

if TYPE_CHECKING:
    from bench.subjects.call import Timer

_POLL_SECONDS = 0.005

_runs: list[None] = []


async def _time(
    timer: "Timer",
    submit: Callable[[list[str]], Awaitable[object]],
    finished: Callable[[], Awaitable[int]],
    batch: int = 1,
    backlog: int = 1000,
) -> None:
    """Callers pause at the backlog, so that the last jobs end soon after the time is up."""

    async def submit_in_turn(number: int) -> None:
        while number * batch - len(_runs) > backlog:
            await asyncio.sleep(_POLL_SECONDS)
        await submit([key(number * batch + n) for n in range(batch)])

    async def wait_for(calls: int) -> None:
        while len(_runs) < calls * batch or await finished() < calls * batch:
            await asyncio.sleep(_POLL_SECONDS)

    await timer.tasks(submit_in_turn, 64 if batch == 1 else 4, batch, then=wait_for)
    expect("runs", len(_runs), timer.calls * batch)
    expect("finished jobs", await finished(), timer.calls * batch)


def _repository(url: str) -> Any:
    from onceward import Onceward

    repository = Onceward(url).jobs.repository("bench")

    @repository.job("no_op")
    async def no_op(payload: dict[str, Any]) -> dict[str, Any]:
        _runs.append(None)
        return {}

    return repository


async def onceward(url: str, timer: "Timer", batch: int = 1) -> None:
    from onceward._core.jobs.repository import stored_of

    repository = _repository(url)

    def submit(ids: list[str]) -> Awaitable[object]:
        if batch == 1:
            return repository.submit.aio("no_op", ids[0], ORDER)
        return repository.submit_many.aio([("no_op", id, ORDER) for id in ids])

    async def final_responses() -> int:
        return (await stored_of(repository).record()).head

    async with repository.worker(concurrency=100):
        await _time(timer, submit, final_responses, batch)
    for number in (0, len(_runs) - 1):
        expect("a job's status", (await repository.get.aio(key(number))).status, "completed")


async def onceward_one_at_a_time(url: str, timer: "Timer") -> None:
    """Each job is waited for before the next is submitted."""
    repository = _repository(url)

    async def run(number: int) -> None:
        await repository.submit.aio("no_op", key(number), ORDER)
        expect("a job's status", (await repository.wait.aio(key(number))).status, "completed")

    async with repository.worker():
        await timer.tasks(run, 1)
    expect("runs", len(_runs), timer.calls)


async def _counter(url: str, query: str) -> Callable[[], Awaitable[int]]:
    import asyncpg

    connection = await asyncpg.connect(url)
    return lambda: connection.fetchval(query)


def configure_dbos(url: str) -> None:
    """It has no key for its hosted service, whose address is set to this machine all the same."""
    for name in [name for name in os.environ if name.startswith("DBOS")]:
        del os.environ[name]
    from dbos import DBOS

    settings = {"name": "bench", "system_database_url": url, "log_level": "WARNING"}
    DBOS(config=settings | {"conductor_url": "ws://127.0.0.1", "enable_otlp": False})


def dbos(url: str, timer: "Timer", threads: int) -> None:
    """Workflows are called directly from a few threads, which spares it its polled queue."""
    configure_dbos(url)
    import psycopg
    from dbos import DBOS, SetWorkflowID

    @DBOS.workflow()
    def no_op(payload: dict[str, Any]) -> dict[str, Any]:
        _runs.append(None)
        return {}

    def run(number: int) -> None:
        with SetWorkflowID(key(number)):
            no_op(ORDER)

    DBOS.launch()
    timer.threads(run, threads)
    expect("runs", len(_runs), timer.calls)
    with psycopg.connect(url) as connection:
        finished = "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"
        expect("finished jobs", connection.execute(finished).fetchall(), [(timer.calls,)])


async def procrastinate(url: str, timer: "Timer") -> None:
    """It stores no result, and its queueing lock stops a duplicate only while the job waits."""
    import procrastinate

    connector = procrastinate.PsycopgConnector(conninfo=url, min_size=16, max_size=16)
    app = procrastinate.App(connector=connector)

    @app.task(name="no_op")
    async def no_op(payload: dict[str, Any]) -> None:
        _runs.append(None)

    await app.open_async()
    await app.schema_manager.apply_schema_async()
    worker = asyncio.create_task(
        app.run_worker_async(concurrency=16, install_signal_handlers=False)
    )
    await _time(
        timer,
        lambda ids: no_op.configure(queueing_lock=ids[0]).defer_async(payload=ORDER),
        await _counter(url, "SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'"),
        backlog=300,
    )
    expect("the worker has stopped", worker.done(), False)


async def pgqueuer(url: str, timer: "Timer", batch: int = 1) -> None:
    """With its `durable` tables, which are the default, on asyncpg, and taking 100 jobs at once.

    It stores no result, and its dedupe key stops a duplicate only until the job ends.
    """
    import asyncpg
    from pgqueuer import Job, Queries, QueueManager

    async def no_reset(connection: object) -> None:
        pass

    connections = await asyncpg.create_pool(url, min_size=8, max_size=8, reset=no_reset)
    producer = Queries.from_asyncpg_pool(connections)
    await producer.install()
    manager = QueueManager(Queries.from_asyncpg_connection(await asyncpg.connect(url)))

    @manager.entrypoint("no_op")
    async def no_op(job: Job) -> None:
        json.loads(job.payload)
        _runs.append(None)

    def submit(ids: list[str]) -> Awaitable[object]:
        payloads = [json.dumps(ORDER).encode() for _ in ids]
        return producer.enqueue(["no_op"] * batch, payloads, [0] * batch, dedupe_key=ids)

    worker = asyncio.create_task(manager.run(timedelta(seconds=1), batch_size=100))
    await _time(
        timer,
        submit,
        await _counter(url, "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'"),
        batch,
    )
    expect("the worker has stopped", worker.done(), False)
