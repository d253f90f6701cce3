"""Real servers with several workers, restarted and killed."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from onceward import Onceward
from onceward.testing import Clock
from tests.http.checks import assert_refused, assert_replays, replayed
from tests.http.deployed import LEASE_SECONDS, ROOT
from tests.support.processes import eventually, free_port, python

UVICORN = "uvicorn --factory --port {port} tests.http.deployed:"
GUNICORN = "gunicorn --bind 127.0.0.1:{port} --workers 2 --preload tests.http.deployed:"
PROXY = "onceward proxy --port {port} --workers 2 --lease-seconds {lease} --upstream {upstream}"
PROXY += " --wait-seconds 0.1"


@pytest.fixture
def start(tmp_path):
    def start(command, url, **fields):
        port = free_port()
        words = command.format(port=port, lease=LEASE_SECONDS, **fields).split()
        env = {"ONCEWARD_URL": url, "PYTHONPATH": str(ROOT), "HOME": str(tmp_path)}
        server = stack.enter_context(python("-m", *words, env=env, cwd=tmp_path))
        server.address = f"http://127.0.0.1:{port}"
        return server.wait_for_port(port)

    with ExitStack() as stack:
        yield start


def test_the_proxy_gives_one_effect_across_workers_and_a_kill(start, http, tmp_path, sqlite_url):
    def post(key):
        while True:
            reply = http.post(f"{server.address}/{key}", headers={"idempotency-key": key})
            if "request_in_progress" not in reply.text:
                return reply
            raced.add(threading.get_ident())

    upstream = start(UVICORN + "bare_fastapi", sqlite_url).address
    server = start(PROXY, sqlite_url, upstream=upstream)
    charges, raced = tmp_path / "charges", set()
    for key in ("paid", "stuck"):
        (tmp_path / f"hold-{key}").touch()

    with ThreadPoolExecutor(25) as pool:
        racing = pool.map(post, ["paid"] * 50)
        eventually(lambda: len(raced) == 24, 60)
        (tmp_path / "hold-paid").unlink()
        replies = list(racing)
        (first,) = [reply for reply in replies if not replayed(reply)]
        assert {(reply.status_code, reply.text) for reply in replies} == {(200, first.text)}

        stuck = pool.submit(post, "stuck")
        eventually(lambda: "stuck" in charges.read_text())
        server.kill()
        assert isinstance(stuck.exception(), httpx.TransportError)

    server = start(PROXY, sqlite_url, upstream=upstream)
    with Onceward(sqlite_url) as once:
        Clock(once).advance(LEASE_SECONDS + 1)
    assert_replays(post("paid"), first)
    assert_refused(post("stuck"), 409, "outcome_unknown")
    assert charges.read_text() == "paid\nstuck\n"


@pytest.mark.parametrize("threads", [1, 2])
def test_gunicorn_reads_chunked_uploads_and_drops_stalled_ones(start, http, sqlite_url, threads):
    def post(content):
        return http.post(f"{address}/paid", headers={"idempotency-key": "k"}, content=content)

    address = start(GUNICORN + f"impatient_flask() --threads {threads}", sqlite_url).address
    with socket.create_connection(("127.0.0.1", httpx.URL(address).port), timeout=20) as client:
        client.sendall(b"POST /a HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\n")
        client.sendall(b"Content-Length: 9\r\n\r\nhalf")
        assert b" 408 " in client.recv(1000)
    first = post(iter([b"ab", b"cd"]))
    assert_replays(post(b"abcd"), first)


def test_the_payments_example(start, http, sqlite_url):
    def pay(account, cents=990, key="order-1"):
        headers = {"authorization": f"Bearer demo-{account}", "idempotency-key": key}
        return http.post(address, headers=headers, json={"cents": cents})

    address = start("uvicorn --port {port} examples.payments:app", sqlite_url).address + "/payments"
    assert pay("ann", cents=-1).status_code == 422
    first = pay("ann")
    assert_replays(pay("ann"), first)
    assert pay("bob").json()["id"] != first.json()["id"]
    assert_refused(pay("eve"), 409, "idempotency_key_foreign")  # It may be Ann, signed out.
    assert pay("eve", key="order-2").status_code == 401
    assert http.get(address, headers={"authorization": "Bearer demo-ann"}).json() == [first.json()]
