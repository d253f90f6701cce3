"""The recipes in the docs, as they are printed there, with real clients."""

import gzip
import hashlib
import hmac
import json
import shlex
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from fastapi import HTTPException
from starlette.responses import HTMLResponse, PlainTextResponse

from tests.http.checks import assert_refused, assert_replays, replayed
from tests.http.shop import Shop, fastapi_app
from tests.support.browser import chromium
from tests.support.node import node
from tests.support.processes import TOKEN, free_port, python, serve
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
    headers = {"content-type": "application/json", "stripe-signature": f"t={now},v1={signature}"}
    return {"content": body, "headers": headers}


@pytest.fixture
def webhooks(run_page, hosts, http, tmp_path, monkeypatch):
    """The page's names, with a `deliver` that gives an event to one of its routes."""

    def deliver(route, pending, secret=None):
        event = {"id": "evt_1", "pending_webhooks": pending, "data": {"object": {"id": "pi_1"}}}
        request = signed(event, secret or names["SECRET"])
        return http.post(f"{hosts['asgi'].address}/webhooks/{route}", **request)

    monkeypatch.chdir(tmp_path)
    names = run_page("webhooks.md", warehouse=Mock(), deliver=deliver)
    yield SimpleNamespace(**names)
    names["once"].close()
    names["engine"].dispose()


def test_a_webhook_writes_one_row_despite_forgeries_and_failures(webhooks):
    deliver = partial(webhooks.deliver, "payments")
    assert_refused(deliver(2, "guess"), 400, "invalid_request")
    assert deliver(3).status_code == 500  # It has no table yet.
    with webhooks.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE payments (id)")
    first = deliver(2)
    assert_replays(deliver(1), first)
    assert_refused(deliver(2, "guess"), 400, "invalid_request")
    with webhooks.engine.begin() as connection:
        assert connection.exec_driver_sql("SELECT id FROM payments").all() == [("pi_1",)]


def test_a_webhook_calls_another_system_once(webhooks):
    deliver = partial(webhooks.deliver, "orders")
    webhooks.warehouse.ship.side_effect = [ConnectionRefusedError, None]
    assert_refused(deliver(2, "guess"), 400, "invalid_request")
    assert deliver(3).status_code == 500
    first = deliver(2)
    assert_replays(deliver(1), first)
    assert (first.status_code, webhooks.warehouse.ship.call_count) == (200, 2)


@contextmanager
def proxy_of(page, hosts, folder):
    """Runs the page's command before the test's upstream, and gives the proxy's address."""
    command = blocks(ROOT / "docs" / page, "sh")[0].replace("\\\n", "")
    words = command.replace("http://127.0.0.1:8000", hosts["upstream"].address).split()
    port = free_port()
    with python("-m", *words, "--port", port, cwd=folder) as process:
        process.wait_for_port(port)
        yield f"127.0.0.1:{port}"


def test_curl_pays_once_through_the_proxy(hosts, tmp_path):
    hosts["upstream"].app = fastapi_app(shop := Shop())
    with proxy_of("proxy.md", hosts, tmp_path) as address:
        curl = blocks(ROOT / "docs/proxy.md", "sh")[1].replace("127.0.0.1:8418", address)
        words = [*shlex.split(curl), "--noproxy", "*"]
        replies = [subprocess.check_output(words, timeout=60) for _ in "12"]
    assert [b"idempotent-replayed: true" in reply for reply in replies] == [False, True]
    assert shop.runs == 1


def test_the_proxy_takes_a_webhooks_id_from_its_body(hosts, http, tmp_path):
    async def service(scope, receive, send):
        await PlainTextResponse("private", statuses.pop(0))(scope, receive, send)

    def send(body, **headers):
        headers |= {"content-type": "application/json"}
        return http.post(f"http://{address}/webhooks/stripe", content=body, headers=headers)

    def deliver(signature, **event):
        return send(json.dumps({"id": "evt_1", "type": "paid", **event}), signature=signature)

    hosts["upstream"].app, statuses = service, [400, 503, 200, 201, 202]
    with proxy_of("webhooks.md", hosts, tmp_path) as address:
        assert [deliver(each).status_code for each in ("forged", "1", "2")] == [400, 503, 200]
        again = deliver("3", pending_webhooks=1)
        assert (again.status_code, again.text, replayed(again)) == (200, "", True)
        zipped = gzip.compress(b'{"id": "evt_1", "type": "paid"}')
        assert replayed(send(zipped, **{"content-encoding": "gzip"}))
        assert_refused(deliver("4", type="void"), 409, "idempotency_key_reused")
        assert_refused(deliver("5", id=[1]), 400, "idempotency_key_invalid")
        assert_refused(deliver("6", cents=float("nan")), 400, "idempotency_key_invalid")
        assert [send(body).status_code for body in (b"", b"{}")] == [201, 202]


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
