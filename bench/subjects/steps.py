"""Work of three steps that do nothing. Each call has a new key, and is waited for."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from bench.subjects import ORDER, expect, key
from bench.subjects.jobs import configure_dbos

if TYPE_CHECKING:
    from bench.subjects.call import Timer

_STEPS = "order", "charge", "mail"

_runs: list[None] = []


def _checkout(step: Callable[..., Any]) -> Callable[..., int]:
    def no_op(total: int) -> int:
        _runs.append(None)
        return total + 1

    steps = [step(name=name)(no_op) for name in _STEPS]

    def checkout(id: str, order: dict[str, Any]) -> int:
        return steps[2](steps[1](steps[0](0)))

    return checkout


def _async_checkout(step: Callable[..., Any]) -> Callable[..., Awaitable[int]]:
    async def no_op(total: int) -> int:
        _runs.append(None)
        return total + 1

    steps = [step(name=name)(no_op) for name in _STEPS]

    async def checkout(id: str, order: dict[str, Any]) -> int:
        return await steps[2](await steps[1](await steps[0](0)))

    return checkout


def _time_threads(timer: "Timer", checkout: Callable[..., int], threads: int) -> None:
    def call(number: int) -> None:
        expect("a result", checkout(key(number), ORDER), len(_STEPS))

    timer.threads(call, threads)
    call(0)
    expect("runs", len(_runs), timer.calls * len(_STEPS))


async def _time_tasks(timer: "Timer", checkout: Callable[..., Awaitable[int]], tasks: int) -> None:
    async def call(number: int) -> None:
        expect("a result", await checkout(key(number), ORDER), len(_STEPS))

    await timer.tasks(call, tasks)
    await call(0)
    expect("runs", len(_runs), timer.calls * len(_STEPS))


def _guarded(url: str, make: Callable[..., Any]) -> Any:
    from onceward import Onceward

    once = Onceward(url)
    return once.idempotent("checkout", key=lambda id: id, on_crash="resume")(make(once.step))


def onceward(url: str, timer: "Timer") -> None:
    _time_threads(timer, _guarded(url, _checkout), 1)


async def onceward_tasks(url: str, timer: "Timer", callers: int) -> None:
    await _time_tasks(timer, _guarded(url, _async_checkout), callers)


def _workflow(url: str, make: Callable[..., Any]) -> tuple[Any, Any]:
    configure_dbos(url)
    from dbos import DBOS, SetWorkflowID

    workflow = DBOS.workflow()(make(DBOS.step))
    DBOS.launch()
    return workflow, SetWorkflowID


def dbos(url: str, timer: "Timer", threads: int) -> None:
    workflow, with_id = _workflow(url, _checkout)

    def checkout(id: str, order: dict[str, Any]) -> int:
        with with_id(id):
            return workflow(id, order)

    _time_threads(timer, checkout, threads)


async def dbos_tasks(url: str, timer: "Timer", callers: int) -> None:
    workflow, with_id = _workflow(url, _async_checkout)

    async def checkout(id: str, order: dict[str, Any]) -> int:
        with with_id(id):
            return await workflow(id, order)

    await _time_tasks(timer, checkout, callers)
