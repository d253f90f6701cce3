"""Past its bounds the server refuses with Retry-After, and afterwards it serves as before."""

import asyncio
import json
import re
import signal
import socket
import sqlite3
from contextlib import ExitStack, closing

from tests.apps.limits.support import at_once, exchange, head, post, statuses, tuned
from tests.support.metronome import event
from tests.support.processes import eventually, serve

ROOM = 50


def test_ten_times_what_it_can_hold(sqlite_url):
    requests = [
        post("/v1/ingest", json.dumps([event(f"t{n}")]).encode(), f"Idempotency-Key: k{n}")
        for n in range(10 * ROOM)
    ]

    async def flood(server, database):
        await exchange(server, [head("/healthz")])
        database.execute("BEGIN IMMEDIATE")  # Nothing can be served until this ends.
        sent = [asyncio.create_task(exchange(server, request)) for request in requests]
        answers = asyncio.as_completed(sent)
        refused = [await next(answers) for _ in range(9 * ROOM)]
        health = await exchange(server, [head("/healthz")])
        database.rollback()
        return refused, health, await asyncio.gather(*sent)

    setup = f"from onceward._apps.server import admission; admission.MAX_REQUESTS = {ROOM}"
    with (
        tuned(setup, "serve", "--store", sqlite_url) as server,
        closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"), timeout=30)) as database,
    ):
        refused, health, replies = asyncio.run(flood(server, database))
        assert (statuses(refused), health.status) == ({503}, 200)
        assert sum(reply.status == 200 for reply in replies) == ROOM
        # A refusal used up neither the key nor the event's id, and all the room is back.
        for start in range(0, len(requests), ROOM):
            part = slice(start, start + ROOM)
            for first, again in zip(replies[part], at_once(server, requests[part]), strict=True):
                assert json.loads(again.body) == {"accepted": 1, "duplicates": 0, "conflicts": 0}
                assert ("idempotent-replayed" in again.headers) == (first.status == 200)


def test_a_thousand_duplicates_waiting_on_one_key_do_not_starve_others(url, tmp_path):
    """At the proxy, since the server's own keys are held only for the length of a commit."""

    async def scenario():
        runs, may_finish = [], asyncio.Event()

        async def upstream(reader, writer):
            runs.append(path := (await reader.readuntil(b"\r\n\r\n")).split()[1])
            if path == b"/slow":
                await may_finish.wait()
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok")
            writer.close()

        async with await asyncio.start_server(upstream, "127.0.0.1", 0) as service:
            address = f"http://127.0.0.1:{service.sockets[0].getsockname()[1]}"
            options = "--store", url, "--upstream", address, "--wait-seconds", 80
            with tuned("", "proxy", *options) as proxy:

                def send(path, key):
                    return exchange(proxy, post(path, b"", f"Idempotency-Key: {key}"))

                duplicates = [asyncio.create_task(send("/slow", "hot")) for _ in range(1001)]
                others = [await send("/quick", n) for n in range(100)]
                assert not any(duplicate.done() for duplicate in duplicates)
                may_finish.set()
                return runs, others, await asyncio.gather(*duplicates)

    runs, others, duplicates = asyncio.run(scenario())
    assert statuses(others) == statuses(duplicates) == {200}
    assert (runs.count(b"/slow"), runs.count(b"/quick")) == (1, 100)


def test_a_thousand_duplicates_at_the_server_run_once_beside_other_keys(once, url):
    def create(key):
        return post("/v1/customers", b'{"name": "A"}', f"Idempotency-Key: {key}")

    with serve(url) as server:
        replies = at_once(server, [create("hot" if n % 21 else n) for n in range(1050)])
    assert statuses(replies) == {200}
    assert len({reply.body for reply in replies}) == len(once.customers.list().items) == 51


def test_a_busy_server_takes_all_waiting_connections_in_a_few_turns(sqlite_url):
    slow_turns = """
import asyncio, time
from onceward._apps.runtime.connection import Connection

def turn(number):
    turn.number = number
    time.sleep(0.02)
    asyncio.get_running_loop().call_soon(turn, number + 1)

def connection_made(self, transport, made=Connection.connection_made):
    if not hasattr(turn, "number"):
        turn(0)
    print("accepted on turn", turn.number, flush=True)
    made(self, transport)

Connection.connection_made = connection_made
"""
    with tuned(slow_turns, "serve", "--store", sqlite_url) as server, ExitStack() as stack:
        server.signal(signal.SIGSTOP)
        for _ in range(90):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        server.signal(signal.SIGCONT)
        eventually(lambda: server.output.count("accepted on turn") > 90)
        assert len(set(re.findall(r"accepted on turn \d+", server.output))) < 5
