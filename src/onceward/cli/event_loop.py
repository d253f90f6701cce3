"""uvloop, made to keep up with new connections.

It accepts one on each turn. Under overload turns are long, so a new client would wait for many
seconds, or be reset, where it should be told at once to retry.
"""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvloop

_SLOW_TURN_SECONDS = 0.01
_ACCEPTS_PER_TURN = 512


class Loop(uvloop.Loop):
    async def create_server(self, factory: Callable[[], Any], *args: Any, **options: Any) -> Any:  # type: ignore[override]
        def accepted() -> Any:
            self.call_later(0.001, catch_up, time.monotonic())
            return factory()

        def catch_up(since: float) -> None:
            # Taking one at a time otherwise spreads connections evenly over the workers.
            if time.monotonic() - since > _SLOW_TURN_SECONDS:
                for listener in server.sockets or ():
                    self._accept_waiting(listener.fileno(), factory)

        server: Any = await super().create_server(accepted, *args, **options)
        return server

    def _accept_waiting(self, descriptor: int, factory: Callable[[], Any]) -> None:
        with suppress(OSError), socket.socket(fileno=socket.dup(descriptor)) as listener:
            listener.setblocking(False)
            for _ in range(_ACCEPTS_PER_TURN):
                self.create_task(self._adopt(listener.accept()[0], factory))

    async def _adopt(self, connection: socket.socket, factory: Callable[[], Any]) -> None:
        try:
            await self.connect_accepted_socket(factory, connection)
        except OSError:  # The client has gone already.
            connection.close()
