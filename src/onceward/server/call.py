"""One request to the server, as its handler sees it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from starlette.datastructures import QueryParams
from starlette.types import Message, Receive, Scope

from onceward.asgi import head_of, read_body
from onceward.compression import gunzip
from onceward.errors import TooLarge, UnsupportedEncoding, UploadStalled
from onceward.http.body import too_large
from onceward.instance import Onceward
from onceward.server.admission import SMALL_BYTES, Admission
from onceward.server.settings import Settings

R = TypeVar("R")

MAX_BODY_BYTES = 16 * 1024 * 1024
#: A trickling upload holds room that others wait for.
UPLOAD_SECONDS = 60
#: A body whose size is not known beforehand takes room in these steps.
_ROOM_SIZES = (SMALL_BYTES, 1024 * 1024, MAX_BODY_BYTES)
#: Work on a larger body is done off the event loop.
_INLINE_BYTES = 256 * 1024


class Call:
    #: The name of the token that made the call.
    actor: str

    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        once: Onceward,
        settings: Settings,
        admission: Admission,
    ) -> None:
        self.scope = scope
        self.head = head_of(scope)
        self.path_params: dict[str, str] = scope.get("path_params", {})
        #: The store as the caller's org sees it, once the call is authenticated.
        self.once = once
        self.settings = settings
        self._held_bytes = 0
        self._receive = receive
        self._admission = admission
        self._body: bytes | None = None

    @cached_property
    def query(self) -> QueryParams:
        return QueryParams(self.head.query)

    def header(self, name: str) -> str:
        return self.head.last.get(name.encode(), b"").decode("latin-1")

    async def body(self, max_bytes: int = MAX_BODY_BYTES) -> bytes:
        """The whole body, unzipped."""
        if self._body is None:
            encoding = self.header("content-encoding").lower()
            if encoding not in ("", "identity", "gzip", "x-gzip"):
                raise UnsupportedEncoding(
                    f"The Content-Encoding {encoding!r:.40} is not supported. Use gzip or none."
                )
            sent = await self._read(max_bytes)
            self._body = await self._unzip(sent, max_bytes) if encoding.endswith("gzip") else sent
        return self._body

    async def digest(self, work: Callable[[bytes], R]) -> R:
        """Apply a parser, or other work that grows with its size, to the body."""
        body = await self.body()
        return work(body) if len(body) <= _INLINE_BYTES else await asyncio.to_thread(work, body)

    def release(self) -> None:
        """Give back the room that the body took."""
        self._admission.release(self._held_bytes)
        self._held_bytes = 0

    async def _hold(self, size: int) -> None:
        if size > self._held_bytes:
            self.release()
            await self._admission.hold(size)
            self._held_bytes = size

    async def _read(self, max_bytes: int) -> bytes:
        if (declared := self.head.declared_length()) > max_bytes:
            raise too_large(max_bytes)
        await self._hold(declared)
        deadline = time.monotonic() + UPLOAD_SECONDS
        chunks: list[bytes] = []
        size = 0

        async def receive() -> Message:
            nonlocal size
            message = await self._receive()
            size += len(message.get("body", b""))
            if size > max_bytes:
                raise too_large(max_bytes)
            if size > self._held_bytes:  # It declared no length.
                await self._hold(next(room for room in _ROOM_SIZES if room >= size))
            if message.get("more_body") and time.monotonic() > deadline:
                raise UploadStalled(f"The upload took over {UPLOAD_SECONDS} s. Send it again.")
            return message

        await read_body(receive, chunks.append)
        return b"".join(chunks)

    async def _unzip(self, zipped: bytes, max_bytes: int) -> bytes:
        for room in _ROOM_SIZES:
            if len(zipped) <= room < max_bytes:
                await self._hold(room)
                with suppress(TooLarge):
                    return gunzip(zipped, room)
        await self._hold(max_bytes)
        return await asyncio.to_thread(gunzip, zipped, max_bytes)
