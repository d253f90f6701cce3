"""Slow, silent and overlong requests, at the server and the proxy, which listen alike."""

import asyncio
import socket
from contextlib import ExitStack, suppress
from itertools import chain, repeat

import pytest

from tests.limits.support import (
    MEMORY_CAP_MB,
    MIB,
    ask,
    at_once,
    event_with,
    exchange,
    head,
    memory_mb,
    post,
    statuses,
    tuned,
)
from tests.support.processes import serve

IMPATIENT = "from onceward.http import body; body.STALL_SECONDS = 1"
KEY = "Idempotency-Key: k"
START = b"POST /v1/ingest HTTP/1.1\r\nHost: test\r\n"


@pytest.fixture(scope="module", params=["serve", "proxy"])
def door(request, tmp_path_factory):
    def store():
        return f"sqlite:///{tmp_path_factory.mktemp('store')}/onceward.db"

    with ExitStack() as stack:
        arguments = [request.param, "--store", store()]
        if request.param == "proxy":
            arguments += ["--upstream", stack.enter_context(serve(store())).address]
        door = stack.enter_context(tuned(IMPATIENT, *arguments))
        yield door
        assert "Traceback" not in door.output, door.output
        assert memory_mb(door) < MEMORY_CAP_MB


def connect(door):
    return socket.create_connection(("127.0.0.1", door.port), timeout=60)


def received_until_closed(client):
    size = 0
    with suppress(ConnectionError):
        while chunk := client.recv(MIB):
            size += len(chunk)
    return size


def test_a_head_that_is_too_large(door):
    chunked = head("/v1/ingest", None, KEY, "Transfer-Encoding: chunked").replace(b"GET", b"POST")
    for parts in [
        [head("/healthz", None, "Cookie: " + "x" * 70_000)],
        [head("/healthz?" + "x" * 70_000)],
        [head("/healthz", None, *["A: b"] * 300)],
        chain([START, b"Cookie: "], repeat(b"x" * MIB, 400)),
        chain([START], repeat(b"A: b\r\n" * 10_000, 400)),
        chain([chunked, b"1\r\n[\r\n0\r\nTrailer: "], repeat(b"x" * MIB, 400)),
    ]:
        assert ask(door, parts).status == 431
    assert ask(door, [head("/healthz", None, "Cookie: " + "x" * 30_000)]).status == 200


def test_heads_and_uploads_that_stall_or_trickle(door):
    upload = head("/v1/ingest", 1000, KEY)
    slow = [[START], chain([START, b"A: "], repeat(b"x", 300)), [upload, b"["]]
    assert [reply.status for reply in at_once(door, slow, pause=0.2)] == [408] * 3
    assert ask(door, post("/v1/ingest", event_with(b"1"), KEY)).status == 200


def test_a_silent_connection_is_closed(door):
    with connect(door) as silent, connect(door) as answered:
        answered.sendall(head("/healthz"))
        assert answered.recv(MIB).startswith(b"HTTP/1.1 200")
        answered.sendall(b"\r\n")
        assert received_until_closed(silent) == 0
        received_until_closed(answered)


def test_a_long_poll_outlasts_the_patience_for_silence(door):
    assert ask(door, [head("/v1/events?consumer=a&wait=0")]).status == 200
    cursor = ask(door, [head("/v1/events")]).body.rpartition(b'"next":"')[2][:-2].decode()
    assert ask(door, [head(f"/v1/events?after={cursor}&wait=3")]).status == 200


def test_pipelining_works_within_a_bound(door):
    with connect(door) as client:
        client.sendall(head("/healthz") * 9 + head("/healthz", None, "Connection: close"))
        assert client.makefile("rb").read().count(b"HTTP/1.1 200") == 10
    with connect(door) as client:
        with suppress(ConnectionError):
            client.sendall(head("/healthz") * 100_000)
        assert received_until_closed(client) < MIB


def test_a_trickled_upload_gives_its_room_back(sqlite_url):
    with tuned(IMPATIENT, "serve", "--store", sqlite_url) as server:
        trickle = chain([head("/v1/ingest", 16 * MIB)], repeat(b" ", 150))
        assert ask(server, trickle, pause=0.2).status == 408
        assert ask(server, post("/v1/ingest", event_with(b"1").ljust(16 * MIB))).status == 200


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
        polls = [
            asyncio.create_task(exchange(server, [head("/v1/events?wait=25")])) for _ in range(1000)
        ]
        await asyncio.sleep(1)
        written = await exchange(server, post("/v1/ingest", event_with(b'"awaited"')))
        return written, await asyncio.gather(*polls)

    written, polls = asyncio.run(polls_and_a_write())
    assert written.status == 200
    assert all(b"awaited" in reply.body for reply in polls)
