"""Replies that the server pulls from an iterator, as under WSGI and Django."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from onceward._base.waiting import run_blocking
from onceward._core.keys.attempt import Guarded
from onceward._http.recording import Recording, Working

log = logging.getLogger(__name__)


class Pulled:
    """The reply to a request that was let in, with its recording if this guard has its key."""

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
        *,
        may_clean_up: bool = False,
    ) -> None:
        super().__init__(admitted)
        self._chunks: Iterator[bytes] = iter(chunks)
        self._on_close = on_close
        #: Whether `on_close` is part of the application's work, so that the key must wait for it.
        self._may_clean_up = may_clean_up
        self._drawn: bytes | None = None
        self._spent = False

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
        if self._spent:
            return None
        recording = self.recording
        with self.working:
            chunk = next(self._chunks, None)
            if not recording or not (chunk is None or recording.add(chunk)):
                return chunk
            deque(self._chunks, maxlen=0)  # A generator may commit after its last chunk.
        self._spent = True
        run_blocking(recording.deliver() if self._may_clean_up else recording.finish())
        return chunk

    def close(self) -> None:
        recording = self.recording
        try:
            try:
                while recording and recording.wanted:
                    next(self, None)
            except Exception:
                log.exception("A reply failed after its client had left")
            finally:
                if self._on_close:
                    with self.working:
                        self._on_close()
            if recording and not recording.attempt.ended:  # noqa: SIM102
                if recording.delivered or recording.outgrown:
                    run_blocking(recording.finish())
        finally:
            if recording:  # Any other way, it has ended by now.
                recording.attempt.abandon("The reply's clean-up raised, or its deadline passed.")
