"""Interrupts guarded calls everywhere. It runs as a program, since signals need the main thread.

python -m tests.core.functions.interrupting URL (calls | signals | awaits) SEED
"""

import asyncio
import faulthandler
import itertools
import random
import signal
import sys
import time
import warnings
from contextlib import suppress
from functools import partial

from onceward import Onceward, current
from onceward._base.errors import ConfigurationError

url, method, seed = sys.argv[1:]
once, chance = Onceward(url), random.Random(seed)
begun, tried = set(), []


class SoftLimit(Exception):
    """As Celery raises from its signal handler."""


def work(key):
    begun.add(key)


# A lease that cannot lapse by itself here, so that no key turns unknown by waiting.
pay = once.idempotent("pay", key=str, lease=3600)(work)


@once.idempotent("pay", key=str, lease=3600)
async def pay_async(key):
    begun.add(key)
    await asyncio.sleep(0)


def interrupt(frame):
    while frame:
        if frame.f_code is work.__code__:
            begun.add(frame.f_locals["key"])
        frame = frame.f_back
    raise chance.choice([SoftLimit, KeyboardInterrupt])


def call(key, arm, disarm):
    """Says whether it was interrupted."""
    tried.append(key)
    try:
        arm()
        pay(key)
        disarm()
    except (SoftLimit, KeyboardInterrupt):
        return True
    return False


def at_every_call():
    """Python runs a signal's handler as a function starts, and after each call into C."""
    for moment in itertools.count():
        passed = itertools.count()

        def watch(frame, event, _, moment=moment, passed=passed):
            if event in ("call", "c_return") and next(passed) == moment:
                interrupt(frame)

        call(f"call {moment}", lambda: sys.setprofile(watch), lambda: sys.setprofile(None))
        sys.setprofile(None)
        if next(passed) <= moment:
            return


def by_signal():
    signal.signal(signal.SIGALRM, lambda _, frame: interrupt(frame))
    for number in range(150):
        started = time.monotonic()
        pay(f"timed {number}")  # Each time, since the machine's load changes.
        delay = chance.uniform(1e-6, time.monotonic() - started)
        call(
            f"signal {number}",
            partial(signal.setitimer, signal.ITIMER_REAL, delay),
            partial(signal.setitimer, signal.ITIMER_REAL, 0),
        )


async def at_every_await():
    async def keep_busy(name):
        for number in range(2000):
            await pay_async(f"busy {name} {number}")
            if stopping:
                return

    stopping = False
    busy = [asyncio.create_task(keep_busy(name)) for name in range(8)]
    for number in range(100):
        tried.append(f"await {number}")
        task, waits_for = asyncio.create_task(pay_async(tried[-1])), None
        for _ in range(number % 4):  # It goes on to its next await.
            while not task.done() and (now := task._fut_waiter or tried[-1] in begun) is waits_for:
                await asyncio.sleep(0)
            waits_for = now
        for _ in range(chance.randrange(3)):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    stopping = True
    await asyncio.gather(*busy)


faulthandler.dump_traceback_later(100, exit=True)  # Nothing may hang.
warnings.simplefilter("ignore", RuntimeWarning)  # An interrupted coroutine is never awaited.
pay("first")
{"calls": at_every_call, "signals": by_signal, "awaits": lambda: asyncio.run(at_every_await())}[
    method
]()
once.close()

assert set() < begun & set(tried) < set(tried), "Some must be stopped early, and some late."
assert once.keys.list(state="running") == []
assert {key.key for key in once.keys.list(state="unknown", limit=1000)} <= begun
for key in set(tried) - begun:
    pay(key)
    assert key in begun
with suppress(ConfigurationError):
    sys.exit(f"current() outlived its work: {current().key}")
