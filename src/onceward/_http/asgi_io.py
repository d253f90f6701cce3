"""Reading a request from an ASGI server, and sending it a reply."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from onceward._core.keys.outcome import Outcome
from onceward._http import body as bodies
from onceward._http.head import Head


def head_of(scope: Scope) -> Head:
    return Head(scope["method"], scope["path"], scope.get("query_string", b""), [*scope["headers"]])


async def read_chunk(receive: Receive) -> tuple[bytes, bool]:
    """The request's next chunk, and whether more follow. Raises if the client stalls or leaves."""
    # `asyncio.timeout` does the same at three times the cost, which every request would pay.
    task: Any = asyncio.current_task()
    stalled: list[bool] = []
    timer = task.get_loop().call_later(bodies.STALL_SECONDS, lambda: stalled.append(task.cancel()))
    try:
        message = await receive()
    except asyncio.CancelledError:
        if stalled and not task.uncancel():
            raise bodies.stalled() from None
        raise
    finally:
        timer.cancel()
    if message["type"] != "http.request":
        raise ClientDisconnect
    return message.get("body", b""), message.get("more_body", False)


async def read_body(receive: Receive, add: Callable[[bytes], object]) -> None:
    more = True
    while more:
        chunk, more = await read_chunk(receive)
        add(chunk)
        del chunk  # Or each upload would keep one in memory while it waits for the next.


async def send_reply(send: Send, reply: Outcome) -> None:
    # A copy, since middleware further out may add to the list.
    headers = reply.headers.copy()
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body or b""})
