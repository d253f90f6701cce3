"""Replies that the server pulls from an iterator, as under WSGI and Django."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from onceward.http.recording import Recording, Working
from onceward.keys.attempt import Guarded
from onceward.waiting import run_blocking

log = logging.getLogger(__name__)


class Pulled:
    """The reply to a request that was let in, with its recording unless it has no key."""

    def __init__(self, admitted: Recording | Guarded) -> None:
        self.recording = admitted if isinstance(admitted, Recording) else None
        self.working = Working(admitted)

    def __del__(self) -> None:
        # Dropped unread and unclosed. A thread, since the collector may run under any lock.
        if self.recording and not self.recording.attempt.ended:
            threading.Thread(target=self.recording.attempt.abandon, daemon=True).start()


class Stream(Pulled):
    """Passes chunks on as they come. If the client leaves, `close` draws and records the rest."""

    def __init__(
        self,
        admitted: Recording | Guarded,
        chunks: Iterable[bytes],
        on_close: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(admitted)
        self._chunks: Iterator[bytes] = iter(chunks)
        self._on_close = on_close
        self._drawn: bytes | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        chunk, self._drawn = self._drawn, None
        try:
            chunk = self._draw() if chunk is None else chunk
        except BaseException as error:
            if self.recording:
                run_blocking(self.recording.fail(error))
            raise
        if chunk is None:
            raise StopIteration
        return chunk

    def draw_first(self) -> None:
        """Run the application up to its first chunk, and keep that for the server."""
        self._drawn = self._draw()

    def _draw(self) -> bytes | None:
        with self.working:
            chunk = next(self._chunks, None)
        if self.recording and (chunk is None or self.recording.add(chunk)):
            run_blocking(self.recording.finish())
        return chunk

    def close(self) -> None:
        try:
            while self.recording and self.recording.wanted:
                next(self, None)
        except Exception:
            log.exception("A reply failed after its client had left")
        finally:
            if self.recording:
                self.recording.attempt.abandon()  # Only past its deadline has it not ended.
            if self._on_close:
                self._on_close()
