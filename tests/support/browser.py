"""Debian's Chromium, under Playwright."""

from contextlib import closing, contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.processes import require

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    path = require("chromium", "chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=_QUIET)) as browser,
    ):
        yield browser


@contextmanager
def watched_page(browser, **options):
    """Fails if a page opens a dialog, or the browser complains of more than a refusal's status."""
    complaints = []
    with closing(browser.new_page(**options)) as page:
        page.on("console", lambda message: complaints.append(message.text))
        page.on("dialog", lambda dialog: complaints.append(dialog.message))
        yield page
    assert [text for text in complaints if "responded with a status of" not in text] == []


def follow(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def confirm(page, button, why):
    """Send the form that is open, and give what the next page says of it."""
    page.get_by_label("Why").fill(why)
    follow(page, button, "button")
    return page.locator(".notice").first.inner_text()
