"""Runs one subject that is timed in its own process, and prints its sample."""

import asyncio
import inspect
import itertools
import json
import os
import resource
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import uvloop

from bench import usage
from bench.subjects import find, read_spec

_WARM_SECONDS = 0.2


class Timer:
    """Calls an operation over and over with 0, 1, 2 and so on: first to warm up, then timed."""

    def __init__(self, seconds: float, store_pid: int | None) -> None:
        self.seconds = seconds
        self.sample: dict[str, float] = {}
        self._store_pid = store_pid
        self._numbers = itertools.count()
        #: How long each timed call took.
        self.times: list[float] = []
        #: All calls, the warm-up's too.
        self.calls = 0

    def threads(self, operation: Callable[[int], object], callers: int = 1, each: int = 1) -> None:
        """`each` is how many units of work one call does."""

        def caller(until: float) -> None:
            now = 0.0
            while now < until:
                began = time.perf_counter()
                operation(next(self._numbers))
                self.times.append((now := time.perf_counter()) - began)

        with ThreadPoolExecutor(callers) as pool:
            for seconds in (_WARM_SECONDS, self.seconds):
                with self.timing(each):
                    list(pool.map(caller, [time.perf_counter() + seconds] * callers))

    def once_each(self, operation: Callable[[int], object], count: int, each: int) -> None:
        """For work of a set size. Two threads keep the store busy."""

        def timed(number: int) -> None:
            began = time.perf_counter()
            operation(number)
            self.times.append(time.perf_counter() - began)

        with ThreadPoolExecutor(2) as pool, self.timing(each):
            list(pool.map(timed, range(count)))

    async def tasks(
        self,
        operation: Callable[[int], Awaitable[object]],
        callers: int,
        each: int = 1,
        then: Callable[[int], Awaitable[object]] | None = None,
    ) -> None:
        """`then` gets the number of calls so far, and is awaited before the clock stops."""

        async def caller(until: float) -> None:
            now = 0.0
            while now < until:
                began = time.perf_counter()
                await operation(next(self._numbers))
                self.times.append((now := time.perf_counter()) - began)

        for seconds in (_WARM_SECONDS, self.seconds):
            with self.timing(each):
                until = time.perf_counter() + seconds
                await asyncio.gather(*(caller(until) for _ in range(callers)))
                if then:
                    await then(self.calls + len(self.times))
        if then:  # A call's own time says nothing of work that ends later.
            del self.sample["p99_ms"]

    @contextmanager
    def timing(self, each: int = 1) -> Iterator[None]:
        self.times = []
        store_cpu = usage.cpu_seconds(self._store_pid)
        cpu, began = _cpu_seconds(), time.perf_counter()
        yield
        elapsed, cpu = time.perf_counter() - began, _cpu_seconds() - cpu
        store_cpu = usage.cpu_seconds(self._store_pid) - store_cpu
        self.calls += len(self.times)
        done = len(self.times) * each
        self.sample = {
            "rate": done / elapsed,
            "p99_ms": sorted(self.times)[len(self.times) * 99 // 100] * 1e3,
            "cpu_us": cpu * 1e6 / done,
            "store_cpu_us": store_cpu * 1e6 / done,
            "peak_mb": usage.peak_mb(os.getpid()),
        }


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


if __name__ == "__main__":
    spec = read_spec()
    timer = Timer(spec["seconds"], spec["store_pid"])
    ended = find(spec["subject"])(spec["url"], timer, **spec["options"])
    if inspect.iscoroutine(ended):
        uvloop.new_event_loop().run_until_complete(ended)
    print("RESULT", json.dumps(timer.sample), flush=True)
    os._exit(0)  # Without waiting for a subject's threads and pools.
