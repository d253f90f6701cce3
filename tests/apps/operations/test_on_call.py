"""Real processes and a real browser: a crash in the middle of a charge, and what follows."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from onceward import Onceward
from onceward.testing import Clock
from tests.apps.operations.support import cli, cli_json
from tests.support.browser import chromium, watched_page
from tests.support.postgres import Postgres
from tests.support.processes import TOKEN, accepts, eventually, free_port, python, serve

AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}

SHOP = """
import asyncio, sys, uvicorn
from onceward import Onceward
from onceward.asgi import IdempotencyMiddleware

url, port, ledger = sys.argv[1:]

async def charge(scope, receive, send):
    with open(ledger, "a") as file:
        file.write("charged\\n")
    await asyncio.sleep(300)

app = IdempotencyMiddleware(charge, once=Onceward(url))
uvicorn.run(app, port=int(port), lifespan="off")
"""


@pytest.fixture
def page():
    with chromium() as browser, watched_page(browser) as page:
        yield page


def console(url):
    port = free_port()
    process = python("-m", "onceward", "console", "--store", url, "--port", port)
    process.address = f"http://127.0.0.1:{port}"
    return process, port


def sign_in(page, process):
    page.goto(process.address)
    expect(page.get_by_label("Token")).to_be_focused()  # It comes after the load.
    page.keyboard.type(process.output.partition("console stops: ")[2].split()[0])
    page.keyboard.press("Enter")
    expect(page).to_have_title("Overview · Onceward")


def tab_to(page, name):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.name || document.activeElement.innerText") == name:
            return
    pytest.fail(f"The keyboard does not reach {name}")


def follow(page, name):
    tab_to(page, name)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@pytest.mark.parametrize("settled_in", ["console", "cli"])
def test_a_crashed_charge_is_found_and_resolved(sqlite_url, tmp_path, page, settled_in):
    port, ledger, receipt = free_port(), tmp_path / "ledger", '{"charge":"ch_1","amount":19.90}'

    def shop():
        return python("-c", SHOP, sqlite_url, port, ledger)

    def pay():
        headers = {"idempotency-key": "order-42"}
        return httpx.post(f"http://127.0.0.1:{port}/pay", headers=headers, json={}, timeout=60)

    with shop() as worker, ThreadPoolExecutor() as pool:
        worker.wait_for_port(port)
        first = pool.submit(pay)
        eventually(lambda: ledger.exists() and ledger.read_text())
        worker.kill()
        assert isinstance(first.exception(), httpx.TransportError)
    with Onceward(sqlite_url) as once:
        Clock(once).advance(31)

    process, console_port = console(sqlite_url)
    with shop() as worker, process:
        worker.wait_for_port(port)
        assert pay().json()["code"] == "outcome_unknown"
        [listed] = cli_json(sqlite_url, "keys", "list", "--state", "unknown")
        assert listed["key"] == "order-42"

        sign_in(page, process.wait_for_port(console_port))
        follow(page, "order-42")
        expect(page.get_by_text("may or may not have taken effect")).to_be_visible()
        if settled_in == "console":
            follow(page, "Resolve…")
            for field, text in {"result": receipt, "status": "201", "why": "At the bank"}.items():
                tab_to(page, field)
                page.keyboard.type(text)
            follow(page, "Resolve key")
            expect(page.get_by_role("status")).to_contain_text("Resolved")
        else:
            verdict = "--result", receipt, "--status", 201, "--why", "At the bank"
            cli(sqlite_url, "keys", "resolve", "order-42", *verdict)
            page.reload()
        expect(page.get_by_role("cell", name="At the bank")).to_be_visible()

        retry = pay()
    assert (retry.status_code, retry.text) == (201, receipt)
    assert retry.headers["idempotent-replayed"] == "true"
    assert ledger.read_text() == "charged\n"


def test_sigterm_drains_a_request_in_flight(sqlite_url):
    body = b'{"name": "Acme"}'
    head = (
        f"POST /v1/customers HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {TOKEN}\r\n"
        f"Idempotency-Key: k\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with serve(sqlite_url) as server, socket.create_connection(("127.0.0.1", server.port)) as line:
        line.sendall(head.encode())
        assert b"100 Continue" in line.recv(4096)
        server.signal(signal.SIGTERM)
        eventually(lambda: not accepts(server.port))
        line.sendall(body)
        assert line.recv(4096).startswith(b"HTTP/1.1 200")
        assert server.popen.wait(30) in (0, -signal.SIGTERM)
        assert TOKEN not in server.output
        assert "Acme" not in server.output
    with Onceward(sqlite_url) as once:
        assert once.keys.get("k").state == "done"
        assert once.counters.totals()["keys", "new"] == 1


def test_every_worker_reports_the_same_sums(sqlite_url):
    line = 'onceward_outcomes_total{mechanism="keys",org="default",outcome="replayed"} 9.0'
    with serve(sqlite_url) as one, serve(sqlite_url) as other:
        for server in (one, other) * 5:
            headers = AUTHORIZED | {"idempotency-key": "k"}
            reply = httpx.post(
                f"{server.address}/v1/customers", headers=headers, json={"name": "A"}
            )
            assert reply.status_code == 200
        for address in (f"{one.address}/metrics", f"{other.address}/metrics"):
            assert eventually(lambda at=address: line in httpx.get(at, headers=AUTHORIZED).text)


def test_health_follows_the_store():
    with Postgres() as postgres, serve(postgres.new_database()) as server:
        health = f"{server.address}/healthz"
        assert httpx.get(health, timeout=30).json() == {"status": "ok"}
        postgres.stop()
        down = httpx.get(health, timeout=30)
        assert (down.status_code, down.json()["code"]) == (503, "store_unavailable")
        assert "127.0.0.1" not in down.text
        assert httpx.get(f"{server.address}/livez", timeout=30).json() == {"status": "ok"}
        postgres.start()
        assert eventually(lambda: httpx.get(health, timeout=30).status_code == 200)
