"""What the connections of one worker hold between them."""

import asyncio

MAX_CONNECTIONS = 10_000
#: What has arrived and is not yet read, and replies that are not yet sent.
MAX_UNREAD_BYTES = 16 * 1024 * 1024
MAX_UNSENT_BYTES = 48 * 1024 * 1024
#: This little is let in even when the buffers are full, so that health checks get through.
_SLIGHT_BYTES = 2048


class Buffers:
    def __init__(self) -> None:
        self.connections = 0
        self.unread_bytes = 0
        #: The size of each reply that is waiting for its reader, oldest first.
        self._unsent: dict[asyncio.Transport, int] = {}

    def admits(self, size: int) -> bool:
        return size <= _SLIGHT_BYTES or self.unread_bytes <= MAX_UNREAD_BYTES

    def hold_reply(self, transport: asyncio.Transport) -> None:
        """Make room for a reply by cutting off the slowest readers."""
        size = transport.get_write_buffer_size()
        while self._unsent and sum(self._unsent.values()) + size > MAX_UNSENT_BYTES:
            slowest = next(iter(self._unsent))
            del self._unsent[slowest]
            slowest.abort()
        self._unsent[transport] = size

    def forget_reply(self, transport: asyncio.Transport) -> None:
        self._unsent.pop(transport, None)
