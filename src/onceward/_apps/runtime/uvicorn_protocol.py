"""All that we need of uvicorn beyond its documented settings.

Its `http` setting takes a protocol of ours, but it documents neither where its own is, nor that
`app_state` becomes each request's state. A test checks both.
"""

from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from onceward._apps.runtime.buffers import Buffers
from onceward._apps.runtime.connection import STATE_KEY, Connection

_of_this_worker = Buffers()


def bounded(*, app_state: dict[str, Any], **arguments: Any) -> Connection:
    return Connection(
        _of_this_worker,
        lambda ours: HttpToolsProtocol(app_state={**app_state, STATE_KEY: ours}, **arguments),
    )
