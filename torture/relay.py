"""A loopback relay between the processes and their store, where connections can be made to fail."""

import asyncio
from contextlib import suppress


class Relay:
    def __init__(self, store_port):
        self._store_port = store_port
        self._transports = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._doomed = None

    async def start(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        return self._server.sockets[0].getsockname()[1]

    def close(self):
        self._server.close()
        self.cut()

    def cut(self):
        for transport in list(self._transports):
            transport.abort()

    async def stall(self, seconds):
        self._flowing.clear()
        await asyncio.sleep(seconds)
        self._flowing.set()

    async def drop_replies_to(self, commands, seconds):
        """Let the store carry these commands out, and cut the connection in place of its reply."""
        self._doomed = commands
        await asyncio.sleep(seconds)
        self._doomed = None

    async def _connect(self, from_client, to_client):
        try:
            from_store, to_store = await asyncio.open_connection("127.0.0.1", self._store_port)
        except OSError:
            return to_client.transport.abort()
        ends = {to_client.transport, to_store.transport}
        self._transports |= ends
        drop_reply = False

        async def pump(source, sink):
            nonlocal drop_reply
            with suppress(OSError, RuntimeError):
                while data := await source.read(1 << 20):
                    await self._flowing.wait()
                    if sink is to_store:
                        drop_reply = any(command in data for command in self._doomed or ())
                    elif drop_reply:
                        break
                    sink.write(data)
            for end in ends:
                end.close()

        await asyncio.gather(pump(from_client, to_store), pump(from_store, to_client))
        self._transports -= ends
        return None
