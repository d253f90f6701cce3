"""Large records make short pages, which still give each record once and in order."""

import json
import random
import tracemalloc
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from onceward import InvalidInput, Onceward
from onceward._base.waiting import run_blocking
from onceward._core.events.batch import Batch
from onceward._core.events.dead_letters import DeadLetter, keep_letters
from onceward._core.instance import internals
from onceward.testing import Clock
from tests.apps.limits.support import (
    MEMORY_CAP_MB,
    MIB,
    array_of,
    at_once,
    event_with,
    head,
    memory_mb,
    post,
    statuses,
)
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
        too_much = http.post("/v1/events/search", json={"transactionIds": IDS})
        assert (too_much.status_code, "Search for fewer" in too_much.text) == (413, True)
        assert len(http.post("/v1/events/search", json={"transactionIds": IDS[:3]}).json()) == 3
        assert memory_mb(server) < MEMORY_CAP_MB


def test_a_search_finds_small_events_among_large_ones(once):
    noise = random.Random(1).randbytes(3 * MIB).hex()
    for id in IDS[:5]:
        once.events.ingest([event(f"large-{id}", properties={"x": noise}), event(id)])
    assert [found.transaction_id for found in once.events.search(IDS[::-1])] == IDS[:5]


def test_reads_of_dense_events_at_once(once, url):
    for id in IDS[:3]:
        once.events.ingest(Batch.from_json(event_with(array_of(b"1.5", 990_000), id)))
    search = post("/v1/events/search", json.dumps({"transactionIds": IDS}).encode())
    with serve(url) as server:
        replies = at_once(server, [[head("/v1/events")], search] * 2)
        assert [reply.body.count(b"1.5,") // 989_999 for reply in replies] == [2, 3] * 2
        assert memory_mb(server) < MEMORY_CAP_MB


def test_large_dead_letters_come_in_short_pages(url):
    with serve(url) as server, http_at(server.address, TOKEN) as http:
        for id in IDS[:5]:
            http.post("/v1/track", json={"messageId": id, "properties": {"x": "x" * 3 * MIB}})
        pages, query = [], {}
        while page := http.get("/v1/events/dead-letters", params=query).json()["dead_letters"]:
            pages.append([letter["id"] for letter in page])
            query["before"] = page[-1]["number"]
    assert pages == [["t4", "t3"], ["t2", "t1"], ["t0"]]


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_batch_of_large_events_is_read_and_swept_a_little_at_a_time(url):
    noise = random.Random(1).randbytes(MIB // 2).hex()
    with Onceward(url, event_retention=1) as once:
        once.events.ingest([event(id, properties={"x": noise + id}) for id in IDS])
        page, peak = peak_of(once.events.read)
        assert (len(page), peak < 25 * MIB) == (4, True)
        with pytest.raises(InvalidInput, match="Search for fewer"):
            once.events.search(IDS)
        Clock(once).advance(timedelta(days=36))
        _, peak = peak_of(once.sweep)
        assert (once.events.read(), peak < 25 * MIB) == ([], True)


def test_large_customers_and_resources_come_in_short_pages(once):
    bulk, before = {"x": "x" * MIB}, datetime.now(UTC) - timedelta(seconds=1)
    customers = [once.customers.create("Acme", details=bulk).id for _ in range(9)]
    resources = [once.resources.create("grant", bulk).id for _ in range(9)]
    for ids, read in (
        (customers, once.customers.list),
        (customers, partial(once.customers.list, ids=customers)),
        (customers, partial(once.customers.search, "acme")),
        (resources, partial(once.resources.list, "grant")),
    ):
        pages = [read()]
        while pages[-1].next:
            pages.append(read(after=pages[-1].next))
        assert [[one.id for one in page] for page in pages] == [ids[:4], ids[4:8], ids[8:]]
    Clock(once).freeze(before)
    once.events.ingest([event(id, id) for id in customers])
    assert once.events.usage(as_of=before).matched == []


def test_a_sum_parses_no_other_property(once):
    once.events.ingest([event("dense", properties={"n": 1.5, "x": [{}] * 200_000})])
    usage, peak = peak_of(lambda: once.events.usage(sum="n"))
    assert (usage.unmatched[0].sum, peak < 5 * MIB) == (1.5, True)


@pytest.mark.parametrize("name", ["value", "é 😀", 'a"b', "a\\b", "a\0b"])
def test_a_property_of_any_name_is_summed(once, name):
    once.events.ingest([event("a", properties={name: 2, "n": 5}), event("b", properties={"n": 7})])
    [total] = once.events.usage(sum=name, by=()).unmatched
    assert (total.sum, total.not_summed) == (2, 1)


def test_large_job_responses_come_a_few_at_a_time(once):
    repository = once.jobs.repository("large")
    repository.job("t", every_state=True)(lambda payload: None)
    repository.submit_many([("t", id, {"x": "x" * MIB}) for id in IDS[:12]])
    page, peak = peak_of(repository.responses)
    assert peak < 25 * MIB
    seen = []
    while page.items:
        seen += [response.request_id for response in page.items]
        page = repository.responses(page.next)
    assert seen == [id for id in IDS[:12] for _ in range(3)]


def test_status_counts_more_dead_letters_than_a_page_holds(once):
    letters = [("default", DeadLetter(id, "segment", "Too old.", "x" * MIB)) for id in IDS[:8]]
    run_blocking(internals(once).store.write(lambda tx: keep_letters(tx, letters)))
    assert once.status().attention.dead_letters == 8
