"""One request to the server, as its handler sees it."""

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope

from onceward.asgi import head_of, read_body
from onceward.compression import gunzip
from onceward.errors import UnsupportedEncoding
from onceward.http.body import too_large
from onceward.instance import Onceward
from onceward.server.admission import Admission
from onceward.server.settings import Settings

R = TypeVar("R")

MAX_BODY_BYTES = 16 * 1024 * 1024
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
        self.held_bytes = 0
        self._receive = receive
        self._admission = admission
        self._body: bytes | None = None

    @cached_property
    def query(self) -> QueryParams:
        return QueryParams(self.head.query)

    def header(self, name: str) -> str:
        return self.head.last.get(name.encode(), b"").decode("latin-1")

    async def body(self) -> bytes:
        """The whole body, unzipped."""
        if self._body is None:
            encoding = self.header("content-encoding").lower()
            if encoding not in ("", "identity", "gzip", "x-gzip"):
                raise UnsupportedEncoding(
                    f"The Content-Encoding {encoding!r:.40} is not supported. Use gzip or none."
                )
            if self.head.declared_length() > MAX_BODY_BYTES:
                raise too_large(MAX_BODY_BYTES)
            chunks: list[bytes] = []
            await read_body(self._receive, lambda chunk: chunks.append(self._hold(chunk)))
            self._body = b"".join(chunks)
            if encoding.endswith("gzip"):
                content = gunzip(self._body, MAX_BODY_BYTES)
                self._admission.release(self.held_bytes)
                self.held_bytes = 0
                self._body = self._hold(content)
        return self._body

    async def digest(self, work: Callable[[bytes], R]) -> R:
        """Apply a parser, or other work that grows with its size, to the body."""
        body = await self.body()
        return work(body) if len(body) <= _INLINE_BYTES else await asyncio.to_thread(work, body)

    def _hold(self, chunk: bytes) -> bytes:
        if self.held_bytes + len(chunk) > MAX_BODY_BYTES:
            raise too_large(MAX_BODY_BYTES)
        self._admission.hold(len(chunk))
        self.held_bytes += len(chunk)
        return chunk
