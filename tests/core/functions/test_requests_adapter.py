"""The adapter for `requests`, over real sockets. The httpx tests cover the rule that they share."""

import gzip
import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from onceward import derive_key
from onceward.requests import IdempotentAdapter
from tests.support.processes import TOKEN, free_port, serve

QUICK = {"first_delay": 0.001, "max_delay": 0.001}
HANG_UP = b""
CUT_SHORT = b"HTTP/1.1 201 Created\r\ncontent-length: 9\r\n\r\nhalf"


def reply(status, *headers, body=b""):
    lines = [f"HTTP/1.1 {status} X", "connection: close", f"content-length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.keys.append(self.headers["idempotency-key"])
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"] or 0)))
        self.wfile.write(self.server.answers.pop(0) if self.server.answers else reply(200))

    do_GET = do_PATCH = do_POST


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.keys, server.bodies, server.answers = [], [], []
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def session_with(**options):
    session = requests.Session()
    session.trust_env = False
    session.mount("http://", IdempotentAdapter(**QUICK, **options))
    return session


each_body = pytest.mark.parametrize(
    "body",
    [lambda: b"ab", lambda: "ab", lambda: io.BytesIO(b"ab"), lambda: iter([b"a", b"b"])],
    ids=["bytes", "text", "file", "generator"],
)


@each_body
def test_every_try_has_the_same_key_and_body(server, body):
    server.answers = [
        HANG_UP,
        reply(503),
        reply(409, "retry-after: 0"),
        reply(400, "x-should-retry: true"),
        CUT_SHORT,
        reply(201, "content-encoding: gzip", "set-cookie: a=1", body=gzip.compress(b"receipt")),
    ]
    with session_with() as session:
        assert session.post(server.address, body()).text == "receipt"
        assert session.cookies["a"] == "1"
        session.post(server.address, body())
    assert (server.keys[:6], server.bodies) == (server.keys[:1] * 6, [b"ab"] * 7)
    assert None is not server.keys[0] != server.keys[6]


@pytest.mark.parametrize(
    "answer",
    [reply(409), reply(500, "x-should-retry: false"), reply(500, "Idempotent-Replayed: true")],
)
def test_a_final_answer_is_not_retried(server, answer):
    server.answers = [answer]
    with session_with() as session:
        assert not session.post(server.address).ok


def test_a_key_may_be_given_or_derived_and_a_get_has_none(server):
    server.answers = [reply(503)]
    with session_with(key=lambda request: derive_key(request.body)) as session:
        session.get(server.address)
        session.post(server.address, headers={"idempotency-key": "mine"})
        session.patch(server.address, b"a")
    assert server.keys == [None, None, "mine", derive_key(b"a")]


@each_body
def test_a_redirected_post_keeps_its_key_and_body(server, body):
    server.answers = [reply(307, "location: /moved")]
    with session_with() as session:
        session.post(server.address, body())
    assert (server.keys, server.bodies) == (server.keys[:1] * 2, [b"ab"] * 2)


def test_the_last_answer_or_error_is_given_when_time_runs_out(server):
    server.answers = [reply(503, "retry-after: 61", body=b"later")]
    with session_with() as session:
        assert session.post(server.address).text == "later"
    with session_with(retry_for=0.05) as session, pytest.raises(requests.ConnectionError):
        session.post(f"http://127.0.0.1:{free_port()}")


def test_a_lost_reply_creates_one_customer(sqlite_url):
    class LosesTheFirstReply(requests.adapters.HTTPAdapter):
        lost = False

        def send(self, *arguments, **options):
            response = super().send(*arguments, **options)
            if not self.lost:
                self.lost = True
                response.close()
                raise requests.ReadTimeout
            return response

    with serve(sqlite_url) as server, session_with(adapter=LosesTheFirstReply()) as session:
        session.headers["authorization"] = f"Bearer {TOKEN}"
        created = session.post(f"{server.address}/v1/customers", json={"name": "Acme"})
        assert created.headers["idempotent-replayed"] == "true"
        assert len(session.get(f"{server.address}/v1/customers").json()["data"]) == 1
