"""Lists and search, among more records than one page holds."""

import re
from datetime import timedelta

from onceward._apps.console.rendering import url as at
from onceward._core.admin import status
from onceward._core.mechanism import Page
from tests.apps.console.support import event, first_column, headings, tiles, visitor
from tests.apps.operations.support import ERROR, finished


def test_a_search_that_runs_out_of_time_goes_on_by_itself(once, monkeypatch):
    async def slow_scan(text, limit, *, after, timeout):
        return Page([], None if after else "further")

    client = visitor(once)
    monkeypatch.setattr(once.keys.search, "aio", slow_scan)
    onward = client.get(at("/search", q="note")).headers["refresh"].removeprefix("0; url=")
    assert onward == at("/search", q="note", after="further", kind="keys")
    assert "refresh" not in client.get(onward).headers


def test_a_customer_is_found_by_any_part_of_its_name_in_any_case(once):
    for name in ('Müller "100%" GmbH', "Яндекс", "Globex"):
        once.customers.create(name)
    client = visitor(once)

    def found(text):
        return re.findall(r"/customer\?id=.*?clip\">(.)", client.get(at("/search", q=text)).text)

    assert [found(text) for text in ("MÜLLER", '"100%"', "яндекс", "lob")] == [*map(list, "MMЯG")]
    assert found("name") == found("_") == []


def test_an_event_is_found_by_the_start_of_its_id_until_the_id_is_forgotten(once, clock):
    once.events.ingest([event('inv"-17'), *(event(f"other-{n}") for n in range(3000))])
    client = visitor(once)
    assert first_column(client, at("/search", q='inv"')) == ["inv&#34;-17"]
    clock.advance(timedelta(days=36))
    page = visitor(once).get(at("/search", q='inv"-17'))
    assert "Usage events" not in headings(page)
    assert "the search cannot tell whether the event was ever accepted" in page.text


def test_a_count_that_stopped_short_says_so(once, monkeypatch):
    monkeypatch.setattr(status, "_MOST_KEYS", 2)
    monkeypatch.setitem(status._LIMITS, "stored_errors", 2)
    for key in "abc":
        finished(once, key, ERROR)
    assert tiles(visitor(once))["Stored errors"] == "2+"
