"""One request to the server, as its handler sees it."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope

from onceward._apps.server.admission import SMALL_BYTES, Admission, Room
from onceward._apps.server.settings import Settings
from onceward._base.errors import TooLarge, UnsupportedEncoding, UploadStalled
from onceward._base.fingerprint import canonical_json
from onceward._base.jsontext import count_values
from onceward._core.instance import Onceward
from onceward._http.asgi_io import head_of, read_chunk
from onceward._http.body import STALL_SECONDS, Body
from onceward._http.fingerprint import fingerprint_of

R = TypeVar("R")

MAX_BODY_BYTES = 16 * 1024 * 1024
#: A trickling upload holds room that others wait for.
UPLOAD_SECONDS = 60
_SLOWEST_BYTES_PER_SECOND = 1024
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
        self._held_values: tuple[Room, int] | None = None
        self._fingerprint: bytes | None = None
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
            if encoding.endswith("gzip"):
                sent = await self._unzip(sent, max_bytes)
            self._body = sent.read()
        return self._body

    async def digest(self, work: Callable[[bytes], R]) -> R:
        """Apply a JSON parser to the body, once there is room for what it makes."""
        body = await self.body()
        if len(body) > _INLINE_BYTES:
            if self._held_values is None:
                await self._prepare_large(body)
            return await self._admission.off_loop(work, body)
        if self._held_values is None:
            room = self._admission.values_for(len(body))
            # While there is plenty of room, assuming the worst is cheaper than counting.
            count = len(body) if room.is_ample(len(body)) else count_values(body)
            if not room.take(count):
                await room.wait_for(count)
            self._held_values = room, count
        return work(body)

    async def fingerprint(self) -> bytes:
        return self._fingerprint or await self.digest(self._fingerprint_of)

    def release(self) -> None:
        """Give back the room that the body took."""
        self._admission.bytes_for(self._held_bytes).give_back(self._held_bytes)
        self._held_bytes = 0
        if self._held_values:
            room, count = self._held_values
            room.give_back(count)
        self._held_values = self._body = None

    def _fingerprint_of(self, body: bytes) -> bytes:
        try:
            return fingerprint_of(self.head, canonical_json(body))
        except ValueError:  # Segment's endpoints take some text that is not quite JSON.
            return fingerprint_of(self.head, ("bytes", body))

    async def _prepare_large(self, body: bytes) -> None:
        off_loop = self._admission.off_loop
        room, count = self._admission.values_for(len(body)), await off_loop(count_values, body)
        if not room.take(count):
            await room.wait_for(count)
        self._held_values = room, count
        if self.header("idempotency-key"):
            # The fingerprint needs a parse of its own, and there is room for one at a time.
            self._fingerprint = await off_loop(self._fingerprint_of, body)

    async def _hold(self, size: int) -> None:
        held, rooms = self._held_bytes, self._admission.bytes_for
        if size <= held:
            return
        # Waiting with room in hand could deadlock with another body that is growing too.
        rooms(held).give_back(held)
        self._held_bytes = 0
        if not rooms(size).take(size):
            await rooms(size).wait_for(size)
        self._held_bytes = size

    async def _read(self, max_bytes: int) -> Body:
        body, declared = Body(max_bytes, spools=False), self.head.declared_length()
        body.expect(declared)
        await self._hold(declared)
        began = time.monotonic()
        more = True
        while more:
            chunk, more = await read_chunk(self._receive)
            body.add(chunk)
            if body.size > self._held_bytes:  # It declared no length.
                await self._hold(next(room for room in _ROOM_SIZES if room >= body.size))
            if more:
                _check_pace(body.size, time.monotonic() - began)
        return body

    async def _unzip(self, zipped: Body, max_bytes: int) -> Body:
        for room in _ROOM_SIZES:
            if zipped.size <= room < max_bytes:
                await self._hold(room)
                with suppress(TooLarge):
                    return zipped.unzipped(room)
        await self._hold(max_bytes)
        return await self._admission.off_loop(zipped.unzipped, max_bytes)


def _check_pace(size: int, seconds: float) -> None:
    if seconds > min(UPLOAD_SECONDS, STALL_SECONDS + size / _SLOWEST_BYTES_PER_SECOND):
        raise UploadStalled(f"The upload was still arriving after {seconds:.0f} s. Send it again.")
