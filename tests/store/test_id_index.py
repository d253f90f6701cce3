"""SQLite's index of event ids, with levels so small that ids pass through all of them."""

import random
from datetime import timedelta

from onceward import Onceward
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._store.sqlite import id_index
from onceward.testing import Clock


def test_ids_are_known_at_every_level_until_they_are_swept(sqlite_url, monkeypatch):
    monkeypatch.setattr(id_index, "CAPACITIES", (20, 100))
    monkeypatch.setattr(id_index, "MIN_SLICE", 5)
    chance = random.Random(7)
    with Onceward(sqlite_url) as once:
        clock = Clock(once)
        clock.freeze()

        def sizes():
            counts = [f"SELECT count(*) FROM onceward_event_ids_{level}" for level in range(3)]
            return run_blocking(
                internals(once).store.read(lambda tx: [tx.sql.value(c) for c in counts])
            )

        accepted_on = {}
        for day in range(120):
            ids = {str(chance.randrange(1500)) for _ in range(30)}
            new = {id for id in ids if day - accepted_on.get(id, -99) > 34}
            fields = {"customer_id": "c", "event_type": "e", "timestamp": clock.now()}
            result = once.events.ingest({"transaction_id": id, **fields} for id in ids)
            assert result.accepted == len(new)
            accepted_on |= dict.fromkeys(new, day)
            clock.advance(timedelta(days=1))
            if day % 20 == 0:
                once.sweep()
        top, middle, bottom = sizes()
        assert 0 < top < 50 < middle < 150 < bottom
        clock.advance(timedelta(days=35))
        once.sweep()
        assert sizes() == [0, 0, 0]
