"""Sends the feed on to a Metronome-style ingest endpoint.

The cursor moves only after a batch is settled. A kill in between sends that batch again, and the
receiver drops it by its ids.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import msgspec
import tenacity

from onceward._base import jsontext
from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.events.dead_letters import DeadLetter, keep_letters
from onceward._core.events.model import Event, FeedEvent
from onceward._core.events.reader import MAX_CONSUMER_LENGTH
from onceward._core.instance import Onceward, internals
from onceward._core.mechanism import within
from onceward._integrations.files.remote import Remote, parse_url
from onceward._store.contract import Transaction

#: The most that Metronome takes in a request.
BATCH_EVENTS = 100

_PAGE_EVENTS = 10 * BATCH_EVENTS
_WAIT_SECONDS = 60
#: These blame what was sent. Any other refusal blames the URL or the token, and stops us.
_BAD_EVENT = (400, 409, 413, 422)
#: We also take a space for the T and an offset with no colon. A receiver may not.
_STRICT_TIME = re.compile(r".{10}T[0-9:.]+(Z|[+-][0-9]{2}:[0-9]{2})")


@dataclass
class Forwarded:
    sent: int = 0
    refused: int = 0


class Forwarder:
    def __init__(
        self,
        once: Onceward,
        address: str,
        token: str | None,
        consumer: str | None,
        report: Callable[[str], None],
    ) -> None:
        url = parse_url(address)
        self.remote = Remote(
            url.copy_with(path="/v1/ingest") if url.path == "/" else url, token, report
        )
        # Named after the URL, so that two destinations never share a cursor by accident.
        self.consumer = consumer or f"forward:{self.remote.location}"[:MAX_CONSUMER_LENGTH]
        self.counts = Forwarded()
        self._once = once
        self._report = report

    def run(self, *, follow: bool) -> None:
        """Send what is owed. With `follow`, keep at it, through the store's outages too."""
        send_page = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(StoreUnavailable if follow else ()),
            wait=tenacity.wait_exponential(max=30),
            before_sleep=lambda state: self._report("The store is unavailable. Waiting for it."),
        ).wraps(self.send_page)
        while send_page(_WAIT_SECONDS if follow else 0) or follow:
            pass

    def send_page(self, wait_seconds: float = 0) -> bool:
        """Send the next events, and say whether there were any."""
        cursor = self._once.events.cursor_of(self.consumer)
        page = self._once.events.poll(cursor, _PAGE_EVENTS, wait=wait_seconds)
        for start in range(0, len(page), BATCH_EVENTS):
            batch = page[start : start + BATCH_EVENTS]
            letters = self._send(list(map(_as_sent, batch)))
            settle = partial(self._settle, letters, cursor, batch[-1].cursor)
            run_blocking(internals(self._once).store.write(settle))
            cursor = batch[-1].cursor
            self.counts.sent += len(batch) - len(letters)
            self.counts.refused += len(letters)
            for letter in letters:
                self._report(f"{letter.id!r} is now a dead letter. {letter.reason}")
        return bool(page)

    def _send(self, events: list[Event]) -> list[DeadLetter]:
        """Give the events that were refused. One fails its whole batch, so halving finds it."""
        reply = self.remote.post(jsontext.encode(events), math.inf)
        if reply.is_success:
            return []
        if reply.status_code not in _BAD_EVENT:
            raise ConfigurationError(
                f"{self.remote.describe(reply)} Check --to and --token, and run this again: "
                "it will go on from where it stopped."
            )
        if half := len(events) // 2:
            return self._send(events[:half]) + self._send(events[half:])
        body = jsontext.encode(events[0]).decode()
        return [
            DeadLetter(events[0].transaction_id, self.consumer, self.remote.describe(reply), body)
        ]

    def _settle(self, letters: list[DeadLetter], start: str, end: str, tx: Transaction) -> None:
        events = self._once.events
        within(tx, events.save_cursor, self.consumer, end, previous=start)
        keep_letters(tx, [(events.org, letter) for letter in letters])


def _as_sent(event: FeedEvent) -> Event:
    if not _STRICT_TIME.fullmatch(event.timestamp):
        event.timestamp = msgspec.convert(event.timestamp, datetime).isoformat()
    return Event(
        event.transaction_id, event.customer_id, event.event_type, event.timestamp, event.properties
    )
