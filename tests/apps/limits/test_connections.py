"""Slow, silent and overlong requests, at the server and the proxy, which listen alike."""

import asyncio
import http.client
import socket
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, repeat

import pytest
from starlette.responses import Response

from onceward._apps.runtime import uvicorn_protocol
from onceward._apps.runtime.connection import STATE_KEY, Connection
from tests.apps.limits.support import (
    MEMORY_CAP_MB,
    MIB,
    PATIENT,
    ask,
    at_once,
    event_with,
    exchange,
    head,
    memory_mb,
    post,
    read_reply,
    statuses,
    tuned,
)
from tests.http.hosts import AsgiHost
from tests.support.processes import eventually, serve

IMPATIENT = "from onceward._http import body; body.STALL_SECONDS = 1"
KEY = "Idempotency-Key: k"
START = b"POST /v1/ingest HTTP/1.1\r\nHost: test\r\n"


@contextmanager
def listening(command, setup, folders):
    def store():
        return f"sqlite:///{folders.mktemp('store')}/onceward.db"

    with ExitStack() as stack:
        arguments = [command, "--store", store()]
        if command == "proxy":
            arguments += ["--upstream", stack.enter_context(serve(store())).address]
        program = stack.enter_context(tuned(setup, *arguments))
        yield program
        assert "Traceback" not in program.output, program.output
        assert memory_mb(program) < MEMORY_CAP_MB


@pytest.fixture(scope="module", params=["serve", "proxy"])
def program(request, tmp_path_factory):
    with listening(request.param, PATIENT, tmp_path_factory) as program:
        yield program


@pytest.fixture(scope="module", params=["serve", "proxy"])
def impatient(request, tmp_path_factory):
    with listening(request.param, IMPATIENT, tmp_path_factory) as program:
        yield program


def connect(program):
    return socket.create_connection(("127.0.0.1", program.port), timeout=60)


def received_until_closed(client):
    size = 0
    with suppress(ConnectionError):
        while chunk := client.recv(MIB):
            size += len(chunk)
    return size


def test_a_head_that_is_too_large(program):
    chunked = head("/v1/ingest", None, KEY, "Transfer-Encoding: chunked").replace(b"GET", b"POST")
    for parts in [
        [head("/healthz", None, "Cookie: " + "x" * 70_000)],
        [head("/healthz?" + "x" * 70_000)],
        [head("/healthz", None, *["A: b"] * 300)],
        chain([START, b"Cookie: "], repeat(b"x" * MIB, 400)),
        chain([START], repeat(b"A: b\r\n" * 10_000, 400)),
        chain([chunked, b"1\r\n[\r\n0\r\nTrailer: "], repeat(b"x" * MIB, 400)),
    ]:
        assert ask(program, parts).status == 431
    assert ask(program, [head("/healthz", None, "Cookie: " + "x" * 30_000)]).status == 200


def test_heads_and_uploads_that_stall_or_trickle(impatient):
    upload = head("/v1/ingest", 1000, KEY)
    slow = [[START], chain([START, b"A: "], repeat(b"x", 300)), [upload, b"["]]
    assert [reply.status for reply in at_once(impatient, slow, pause=0.2)] == [408] * 3
    whole = post("/v1/ingest", event_with(b"1"), KEY)
    assert eventually(lambda: ask(impatient, whole).status == 200)


def test_a_silent_connection_is_closed(impatient):
    with connect(impatient) as silent, connect(impatient) as answered:
        answered.sendall(head("/healthz"))
        assert answered.recv(MIB).startswith(b"HTTP/1.1 200")
        answered.sendall(b"\r\n")
        assert received_until_closed(silent) == 0
        received_until_closed(answered)


def test_a_long_poll_outlasts_the_patience_for_silence(impatient):
    assert ask(impatient, [head("/v1/events?consumer=a&wait=0")]).status == 200
    cursor = ask(impatient, [head("/v1/events")]).body.rpartition(b'"next":"')[2][:-2].decode()
    assert ask(impatient, [head(f"/v1/events?after={cursor}&wait=3")]).status == 200


def test_pipelining_works_within_a_bound(program):
    with connect(program) as client:
        client.sendall(head("/healthz") * 9 + head("/healthz", None, "Connection: close"))
        assert client.makefile("rb").read().count(b"HTTP/1.1 200") == 10
    with connect(program) as client:
        with suppress(ConnectionError):
            client.sendall(head("/healthz") * 100_000)
        assert received_until_closed(client) < MIB


def test_a_request_to_upgrade_is_served_as_an_ordinary_one(program):
    upgrade = head("/healthz", None, "Connection: Upgrade", "Upgrade: h2c")
    with connect(program) as client:
        for _ in range(2):
            client.sendall(upgrade)
            reply = http.client.HTTPResponse(client)
            reply.begin()
            assert (reply.status, bool(reply.read())) == (200, True)


def test_what_is_not_http_gets_400(program):
    assert ask(program, [b"\x16\x03\x01 not HTTP\r\n\r\n"]).status == 400


def test_a_refusal_has_a_date(program):
    assert "date" in ask(program, [head("/healthz", None, *["A: b"] * 300)]).headers


def test_uvicorns_protocol_is_where_we_expect_and_hands_on_its_app_state():
    """Neither is documented. If this fails, mend `uvicorn_protocol.py` for the new uvicorn."""

    async def app(scope, receive, send):
        connections.append(scope["state"][STATE_KEY])
        await Response()(scope, receive, send)

    connections = []
    host = AsgiHost(http=uvicorn_protocol.bounded)
    host.app = app
    try:
        assert ask(host, [head("/")]).status == 200
    finally:
        host.stop()
    assert list(map(type, connections)) == [Connection]


def test_a_trickled_upload_gives_its_room_back(sqlite_url):
    with tuned(IMPATIENT, "serve", "--store", sqlite_url) as server:
        trickle = chain([head("/v1/ingest", 16 * MIB)], repeat(b" ", 150))
        assert ask(server, trickle, pause=0.2).status == 408
        largest = post("/v1/ingest", event_with(b"1").ljust(16 * MIB))
        assert eventually(lambda: ask(server, largest).status == 200, 90)


def test_many_large_heads(server):
    poll = [head("/v1/events?wait=2", None, "Cookie: " + "x" * 60_000)]
    assert statuses(at_once(server, [poll] * 3000)) - {503} == {200}


def test_replies_that_nobody_reads(server):
    assert ask(server, post("/v1/ingest", event_with(b'"%b"' % (b"x" * 15 * MIB)))).status == 200
    with ExitStack() as stack:
        for _ in range(30):
            client = stack.enter_context(connect(server))
            client.sendall(head("/v1/events"))
            assert client.recv(12) == b"HTTP/1.1 200"
        assert len(ask(server, [head("/v1/events")]).body) > 15 * MIB


def test_long_polls_all_wake_and_leave_room_for_the_writer(server):
    async def polls_and_a_write():
        polls = [await asyncio.open_connection("127.0.0.1", server.port) for _ in range(1000)]
        for _, writer in polls:
            writer.write(head("/v1/events?wait=30"))
        # Requests are read in order of arrival, so the polls have all begun by this reply.
        await exchange(server, [head("/v1/events")])
        written = await exchange(server, post("/v1/ingest", event_with(b'"awaited"')))
        replies = [await read_reply(reader) for reader, _ in polls]
        for _, writer in polls:
            writer.transport.abort()
        return written, replies

    written, polls = asyncio.run(polls_and_a_write())
    assert written.status == 200
    assert all(b"awaited" in reply.body for reply in polls)
