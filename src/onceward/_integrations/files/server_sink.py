"""An Onceward server as the destination of an import."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from onceward._base import jsontext
from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._core.events.batch import Batch
from onceward._core.events.model import Event
from onceward._core.events.partial import PartialResult
from onceward._integrations.clients.retrying import should_retry
from onceward._integrations.files.remote import Remote, parse_url

_PATIENCE_SECONDS = 30
#: Half of the server's limit, since a server that refuses a body may cut the upload off.
_SPLIT_BYTES = 8 * 1024 * 1024


class ServerSink:
    def __init__(self, address: str, token: str | None, on_retry: Callable[[str], None]) -> None:
        url = parse_url(address)
        base = url.path.rstrip("/").removesuffix("/v1/ingest")
        self.remote = Remote(url.copy_with(path=f"{base}/v1/events/import"), token, on_retry)

    def ingest(self, batch: Batch) -> PartialResult:
        return self._send(batch.events)

    def _send(self, events: list[Event]) -> PartialResult:
        body = jsontext.encode(events)
        if len(body) > _SPLIT_BYTES and len(events) > 1:
            return self._send_halves(events)
        reply = self.remote.post(body, _PATIENCE_SECONDS)
        if reply.status_code == 413:  # A proxy's limit may be far below the server's.
            if len(events) > 1:
                return self._send_halves(events)
            return PartialResult(0, 0, refused={0: self.remote.describe(reply)})
        if reply.is_success:
            with suppress(ValueError):
                return msgspec.json.decode(reply.content, type=PartialResult)
        if reply.is_server_error or should_retry(reply):
            raise StoreUnavailable(self.remote.describe(reply))
        advice = "Pass --token" if reply.status_code == 401 else "It must be an Onceward server"
        raise ConfigurationError(f"{self.remote.describe(reply)} {advice}.")

    def _send_halves(self, events: list[Event]) -> PartialResult:
        half = len(events) // 2
        first, second = self._send(events[:half]), self._send(events[half:])
        return PartialResult(
            first.accepted + second.accepted,
            first.duplicates + second.duplicates,
            first.conflicts + second.conflicts,
            first.refused | {half + index: cause for index, cause in second.refused.items()},
        )
