"""Large records make short pages, which still give each record once and in order."""

import json
import random

from tests.limits.support import MEMORY_CAP_MB, MIB, at_once, head, memory_mb, statuses
from tests.support.metronome import event, http_at
from tests.support.processes import TOKEN, serve

IDS = [f"t{n}" for n in range(40)]


def store_large_events(once):
    """Half of them compress to nothing, and half do not."""
    noise = random.Random(1).randbytes(2 * MIB).hex()
    for n, id in enumerate(IDS):
        once.events.ingest(
            [event(id, properties={"x": noise if n < 20 else "x" * 4 * MIB, "n": n})]
        )


def test_the_feed_and_totals_of_large_events(once, url):
    store_large_events(once)
    with serve(url) as server, http_at(server.address, TOKEN) as http:
        seen, query = [], {"limit": 10_000}
        while (page := http.get("/v1/events", params=query).json())["events"]:
            seen += [each["transaction_id"] for each in page["events"]]
            query["after"] = page["next"]
        assert seen == IDS
        [total] = http.get("/v1/events/usage", params={"sum": "n", "by": ""}).json()["unmatched"]
        assert (total["count"], total["sum"]) == (40, "780")
        replies = at_once(server, [[head("/v1/events")]] * 8)
        assert statuses(replies) == {200}
        assert json.loads(replies[0].body)["next"] == "1"
        assert memory_mb(server) < MEMORY_CAP_MB


def test_a_search_finds_small_events_among_large_ones(once):
    noise = random.Random(1).randbytes(3 * MIB).hex()
    for id in IDS[:5]:
        once.events.ingest([event(f"large-{id}", properties={"x": noise}), event(id)])
    assert [found.transaction_id for found in once.events.search(IDS[::-1])] == IDS[:5]
