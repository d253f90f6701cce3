"""The console's sessions and scopes."""

from datetime import timedelta

import pytest

from onceward._apps.console.rendering import url as at
from tests.apps.console.support import application, hidden_fields, visitor
from tests.support.in_process import client_of
from tests.support.processes import TOKEN


def browser(once, own_token=TOKEN, cookies=None):
    return client_of(application(once, own_token), cookies=cookies)


def signed_in(once, token=TOKEN):
    client = visitor(once, token)
    client.csrf = hidden_fields(client.get(at()))["csrf"]
    return client


def is_signed_in(client):
    return client.get(at()).url.path == at()


def test_the_cookie_is_not_the_token_and_signing_out_ends_its_copies(keys_once):
    client, other = signed_in(keys_once), signed_in(keys_once)
    [(name, cookie)] = client.cookies.items()
    copy = browser(keys_once, cookies={name: cookie})
    assert TOKEN not in cookie
    assert copy.get("/metrics", headers={"authorization": f"Bearer {cookie}"}).status_code == 401
    assert not is_signed_in(browser(keys_once, cookies={name: TOKEN}))
    assert is_signed_in(copy)
    client.post(at("/sign-out"), data={"csrf": client.csrf})
    assert [is_signed_in(each) for each in (client, copy, other)] == [False, False, True]
    assert not any(keys_once.status().keys.values())


def test_a_session_ends_after_twelve_hours_or_with_its_token(keys_once, keys_clock):
    client = signed_in(keys_once)
    assert not is_signed_in(browser(keys_once, "replaced", dict(client.cookies)))
    keys_clock.advance(timedelta(hours=11))
    assert is_signed_in(client)
    keys_clock.advance(timedelta(hours=1))
    assert not is_signed_in(client)


def test_the_servers_metrics_token_opens_only_the_metrics(keys_once):
    client = browser(keys_once)
    assert client.get("/metrics", headers={"authorization": "Bearer scraper"}).status_code == 200
    assert client.post(at("/sign-in"), data={"token": "scraper"}).status_code == 403


@pytest.mark.parametrize("scope", ["ingest", "jobs", "metrics"])
def test_signing_in_takes_the_scope_read(once, scope):
    _, secret = once.tokens.create(scopes=[scope])
    assert browser(once).post(at("/sign-in"), data={"token": secret}).status_code == 403


def test_a_reader_may_look_but_every_action_is_refused(once):
    reader = signed_in(once, once.tokens.create(scopes=["read"])[1])
    actions = [
        route.path
        for route in application(once).routes
        if "POST" in route.methods and not route.path.startswith(at("/sign-"))
    ]
    assert actions
    for path in actions:
        assert reader.post(path, data={"csrf": reader.csrf}).status_code == 403, path
    assert reader.get(at("/keys")).status_code == 200
