"""One run on one store: load with faults, a quiet audit of every key, then the check."""

import asyncio
import itertools
import random
import re
import time
from collections import Counter
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass

from onceward import StoreUnavailable
from torture.checker import Checker
from torture.clients import Client, History, workloads
from torture.routes import LEASE_SECONDS
from torture.stage import Stage

_EXCEPTION = re.compile(r"^Traceback .*\n(?: .*\n)+(.{1,200})", re.MULTILINE)


@dataclass
class Report:
    store: str
    seconds: float
    history: History
    faults: Counter
    facts: Counter
    violations: dict
    #: All that the processes printed, to explain a violation.
    output: str

    def __str__(self):
        def listed(counts):
            return ", ".join(
                f"{name.replace('_', ' ')} {n:,}" for name, n in sorted(counts.items())
            )

        history = self.history
        lines = [
            f"{self.store}: {history.operations.total():,} operations and "
            f"{self.faults.total()} faults in {self.seconds:.0f} s",
            f"  operations: {listed(history.operations)}",
            f"  requests: {history.requests:,}, with {history.dropped_replies:,} replies dropped",
            f"  faults: {listed(self.faults)}",
            f"  afterwards: {listed(self.facts)}",
        ]
        lines += [
            f"  VIOLATION: {violation}, {len(subjects):,} times, such as {subjects[:3]}"
            for violation, subjects in self.violations.items()
        ] or ["  no violation"]
        if self.violations:
            exceptions = Counter(_EXCEPTION.findall(self.output))
            lines += [f"  raised {n:,} times: {line}" for line, n in exceptions.most_common(5)]
        return "\n".join(lines)


async def run(store, operations, faults, seed, sabotage=None):
    started = time.monotonic()
    with Stage() as stage:
        await stage.start(store, sabotage)
        trial = _Trial(stage, operations, seed)
        async with asyncio.TaskGroup() as background:
            watchers = [background.create_task(trial.keep_alive())]
            if not stage.keys_only:
                watchers.append(background.create_task(trial.tail_feed()))
            await trial.load(faults)
            await trial.settle()
            await trial.audit()
            await trial.settle()
            for watcher in watchers:
                watcher.cancel()
        for target in stage.targets:
            target.process.kill()
        stage.effects.close()
        checker = Checker(stage, trial.history)
        await asyncio.to_thread(checker.check, trial.feed)
        await asyncio.to_thread(stage.once.close)
    seconds = time.monotonic() - started
    output = "".join(target.output for target in stage.targets)
    return Report(
        store, seconds, trial.history, trial.faults, checker.facts, checker.violations, output
    )


class _Trial:
    def __init__(self, stage, operations, seed):
        self._stage = stage
        self._operations = operations
        self._chance = random.Random(seed)
        self._loading = True
        self.history = History(stage.timeline)
        self.faults = Counter()
        self.feed = []

    async def load(self, faults):
        async with asyncio.TaskGroup() as clients:
            for name, role, count, operation in workloads(self._stage.keys_only):
                numbers = itertools.count()
                for _ in range(count):
                    clients.create_task(self._operate(name, role, operation, numbers))
            # Two streams, so that a process and its store are sometimes struck together.
            await asyncio.gather(
                self._strike(self._stage.process_faults, faults - faults * 2 // 5),
                self._strike(
                    self._stage.store.faults, faults * 2 // 5, self._stage.timeline.stopped
                ),
            )
            await self._until_done(self._operations)
            self._loading = False

    async def settle(self):
        """Wait for leases to lapse, owed writes to land, jobs to end and the feed to be read."""
        await asyncio.sleep(LEASE_SECONDS + 1)
        for _ in range(0 if self._stage.keys_only else 600):
            depth = await self._stage.once.jobs.depth.aio()
            unread = await self._stage.once.events.read.aio(self._cursor, 1)
            if not (depth.queued or depth.running or unread):
                break
            await asyncio.sleep(0.2)

    async def audit(self):
        """Ask for every key once more, as a late retry would."""

        async def ask(role, keys):
            with closing(self._client(role)) as client:
                for key in keys:
                    await client.keyed(key, faulty=False)

        async with asyncio.TaskGroup() as clients:
            for name, role, count, _ in workloads(self._stage.keys_only):
                keys = iter([key for key in self.history.answers if key.startswith(name)])
                for _ in range(count * 2):
                    clients.create_task(ask(role, keys))

    async def keep_alive(self):
        while True:
            await asyncio.sleep(0.5)
            self._stage.revive()

    async def tail_feed(self):
        while True:
            with suppress(StoreUnavailable):
                page = await self._stage.once.events.read.aio(self._cursor, 10_000)
                self.feed += [(event.cursor, event.transaction_id) for event in page]
            await asyncio.sleep(0.05)

    @property
    def _cursor(self):
        return self.feed[-1][0] if self.feed else None

    def _client(self, role):
        return Client(self._stage.ports(role), self.history, self._chance)

    async def _operate(self, name, role, operation, numbers):
        with closing(self._client(role)) as client:
            while self._loading:
                await operation(client, f"{name}-{next(numbers)}")
                self.history.operations[name] += 1

    async def _strike(self, kinds, count, around=nullcontext):
        """Spread the faults evenly over the operations."""
        for number, fault in zip(range(count), itertools.cycle(kinds)):
            await self._until_done(self._operations * (number + 0.5) / count)
            await asyncio.sleep(self._chance.uniform(0.1, 0.6))
            with around():
                await fault(self._chance)
            self.faults[fault.__name__] += 1

    async def _until_done(self, operations):
        while self.history.operations.total() < operations:
            await asyncio.sleep(0.02)
