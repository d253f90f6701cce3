"""The recipes in the docs, as they are printed there, with real clients."""

import hashlib
import hmac
import json
import time

import pytest
from fastapi import HTTPException
from starlette.responses import HTMLResponse

from onceward._apps.proxy.app import create_app
from onceward._apps.proxy.settings import Settings
from tests.http.checks import assert_refused, assert_replays, replayed
from tests.support.browser import chromium
from tests.support.node import node
from tests.support.processes import TOKEN, serve
from tests.test_docs import ROOT, blocks

POST_ONCE, METRONOME = blocks(ROOT / "docs/javascript.md", "js")


@pytest.fixture
def run_page(once, hosts):
    """Serves the page's application, on the test's store."""

    def run_page(page, replaced=None, **names):
        source = "\n".join(blocks(ROOT / "docs" / page, "python"))
        replaced = {'Onceward("sqlite:///onceward.db")': "once", **(replaced or {})}
        for old, new in replaced.items():
            source = source.replace(old, new)
        names["once"] = once
        exec(source, names)
        hosts["asgi"].app = names["app"]
        return names

    return run_page


def signed(event, secret):
    body, now = json.dumps({"object": "event", **event}), int(time.time())
    signature = hmac.new(secret.encode(), f"{now}.{body}".encode(), hashlib.sha256).hexdigest()
    return {"content": body, "headers": {"stripe-signature": f"t={now},v1={signature}"}}


def test_a_webhook_runs_once_despite_forgeries_and_failures(run_page, hosts, http, once):
    def fulfil(event):
        if event["pending_webhooks"] == 3:
            raise ConnectionError
        fulfilled.append(event["id"])

    def deliver(pending, secret):
        request = signed({"id": "evt_1", "pending_webhooks": pending}, secret)
        return http.post(f"{hosts['asgi'].address}/webhooks/stripe", **request)

    fulfilled = []
    secret = run_page("webhooks.md", fulfil=fulfil)["SECRET"]
    assert_refused(deliver(2, "guess"), 400, "invalid_request")
    assert (deliver(3, secret).status_code, once.keys.find("evt_1")) == (500, [])
    first = deliver(2, secret)
    assert_replays(deliver(1, secret), first)
    assert not replayed(deliver(2, "guess"))
    assert fulfilled == ["evt_1"]


@pytest.mark.parametrize("api", ["proxy"], indirect=True)
def test_the_proxy_takes_a_webhooks_id_from_its_body(api, hosts, once):
    def deliver(status, **event):
        return api.post(f"/pay?status={status}", key=None, json={"type": "paid", **event})

    api.host.app = create_app(
        once,
        Settings(
            url="",
            upstream=hosts["upstream"].address,
            key_field="event.id",
            fingerprint_fields=["type"],
            options={"retry_on": [500]},
        ),
    )
    runs = [deliver(status, event={"id": 1}, n=n) for n, status in enumerate([400, 500, 200, 200])]
    assert [reply.json()["run"] for reply in runs] == [1, 2, 3, 3]
    assert_refused(deliver(200, event={"id": 1}, type="void"), 409, "idempotency_key_reused")
    assert_refused(deliver(200, event={"id": [1]}), 400, "idempotency_key_invalid")
    assert api.post(content=b"not JSON").json()["run"] == 4


@pytest.fixture(params=["CORS outside", "CORS inside"])
def payments(request, run_page, hosts):
    """An API that is busy at first, and then loses its first reply."""
    app = run_page("javascript.md", {"https://shop.example": hosts["upstream"].address})["app"]
    if request.param == "CORS inside":
        app.user_middleware.reverse()
    calls, replies = [], []

    @app.post("/pay", status_code=201)
    def pay():
        calls.append(None)
        if len(calls) == 1:
            raise HTTPException(500, headers={"x-should-retry": "true"})
        return len(calls)

    async def lossy(scope, receive, send):
        async def cut(message):
            if message.get("body") == b"2" and not replies:
                replies.append(message)
                raise ConnectionResetError
            await send(message)

        await app(scope, receive, cut)

    hosts["asgi"].app = lossy
    yield f"{hosts['asgi'].address}/pay"
    assert (len(calls), len(replies)) == (2, 1)


PAY_THEN_CHANGE = """async (url) => {
  const paid = await postOnce(url, {cents: 5}, {key: "k"});
  const changed = await postOnce(url, {cents: 6}, {key: "k"});
  return [paid.status, paid.text, JSON.parse(changed.text).code];
}"""
PAID_ONCE = [201, "2", "idempotency_key_reused"]


def test_fetch_pays_once_in_node(payments):
    call = f"console.log(JSON.stringify(await ({PAY_THEN_CHANGE})({payments!r})))"
    assert node(program=POST_ONCE + call) == PAID_ONCE


def test_fetch_pays_once_from_another_origin_in_a_browser(payments, hosts):
    hosts["upstream"].app = HTMLResponse(f"<script>{POST_ONCE}</script>")
    with chromium() as browser:
        page = browser.new_page()
        page.goto(hosts["upstream"].address)
        assert page.evaluate(PAY_THEN_CHANGE, payments) == PAID_ONCE


def test_metronomes_node_sdk_creates_once(sqlite_url, monkeypatch):
    calls = """
        const replies = await Promise.all([1, 1, 2].map((id) => createCustomer(id, "Acme")));
        console.log(JSON.stringify(replies.map((reply) => reply.data.id)));
    """
    with serve(sqlite_url) as server:
        monkeypatch.setenv("ONCEWARD_SERVER", server.address)
        monkeypatch.setenv("ONCEWARD_TOKEN", TOKEN)
        first, again, other = node(program=METRONOME + calls)
    assert first == again != other
