"""One key for all the tries at a request, from every client, over real sockets."""

import asyncio
import gzip
import io
import threading
from contextlib import contextmanager
from email.utils import formatdate
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import requests
import tenacity

from onceward import ConfigurationError, derive_key
from onceward._integrations.clients import keyed, retrying
from onceward.httpx import AsyncIdempotentTransport, IdempotentTransport
from onceward.requests import IdempotentAdapter
from tests.support.processes import TOKEN, free_port, serve

QUICK = {"first_delay": 0.001, "max_delay": 0.001}
TIMEOUTS = (httpx.TimeoutException, requests.Timeout)
HANG_UP = b""
CUT_SHORT = b"HTTP/1.1 201 Created\r\ncontent-length: 9\r\n\r\nhalf"


def reply(status, *headers, body=b""):
    lines = [f"HTTP/1.1 {status} X", "connection: close", f"content-length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's answers in turn, and then 200."""

    def do_POST(self):
        self.server.keys.append(self.headers["idempotency-key"])
        self.server.bodies.append(self.body())
        self.wfile.write(self.server.answers.pop(0) if self.server.answers else reply(200))

    do_GET = do_PATCH = do_DELETE = do_POST

    def body(self):
        if not self.headers["transfer-encoding"]:
            return self.rfile.read(int(self.headers["content-length"] or 0))
        chunks = iter(lambda: self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2], b"")
        return b"".join(chunks)


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.keys, server.bodies, server.answers = [], [], []
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@contextmanager
def with_httpx(**options):
    with httpx.Client(transport=IdempotentTransport(**options), timeout=60) as client:
        yield partial(client.request, follow_redirects=True)


@contextmanager
def with_async_httpx(**options):
    async def chunks(parts):
        for part in parts:
            yield part

    async def request(*arguments, content=None, **others):
        if not isinstance(content, bytes | str | None):
            content = chunks(content)
        return await client.request(*arguments, content=content, follow_redirects=True, **others)

    client = httpx.AsyncClient(transport=AsyncIdempotentTransport(**options), timeout=60)
    with asyncio.Runner() as runner:
        yield lambda *arguments, **others: runner.run(request(*arguments, **others))
        runner.run(client.aclose())


@contextmanager
def with_requests(**options):
    with requests.Session() as session:
        session.trust_env = False
        session.mount("http://", IdempotentAdapter(**options))
        yield lambda *args, content=None, **others: session.request(*args, data=content, **others)


each_client = pytest.mark.parametrize("client", [with_httpx, with_async_httpx, with_requests])
each_blocking_client = pytest.mark.parametrize("client", [with_httpx, with_requests])
each_body = pytest.mark.parametrize(
    "body",
    [lambda: b"ab", lambda: "ab", lambda: io.BytesIO(b"ab"), lambda: iter([b"a", b"b"])],
    ids=["bytes", "text", "file", "generator"],
)


class Sleeps(list):
    """Each sleep moves the wall clock at once."""

    def time(self):
        return 1_800_000_000 + sum(self)


@pytest.fixture
def sleeps(monkeypatch):
    sleeps = Sleeps()
    monkeypatch.setattr(tenacity.nap, "time", type("time", (), {"sleep": sleeps.append}))
    for module in (keyed, retrying):
        monkeypatch.setattr(module, "time", sleeps)
    return sleeps


@each_client
@each_body
def test_every_try_has_the_same_key_and_body(server, client, body):
    server.answers = [
        HANG_UP,
        *map(reply, (429, 503, 522)),
        reply(409, "retry-after: 0"),
        reply(400, "x-should-retry: true"),
        CUT_SHORT,
        reply(307, "location: /moved"),
        reply(201, "content-encoding: gzip", "set-cookie: a=1", body=gzip.compress(b"receipt")),
    ]
    with client(**QUICK) as send:
        answer = send("POST", server.address, content=body())
        send("POST", server.address, content=body())
    assert (answer.text, answer.cookies["a"]) == ("receipt", "1")
    assert (server.keys[:9], server.bodies) == (server.keys[:1] * 9, [b"ab"] * 10)
    assert None is not server.keys[0] != server.keys[9]


@each_client
def test_a_final_answer_is_not_retried(server, client):
    server.answers = [
        *map(reply, (400, 409, 501)),
        reply(500, "x-should-retry: false"),
        reply(500, "Idempotent-Replayed: true"),
        reply(201, "x-should-retry: true"),
    ]
    with client(**QUICK) as send:
        statuses = [send("POST", server.address).status_code for _ in range(6)]
    assert statuses == [400, 409, 501, 500, 500, 201]


@each_client
def test_a_key_may_be_given_or_derived_and_a_get_has_none(server, client):
    server.answers = [reply(503), reply(200), CUT_SHORT]
    with client(key=lambda request: derive_key(request.method), **QUICK) as send:
        send("GET", server.address)
        for method in ("DELETE", "POST"):
            send(method, server.address, headers={"idempotency-key": method})
        send("PATCH", server.address)
    assert server.keys == [None, None, "DELETE", "DELETE", "POST", derive_key("PATCH")]


@each_blocking_client
def test_a_reply_that_does_not_come_in_time_is_asked_for_again(client, sleeps):
    silent = HTTPServer(("127.0.0.1", 0), Scripted)
    with silent, client(retry_for=1) as send, pytest.raises(TIMEOUTS):
        send("POST", f"http://127.0.0.1:{silent.server_port}", timeout=0.01)
    assert sleeps


@each_blocking_client
def test_delays_grow_with_jitter_and_obey_retry_after(server, client, sleeps):
    date = formatdate(sleeps.time() + 100, usegmt=True)
    told = [reply(503, f"retry-after: {text}") for text in (date, "7", "soon", "nan", "-1")]
    server.answers = told + [reply(503)] * 30
    with client(retry_for=3600) as send:
        send("POST", server.address)
    assert 100 <= sleeps[0] <= 100.5
    assert 7 <= sleeps[1] <= 8
    assert max(sleeps[2:5]) <= 8 < max(sleeps[5:]) <= 30
    assert len(set(sleeps)) == 35


@each_blocking_client
def test_the_last_answer_or_error_is_given_when_time_runs_out(server, client, sleeps):
    server.answers = [reply(503, "retry-after: 61", body=b"later")]
    with client() as send:
        assert (send("POST", server.address).text, sleeps) == ("later", [])
        with pytest.raises((httpx.ConnectError, requests.ConnectionError)):
            send("POST", f"http://127.0.0.1:{free_port()}")
    assert 30 <= sum(sleeps) < 60


@each_blocking_client
@pytest.mark.parametrize(("path", "days"), [("/charges", 1), ("/v1/ingest", 34)])
def test_retries_end_within_the_life_of_the_key(server, client, sleeps, path, days):
    server.answers = [reply(503, "retry-after: 3600")] * 900
    with client(retry_for=99 * 86400, first_delay=7200, max_delay=3600 * days) as send:
        send("POST", server.address + path)
    assert days * 0.85 < sum(sleeps) / 86400 < days


@each_blocking_client
def test_a_machine_that_slept_past_the_key_does_not_resend(server, client, sleeps, monkeypatch):
    monkeypatch.setattr(tenacity.nap.time, "sleep", lambda seconds: sleeps.append(86400))
    server.answers = [reply(503)]
    with client() as send, pytest.raises(TIMEOUTS, match="forgotten"):
        send("POST", server.address)
    assert len(server.keys) == 1


@each_client
def test_an_sdk_retry_keeps_its_key_or_is_refused(server, client):
    def upload(tries_before, content):
        headers = {"x-stainless-retry-count": str(tries_before)}
        send("POST", server.address, files={"f": content}, headers=headers)

    with client() as send:
        for tries_before, content in [(0, b"a"), (0, b"b"), (1, b"a"), (0, b"a"), (1, b"a")]:
            upload(tries_before, content)
        with pytest.raises(ConfigurationError, match="max_retries=0"):
            upload(1, b"c")
    assert [server.keys.index(key) for key in server.keys] == [0, 1, 0, 3, 3]


def test_requests_creates_one_customer_through_a_lost_reply(sqlite_url):
    class LosesTheFirstReply(requests.adapters.HTTPAdapter):
        lost = False

        def send(self, *arguments, **options):
            response = super().send(*arguments, **options)
            if not self.lost:
                self.lost = True
                response.close()
                raise requests.ReadTimeout
            return response

    with serve(sqlite_url) as server, with_requests(adapter=LosesTheFirstReply()) as send:
        url, headers = f"{server.address}/v1/customers", {"authorization": f"Bearer {TOKEN}"}
        created = send("POST", url, headers=headers, json={"name": "Acme"})
        assert created.headers["idempotent-replayed"] == "true"
        assert len(send("GET", url, headers=headers).json()["data"]) == 1
