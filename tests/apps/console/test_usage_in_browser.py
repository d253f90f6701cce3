"""Usage, dead letters and jobs, as support meets them."""

import json
from datetime import UTC, datetime

from playwright.sync_api import expect

from onceward._base.waiting import run_blocking
from onceward._core.events.model import Stall
from onceward._core.events.stalls import note_stall
from onceward._core.instance import internals
from tests.apps.console.support import event, find, keep
from tests.apps.operations.support import HOSTILE, finished, unknown
from tests.support.browser import confirm, follow


def last_row(page):
    return page.locator(".figures tbody tr").first.locator("td").all_inner_texts()[1:]


def test_an_event_leads_to_its_customers_totals_and_can_be_voided(console):
    once, page = console
    once.customers.create("Acme Corp", ingest_aliases=["acme"])
    once.events.ingest([event("e-1", tokens=1000), event("e-2", tokens="0.25")])
    once.events.ingest([event("e-2", tokens=7), event("e-3", "another", tokens=5)])
    list(once.events.feed(consumer="billing"))
    find(page, "e-2")
    follow(page, "e-2")
    expect(page.get_by_role("heading", name="Different events with this id")).to_be_visible()
    follow(page, "Acme Corp")
    assert last_row(page) == ["2", "1,000.25"]

    page.go_back()
    follow(page, "Void…")
    news = confirm(page, "Void event", "Sent by mistake")
    assert (news[:7], "billing" in news) == ("Voided.", True)
    expect(page.get_by_role("cell", name="Sent by mistake")).to_be_visible()
    follow(page, "Acme Corp")
    follow(page, "By month")
    assert last_row(page) == ["1", "1,000.00"]
    follow(page, "Usage")
    assert last_row(page) == ["2", "1,005.00"]


def test_dead_letters_are_replayed_and_dismissed_even_with_no_id(console):
    once, page = console
    call = {"type": "track", "event": "Signed Up", "messageId": "m-1"}
    keep(once, ("m-1", "segment", "It names no customer.", json.dumps(call)))
    keep(once, ("", "segment", "It has no messageId.", '{"type": "track", "event": "Lost"}'))
    follow(page, "Usage")
    follow(page, "Dead letters")
    follow(page, "Replay all…")
    assert confirm(page, "Replay 2 dead letters", "Mended") == "Replayed: 2 refused again."

    page.get_by_label("Select m-1").check()
    follow(page, "Replay…", "button")
    page.get_by_label("Customer").fill("acme")
    assert confirm(page, "Replay 1 dead letter", "It is Acme's") == "Replayed: 1 accepted."
    assert once.events.search(["m-1"])[0].customer_id == "acme"

    follow(page, "No id")
    expect(page.locator("pre")).to_contain_text("Lost")
    follow(page, "Dismiss…")
    assert confirm(page, "Dismiss 1 dead letter", "A test call") == "Dismissed 1 dead letter."
    follow(page, "Changes")
    expect(page.get_by_role("row", name="A test call")).to_contain_text("dead letter 2")


def test_a_stalled_forwarders_event_is_set_aside(console):
    once, page = console
    once.events.ingest([event("poison"), event("next")])
    cursor = once.events.cursor_of("vendor")
    stall = Stall(datetime.now(UTC), "poison", "It gave 500.")
    run_blocking(
        internals(once).store.write(lambda tx: note_stall(tx, "default", "vendor", cursor, stall))
    )
    follow(page, "Overview")
    follow(page, "Stalled")
    expect(page.locator("[data-label=Behind]")).to_have_text("2")
    follow(page, "Set event aside…")
    assert confirm(page, "Set event aside", "The vendor chokes on it").startswith("Set aside")
    expect(page.locator("pre")).to_contain_text("poison")
    assert once.events.consumers()[0].behind == 1


def test_a_job_is_canceled_and_its_response_resent(console):
    once, page = console
    repository = once.jobs.repository("synth")
    repository.job("enrich")(lambda payload: payload)
    repository.submit("enrich", "job-1", {"name": "Ann"})
    follow(page, "Jobs")
    follow(page, "job-1")
    follow(page, "Cancel…")
    assert confirm(page, "Cancel job", "Sent twice").startswith("Canceled")
    follow(page, "Resend the response…")
    assert confirm(page, "Resend response", "It was lost").startswith("Resent")
    assert [response.job.status for response in repository.responses()] == ["canceled"] * 2


def test_hostile_text_shows_as_text_and_squeezes_nothing(console):
    once, page = console
    long = HOSTILE + "w" * 200
    finished(once, "plain")
    unknown(once, long, scope=("caller", long))
    once.keys.release("plain", who=long, why=long, force=True)
    once.customers.create(long, ingest_aliases=[long[:128]])
    for copy in (1, 2):
        once.events.ingest([event(long[:128], long, type=long, **{long: copy})])
    follow(page, "Keys")
    widths = [cell.bounding_box()["width"] for cell in page.locator("td[data-label]").all()]
    assert min(widths) > 80

    page.set_viewport_size({"width": 340, "height": 700})
    usage = ["Usage", "Customers", "<script>", "Usage", "Unmatched", "Conflicts", "<script>"]
    for link in [*usage, "Void…", "Jobs", "Changes", "Overview", "Keys", "<script>", "Release…"]:
        follow(page, link)
        assert page.evaluate("document.documentElement.scrollWidth") == 340, link
        assert page.locator("script").count() == 0
    expect(page.locator("dd code").first).to_contain_text(r"</script>\x1b[2J[red]\x00\u202e")


def test_signing_out_and_a_refused_sign_in(keys_console):
    _, page = keys_console
    follow(page, "Sign out", "button")
    assert page.context.cookies() == []
    page.get_by_label("Token").fill("wrong")
    follow(page, "Sign in", "button")
    expect(page.get_by_role("alert")).to_contain_text("token")
    expect(page.locator("main")).not_to_contain_text("`")
