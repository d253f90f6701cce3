"""Settling keys, as the person on call does it."""

import asyncio
import os
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from playwright.sync_api import expect

from onceward import StoreUnavailable, current
from onceward._apps.console import forms
from onceward._core.instance import internals
from onceward.testing import Clock
from tests.apps.console.support import find
from tests.apps.operations.support import HOSTILE, begin, running, unknown
from tests.support.browser import confirm, follow
from tests.support.processes import TOKEN, eventually

PASTED = '\n{\n\t"charge": "ch_1",\n\t"note": "a\\tb <i>"\n}'


def open_form(page, key, verb):
    follow(page, "Keys")
    follow(page, key)
    follow(page, f"{verb}…")


def test_a_key_is_resolved_with_the_reply_that_retries_get(keys_console):
    once, page = keys_console
    unknown(once, "order-42", scope=("caller", "ann"))
    open_form(page, "order-42", "Resolve")
    page.get_by_label("Result").fill(PASTED)
    page.get_by_label("HTTP status").fill("201")
    assert confirm(page, "Resolve key", "At the bank").startswith("Resolved")
    expect(page.get_by_role("cell", name="At the bank")).to_be_visible()
    replay = begin(once, "order-42", ("caller", "ann"))
    assert (replay.status, replay.body) == (201, b'{"charge":"ch_1","note":"a\\tb <i>"}')
    [cookie] = page.context.cookies()
    assert cookie["secure"] == page.url.startswith("https")


def test_a_double_click_changes_once_and_reports_success(keys_console, monkeypatch):
    async def release_once_both_are_in(*arguments, **options):
        await asyncio.to_thread(eventually, lambda: arrivals.call_count == 2)
        return await release.aio(*arguments, **options)

    once, page = keys_console
    release, arrivals = once.keys.release, Mock(wraps=forms.check_csrf)
    monkeypatch.setattr(forms, "check_csrf", arrivals)
    monkeypatch.setattr(once.keys, "release", SimpleNamespace(aio=release_once_both_are_in))
    unknown(once, "order-42")
    open_form(page, "order-42", "Release")
    page.get_by_label("Why").fill("Not at the bank")
    page.get_by_role("button", name="Release key").click(no_wait_after=True)
    eventually(lambda: arrivals.call_count)
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("status")).to_contain_text("Released")
    assert [change.action for change in once.changes.list()] == ["key.release"]


def test_news_of_a_change_shows_once_and_above_its_own_key(keys_console):
    once, page = keys_console
    unknown(once, "order-42", scope=("caller", "ann"))
    unknown(once, "order-42", scope=("caller", "bob"))
    open_form(page, "order-42", "Release")
    assert confirm(page, "Release key", "Not at the bank").startswith("Released")
    expect(page.get_by_text("This key is free in caller:bob")).to_be_visible()
    expect(page.get_by_text("caller:ann")).to_have_count(0)

    unknown(once, "order-42", scope=("caller", "bob"))
    page.reload()
    expect(page.get_by_text("may or may not have taken effect")).to_be_visible()
    expect(page.get_by_role("status")).to_have_count(0)


def test_what_was_typed_outlives_an_error_a_session_and_an_outage(keys_console, monkeypatch):
    def down(*arguments):
        raise StoreUnavailable("db.internal is down")

    once, page = keys_console
    unknown(once, "order-42")
    open_form(page, "order-42", "Resolve")
    result = page.get_by_label("Result")
    result.fill(PASTED + ",")
    assert "not valid JSON" in confirm(page, "Resolve key", "At\u00a0the bank")
    expect(result).to_have_value(PASTED + ",")

    result.fill(PASTED)
    Clock(once).advance(13 * 3600)
    follow(page, "Resolve key", "button")
    for token in ("mistyped", TOKEN):
        page.get_by_label("Token").fill(token)
        follow(page, "Sign in", "button")
    expect(result).to_have_value(PASTED)
    assert once.keys.get("order-42").state == "unknown"

    with monkeypatch.context() as patch:
        patch.setattr(internals(once).store.backend, "run", down)
        follow(page, "Resolve key", "button")
    expect(page.get_by_role("alert")).to_contain_text("The store cannot be used")
    follow(page, "Send it again", "button")
    expect(page.get_by_role("status")).to_contain_text("Resolved")
    assert once.changes.list()[0].why == "At\u00a0the bank"


def test_many_keys_are_settled_by_ticking_or_by_filter_with_one_reason(keys_console):
    once, page = keys_console
    for number in range(60):
        running(once, f"order-{number}")
    running(once, HOSTILE + "\r\n", scope=("function", "mail"))
    running(once, "mail-1", scope=("function", "mail"))
    unknown(once, "mail-2", scope=("function", "mail"))
    follow(page, "Keys")
    follow(page, "Unknown")
    page.get_by_label("Route or function").fill("charge")
    follow(page, "Filter", "button")
    follow(page, "Release all…")
    once.keys.resolve("order-7", 1, why="Someone else was quicker")
    news = confirm(page, "Release 60 keys", "The bank was down")
    assert news == "Released 59 keys. Left alone, having changed since you looked: 1 key."
    assert once.changes.list("order-59")[0].why == "The bank was down"

    follow(page, "Keys")
    follow(page, "Release…", "button")
    expect(page.get_by_text("No key is selected")).to_be_visible()
    follow(page, "Go back")
    for name in ("Select <script>", "Select mail-2"):
        page.get_by_label(name).check()
    follow(page, "Resolve…", "button")
    page.get_by_label("Result").fill("null")
    assert confirm(page, "Resolve 2 keys", "Both arrived") == "Resolved 2 keys."
    assert [key.key for key in once.keys.list("unknown")] == ["mail-1"]


def test_a_key_is_found_by_its_note_and_one_step_is_settled(keys_console):
    once, page = keys_console
    runs = []

    @once.step("charge")
    def charge() -> str:
        runs.append("charge")
        return "ch_1"

    @once.step("mail")
    def mail() -> str:
        runs.append("mail")
        raise KeyboardInterrupt

    @once.idempotent("checkout", key=lambda key: key, on_crash="resume")
    def checkout(key: str) -> list[str]:
        current().note(order=f"order-of-{key}")
        return [charge(), mail()]

    for key in ("k1", "k2"):
        with pytest.raises(KeyboardInterrupt):
            checkout(key)
    eventually(lambda: [step.state for step in once.keys.get("k1").steps] == ["done", "unknown"])
    eventually(lambda: once.keys.count("unknown") == 2)
    find(page, "order-of-k1")
    expect(page.get_by_role("link", name="k2")).to_have_count(0)
    follow(page, "k1")
    for shown in ("checkout", "order-of-k1", "ch_1", "was interrupted", f"{os.getpid()}"):
        expect(page.locator("main")).to_contain_text(shown)
    follow(page, "Resolve step…")
    page.get_by_label("Result").fill('"sent"')
    assert confirm(page, "Resolve step", "It is in the outbox") == "Resolved the step mail."
    assert (checkout("k1"), len(runs)) == (["ch_1", "sent"], 4)
