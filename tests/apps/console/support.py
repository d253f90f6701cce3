"""The console in this process, and records for it to show."""

import html
import re
from datetime import UTC, datetime, timedelta

from starlette.applications import Starlette

from onceward._apps.console.rendering import url as at
from onceward._apps.server.operator_routes import operator_routes
from onceward._apps.server.settings import Settings
from onceward._base.waiting import run_blocking
from onceward._core.events.dead_letters import DeadLetter, keep_letters
from onceward._core.instance import internals
from tests.support.browser import follow
from tests.support.in_process import client_of
from tests.support.processes import TOKEN


def application(once, own_token=TOKEN):
    settings = Settings(url="", token=own_token, metrics_token="scraper")
    return Starlette(routes=operator_routes(once, settings))


def visitor(once, token=TOKEN):
    client = client_of(application(once))
    if token:
        assert client.post(at("/sign-in"), data={"token": token}).url.path == at()
    return client


def find(page, text):
    page.get_by_label("Search").fill(text)
    follow(page, "Find", "button")


def hidden_fields(page):
    found = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in found}


def headings(page):
    return re.findall("<h2>(.*?)</h2>", page.text)


def tiles(client):
    found = re.findall(r"<b>([\d,+]+)</b> <span>(.*?)</span>", client.get(at()).text)
    return {title: count for count, title in found}


def first_column(client, address):
    """The ids in a list, through all of its pages."""
    ids = []
    while address:
        page = client.get(html.unescape(address))
        assert page.status_code == 200, page.text
        rows = page.text.partition("<tbody>")[2].split("<tr>")[1:]
        ids += [re.search("<code[^>]*>(.*?)</code>", row)[1] for row in rows]
        address = (re.search('rel="next" href="(.*?)"', page.text) or [None, None])[1]
    return ids


def event(id, customer="acme", days_ago=0, type="call", **properties):
    moment = datetime.now(UTC) - timedelta(days=days_ago)
    fields = {"customer_id": customer, "event_type": type, "timestamp": moment.isoformat()}
    return {"transaction_id": id, **fields, "properties": properties}


def keep(once, *letters):
    rows = [(once.org_name, DeadLetter(*letter)) for letter in letters]
    run_blocking(internals(once).store.write(lambda tx: keep_letters(tx, rows)))
