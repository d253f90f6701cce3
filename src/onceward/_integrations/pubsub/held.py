"""Keeps pulled messages from being delivered again while they are in our hands."""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from onceward._base.errors import OncewardError
from onceward._integrations.pubsub.broker import Broker, PubSubUnavailable

log = logging.getLogger(__name__)

#: Most batches are done within one tick, and then need no extension.
_TICK_SECONDS = 0.3
#: How soon the messages return if this process dies. Two extensions in a row may fail.
_EXTENSION_SECONDS = 20
_EXTEND_EVERY_SECONDS = 5
_LAST_ACKNOWLEDGEMENT_TRIES = 5


class Held:
    """One pull's messages. A thread extends their deadlines, and acknowledges those that are done.

    At the end of `with`, the rest are given back.
    """

    def __init__(
        self,
        broker: Broker,
        subscription: str,
        ack_ids: Iterable[str],
        patience_seconds: float = float("inf"),
    ) -> None:
        self._broker = broker
        self._subscription = subscription
        self._unacknowledged = set(ack_ids)
        self._done: list[str] = []
        self._patience_seconds = patience_seconds
        self._progress_at = time.monotonic()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="onceward-acks", daemon=True)

    def done(self, *ack_ids: str) -> None:
        self._done += ack_ids
        self._progress_at = time.monotonic()

    def close(self) -> None:
        self._closing.set()
        if self._thread is not threading.current_thread():  # A generator may be collected anywhere.
            self._thread.join()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _work(self) -> None:
        extend_at = 0.0
        while not self._closing.wait(_TICK_SECONDS):
            self._acknowledge()
            now = time.monotonic()
            if extend_at <= now < self._progress_at + self._patience_seconds:
                with suppress(OncewardError):
                    self._set_deadline(self._unacknowledged, _EXTENSION_SECONDS)
                    extend_at = now + _EXTEND_EVERY_SECONDS
        for _ in range(_LAST_ACKNOWLEDGEMENT_TRIES):
            if self._acknowledge():
                break
            time.sleep(_TICK_SECONDS)
        with suppress(OncewardError):  # Then they return at their deadline.
            self._set_deadline(self._unacknowledged.difference(self._done), 0)

    def _acknowledge(self) -> bool:
        """False if it should be tried again."""
        ack_ids = list(self._unacknowledged.intersection(self._done[:]))
        try:
            self._broker.acknowledge(self._subscription, ack_ids)
        except PubSubUnavailable:
            return False
        except OncewardError as error:
            log.warning("Messages that were handled will come again: %s", error)
        self._unacknowledged.difference_update(ack_ids)
        return True

    def _set_deadline(self, ack_ids: set[str], seconds: int) -> None:
        self._broker.set_deadline(self._subscription, list(ack_ids), seconds)
