"""The background sweep keeps up with the process that it runs in."""

import asyncio
import threading
from datetime import timedelta

import pytest

from onceward import Onceward
from onceward._core import housekeeping
from onceward._core.admin import sweeping
from onceward.testing import Clock


@pytest.mark.anyio
async def test_a_pass_deletes_as_many_keys_as_were_made_and_then_goes_gently(url, monkeypatch):
    monkeypatch.setattr(housekeeping.Housekeeper, "start", lambda self: None)
    monkeypatch.setattr(sweeping, "_ROWS", 10)
    monkeypatch.setattr(sweeping, "_PASS_SECONDS", 60)
    swept = []

    def note(metric):
        if metric.labels.get("table") == "keys":
            swept.append(metric.value)

    async def make_keys(once, numbers):
        @once.idempotent("work", key=lambda number: number)
        async def work(number: int) -> None: ...

        await asyncio.gather(*map(work, numbers))
        once.counters.flush()

    with Onceward(url) as earlier, Onceward(url, on_metric=note) as once:
        await make_keys(earlier, range(200))
        Clock(once).advance(timedelta(days=2))
        await make_keys(once, range(200, 250))
        assert once._sweeper.pass_over_expired()
        assert sum(swept) == 50
        assert once._sweeper.pass_over_expired()
        assert sum(swept) == 60


def test_records_that_never_expire_keep_no_sweep_going(sqlite_url):
    def note(metric):
        if metric.name == "onceward_store_seconds" and threading.current_thread() is ours:
            calls.append(metric)

    calls, ours = [], threading.current_thread()
    with Onceward(sqlite_url, on_metric=note) as once:
        once.jobs.repository("shop").submit("pack", "order-1", {})
        once.customers.create(name="Acme", ingest_aliases=["acme"])
        once.counters.flush()
        calls.clear()
        assert not once._sweeper.pass_over_expired()
    assert 0 < len(calls) < 10
