"""Finding one record among more than a page holds, and the first visit to an empty store."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from playwright.sync_api import expect

from onceward.testing import Clock
from tests.apps.console.support import event, find
from tests.apps.operations.support import ERROR, finished
from tests.support.browser import follow
from tests.support.processes import eventually


def listed(page):
    """The ids in a list, through all of its pages."""
    ids = page.locator("td:first-child code").all_inner_texts()
    if page.locator("[rel=next]").count():
        follow(page, page.locator("[rel=next]").inner_text())
        return ids + listed(page)
    return ids


def tile(page, title):
    follow(page, "Overview")
    return page.locator(".tile", has_text=title).locator("b")


def run_all(once, keys, **options):
    @once.idempotent("charge", key=lambda key: key, **options)
    async def charge(key: str) -> None: ...

    async def gather():
        await asyncio.gather(*map(charge, keys))

    with ThreadPoolExecutor(1) as pool:  # This thread has the browser's event loop.
        pool.submit(asyncio.run, gather()).result()
    Clock(once).advance(120)


def test_an_empty_store_says_what_to_do_next(keys_console, capsys):
    once, page = keys_console
    opening, _, program = page.locator("pre").first.inner_text().partition("once = Onceward()")
    exec(opening + program, {"once": once})
    assert capsys.readouterr().out == "Charging order-42\n"
    expect(tile(page, "Unknown keys")).to_have_text("0")


def test_every_key_is_listed_newest_first_whatever_its_retention(keys_console):
    once, page = keys_console
    run_all(once, ["oldest-key"])
    run_all(once, [f"key-{n}" for n in range(110)], retention=timedelta(days=7))
    run_all(once, ["newest-key"])
    finished(once, "failure", ERROR)
    follow(page, "Keys")
    follow(page, "Failed")
    assert listed(page) == ["failure"]
    follow(page, "Done")
    done = listed(page)
    assert (done[0], len(set(done)), done[-1]) == ("newest-key", 112, "oldest-key")

    until = once.keys.get("oldest-key").started_at + timedelta(minutes=1)
    page.get_by_label("To (UTC)").fill(f"{until:%Y-%m-%dT%H:%M}")
    follow(page, "Filter", "button")
    assert listed(page) == ["oldest-key"]
    find(page, "key-1")
    assert len(listed(page)) == 21


def test_the_oldest_of_many_jobs_is_reached_by_paging_filter_and_search(console):
    once, page = console
    repository = once.jobs.repository("synth")
    for name in ("rare", "common"):
        repository.job(name)(lambda payload: payload)
    repository.submit("rare", "oldest-job", {})
    repository.submit_many([("common", f"job-{n}", {}) for n in range(119)])
    follow(page, "Jobs")
    jobs = listed(page)
    assert (len(set(jobs)), jobs[-1]) == (120, "oldest-job")
    page.get_by_label("Type").fill("rare")
    follow(page, "Filter", "button")
    assert listed(page) == ["oldest-job"]
    for text in ("oldest", once.jobs.find("oldest-job")[0].name):
        find(page, text)
        assert listed(page) == ["oldest-job"]
    find(page, "job-1")
    assert len(listed(page)) == 30


def test_a_job_shows_its_request_its_result_and_why_it_failed(console):
    once, page = console
    repository = once.jobs.repository("synth")
    divide = once.step("share")(lambda by: {"share": 12 // by})
    repository.job("divide")(lambda payload: divide(payload["by"]))
    repository.submit_many([("divide", "good", {"by": 4}), ("divide", "bad", {"by": 0})])
    repository.submit_many([("divide", "good", {"by": 5})])
    with repository.worker():
        eventually(lambda: len(repository.responses()) == 3)
    expect(tile(page, "Failed jobs")).to_have_text("1")
    follow(page, "Failed jobs")
    expect(page.get_by_role("row", name="bad")).to_contain_text("raised ZeroDivisionError")
    follow(page, "Jobs")
    follow(page, "good")
    expect(page.locator("dt:text('Request') + dd")).to_contain_text('"by": 4')
    expect(page.locator("dt:text('Result') + dd")).to_contain_text('"share": 3')
    expect(page.get_by_role("row", name="share")).to_contain_text("done")
    expect(page.get_by_role("row", name="DuplicateJobIdError")).to_contain_text("payload.by")


def test_unmatched_events_are_counted_however_many_follow(console):
    once, page = console
    once.customers.create("Acme", ingest_aliases=["acme"])
    once.events.ingest([event("lost-1", "nobody"), event("lost-2", "nobody")])
    for batch in range(3):
        once.events.ingest([event(f"e-{batch}-{n}") for n in range(6800)])
    expect(tile(page, "Unmatched")).to_have_text("2")
    follow(page, "Unmatched")
    assert listed(page) == ["nobody"]
    find(page, "nob")
    assert listed(page) == ["nobody"]
