"""Raw HTTP to a server of our own on loopback, and what that server's memory comes to."""

import asyncio
import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.metronome import event
from tests.support.processes import TOKEN, free_port, python

MIB = 1024 * 1024
#: About twice what a server needs under these loads, and far below what it would with no bounds.
MEMORY_CAP_MB = 300
#: One body of the costliest JSON brings a process to about 280 MB.
ONE_COSTLY_BODY_CAP_MB = 400
#: A busy machine can hold a test's client up for long enough to look like a stalled one.
PATIENT = "from onceward._http import body; body.STALL_SECONDS = 200"


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


#: The server closed the connection with no reply.
CUT = Reply(0, {}, b"")


def memory_mb(server, field="VmHWM"):
    """The most that the process has had in memory, or with VmRSS what it has now."""
    if sys.platform != "linux":
        pytest.skip("Memory is read from /proc.")
    status = Path(f"/proc/{server.popen.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


def tuned(setup, *arguments):
    """An `onceward` command that listens, run after some lines of Python."""
    port = free_port()
    script = f"{setup}\nfrom onceward._apps.cli import main\nmain()"
    server = python("-c", script, *arguments, "--port", port, env={"ONCEWARD_TOKEN": TOKEN})
    server.port, server.address = port, f"http://127.0.0.1:{port}"
    try:
        return server.wait_for_port(port)
    except BaseException:
        server.kill()
        raise


def head(path, length=None, *headers, token=TOKEN):
    """A POST's head, or with no length a GET's."""
    lines = [f"{'GET' if length is None else 'POST'} {path} HTTP/1.1", "Host: test", *headers]
    if length is not None:
        lines += [f"Content-Length: {length}", "Content-Type: application/json"]
    if token:
        lines.append(f"Authorization: Bearer {token}")
    return "\r\n".join([*lines, "", ""]).encode()


def post(path, body, *headers, token=TOKEN):
    return head(path, len(body), *headers, token=token), body


def event_with(properties, id="t"):
    """A batch of one event, whose properties hold this JSON text."""
    return json.dumps([event(id, properties={"x": "@"})]).encode().replace(b'"@"', properties)


def array_of(item, count):
    return b"[%b%b]" % ((item + b",") * (count - 1), item)


async def read_reply(reader):
    try:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        body = await reader.readexactly(int(headers["content-length"]))
    except (ConnectionError, asyncio.IncompleteReadError):
        return CUT
    return Reply(int(first.split()[1]), headers, body)


async def exchange(server, parts, pause=0):
    """Send the parts on a new connection, until they end or the server answers."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)

    async def send():
        with suppress(ConnectionError):
            for part in parts:
                for start in range(0, len(part), MIB // 4):
                    writer.write(part[start : start + MIB // 4])
                    await writer.drain()
                await asyncio.sleep(pause)

    sending = asyncio.create_task(send())
    try:
        return await asyncio.wait_for(read_reply(reader), 200)
    finally:
        sending.cancel()
        writer.transport.abort()


def at_once(server, requests, pause=0):
    async def all_of_them():
        return await asyncio.gather(*(exchange(server, parts, pause) for parts in requests))

    return asyncio.run(all_of_them())


def ask(server, parts, pause=0):
    return at_once(server, [parts], pause)[0]


def statuses(replies):
    assert all("retry-after" in reply.headers for reply in replies if reply.status == 503)
    return {reply.status for reply in replies}
