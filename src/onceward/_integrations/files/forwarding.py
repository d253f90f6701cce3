"""Sends the feed on to a Metronome-style ingest endpoint.

The cursor moves only after a batch is settled. A kill in between sends that batch again, and the
receiver drops it by its ids. One event can fail its whole batch, so a failure halves the next
batch, and a success doubles it.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import httpx
import msgspec

from onceward._base import jsontext
from onceward._base.errors import ConfigurationError, Conflict, StoreUnavailable
from onceward._base.times import from_ms
from onceward._base.waiting import run_blocking
from onceward._core.events.dead_letters import (
    DeadLetter,
    identity_of,
    keep_letters,
    letter_numbered,
)
from onceward._core.events.model import FeedEvent, Stall
from onceward._core.events.reader import MAX_CONSUMER_LENGTH
from onceward._core.events.stalls import as_sent, letter_for, note_stall, stalls_of
from onceward._core.instance import Onceward, internals
from onceward._core.mechanism import within
from onceward._integrations.clients.retrying import should_retry
from onceward._integrations.files.remote import BACKOFF, Remote, parse_url
from onceward._store.contract import Transaction

R = TypeVar("R")

#: The most that Metronome takes in a request.
BATCH_EVENTS = 100

_PAGE_EVENTS = 10 * BATCH_EVENTS
_RESEND_CHARS = 1024 * 1024
#: Replayed letters are looked for this often while the feed is quiet.
_WAIT_SECONDS = 5
#: A failure that lasts for this many tries is more than a blip.
_TRIES = 3
#: These blame what was sent. Any other refusal blames the URL or the token, and stops us.
_BAD_EVENT = (400, 409, 413, 422)
#: These say that the receiver is busy, whatever was sent.
_BUSY = (408, 429, 503)


@dataclass
class Forwarded:
    sent: int = 0
    refused: int = 0


class _Failed(Exception):
    """The receiver neither took nor refused a batch."""

    def __init__(self, reason: str, reply: httpx.Response | None, reached: bool) -> None:
        super().__init__(reason)
        self.reply = reply
        #: Whether it began on the batch. Then it may hold some events, and one may be to blame.
        self.reached = reached


class Forwarder:
    def __init__(
        self,
        once: Onceward,
        address: str,
        token: str | None,
        consumer: str | None,
        report: Callable[[str], None],
        max_refused: int = 20,
    ) -> None:
        url = parse_url(address)
        self.remote = Remote(
            url.copy_with(path="/v1/ingest") if url.path == "/" else url, token, report
        )
        # Named after the URL, so that two destinations never share a cursor by accident.
        self.consumer = consumer or f"forward:{self.remote.location}"[:MAX_CONSUMER_LENGTH]
        self.counts = Forwarded()
        self._events, self._org, self._store = once.events, once.org_name, internals(once).store
        self._report = report
        self._max_refused = max_refused
        self._size = BATCH_EVENTS
        self._failures = 0
        self._cursor = ""
        #: Events refused since the receiver last took one: those saved as letters, and the rest.
        self._refused_before = 0
        self._refused: list[DeadLetter] = []

    def run(self, *, follow: bool) -> None:
        """Send what is owed. With `follow`, keep at it, through the store's outages too."""
        stall = self._read(lambda tx: stalls_of(tx, self._org).get(self.consumer))
        self._refused_before = stall.refused_before if stall else 0
        while True:
            try:
                self.resend()
                if not self._send_page(_WAIT_SECONDS if follow else 0) and not follow:
                    return
            except _Failed as failure:
                self._pause(str(failure), failure.reply)
            except StoreUnavailable as error:
                if not follow:
                    raise
                self._pause(str(error), None)
            except Conflict:
                if self._failures < _TRIES:  # Otherwise an operator has just set the event aside.
                    raise
                self._failures = 0

    def resend(self) -> None:
        """Send the dead letters that an operator has replayed."""
        while resends := self._read(self._next_resends):
            letters = [letter for letter in resends.values() if letter]
            reasons = self._offer_letters(letters) if letters else {}
            self._write(partial(self._settle_resends, resends, reasons))
            self.counts.sent += len(letters) - len(reasons)
            self.counts.refused += len(reasons)
            for letter in letters:
                if letter.number in reasons:
                    self._report(f"{letter.id!r} was refused again. {reasons[letter.number]}")

    def _send_page(self, wait_seconds: float) -> bool:
        """Send the next events, and say whether there were any."""
        self._cursor, self._refused = self._events.cursor_of(self.consumer), []
        events, done = self._events.poll(self._cursor, _PAGE_EVENTS, wait=wait_seconds), 0
        while batch := events[done : done + self._size]:
            if (earlier := self._write(partial(self._announce, batch))) is None:
                return True
            try:
                refusal = self._offer(batch, earlier)
            except _Failed as failure:
                if self._refused:
                    self._save(events[done - 1].cursor, [])
                lasts = self._failures + 1 >= _TRIES
                if not (failure.reached and len(batch) > 1):
                    if lasts:
                        self._note_stall(batch[0].transaction_id, str(failure))
                    raise
                if self._size == BATCH_EVENTS and not lasts:
                    raise
                self._size = len(batch) // 2
                continue
            self._failures = 0
            if refusal is None:
                self._save(batch[-1].cursor, batch)
                self._size, self._refused_before = min(2 * self._size, BATCH_EVENTS), 0
            elif len(batch) > 1:
                self._size = len(batch) // 2
                continue
            else:
                self._refuse(batch[0], refusal)
            done += len(batch)
        if events.next and events.next != self._cursor:  # Voided events may end the page.
            self._save(events.next, [])
        return bool(events)

    def _announce(self, batch: list[FeedEvent], tx: Transaction) -> int | None:
        """From now on, a void says that the batch may have been sent, even if we are killed.

        Gives what was announced before, or None if an event has been voided since it was read.
        """
        first, last = int(batch[0].cursor), int(batch[-1].cursor)
        if str(tx.consumers.lock(self._org, self.consumer)) != self._cursor:
            raise Conflict(f"Something else has moved {self.consumer!r}. Run one forwarder for it.")
        voided = tx.events.voided(self._org, first - 1, last)
        if any(int(event.cursor) in voided for event in batch):
            return None
        if (earlier := tx.consumers.offer(self._org, self.consumer, last)) > last:
            tx.consumers.offer(self._org, self.consumer, earlier)
        return earlier

    def _offer(self, batch: list[FeedEvent], earlier: int) -> str | None:
        """Post an announced batch, and take the announcement back if none of it was stored."""
        withdraw = partial(
            self._write, lambda tx: tx.consumers.offer(self._org, self.consumer, earlier)
        )
        try:
            refusal = self._post(jsontext.encode(list(map(as_sent, batch))))
        except (_Failed, ConfigurationError) as error:
            if not (isinstance(error, _Failed) and error.reached):
                withdraw()
            raise
        if refusal:
            withdraw()
        return refusal

    def _post(self, body: bytes) -> str | None:
        """Gives why the receiver refused these events, if it did."""
        try:
            reply = self.remote.post_once(body)
        except httpx.RequestError as error:
            connected = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise _Failed(self.remote.unreachable(error), None, connected) from None
        if reply.is_success:
            return None
        if reply.is_server_error or should_retry(reply):
            is_busy = reply.status_code in _BUSY or "retry-after" in reply.headers
            raise _Failed(self.remote.describe(reply), reply, not is_busy)
        if reply.status_code not in _BAD_EVENT:
            raise ConfigurationError(
                f"{self.remote.describe(reply)} Check --to and --token, and run this again: "
                "it will go on from where it stopped."
            )
        return self.remote.describe(reply)

    def _refuse(self, event: FeedEvent, reason: str) -> None:
        self._size = 1
        self._refused.append(letter_for(event, self.consumer, reason))
        if (count := self._refused_before + len(self._refused)) >= self._max_refused:
            self._note_stall(self._refused[0].id, self._refused[0].reason)
            raise ConfigurationError(
                f"The receiver has refused {count:,} events in a row, so the fault is probably not "
                f"theirs. {reason} Mend that and run this again: it has kept its place. If they "
                "really are bad, pass a larger --max-refused."
            )

    def _save(self, cursor: str, taken: list[FeedEvent]) -> None:
        def save(tx: Transaction) -> None:
            within(tx, self._events.save_cursor, self.consumer, cursor, previous=self._cursor)
            keep_letters(tx, [(self._org, letter) for letter in self._refused])
            if taken and tx.dead_letters.heads((self._org, 0), 1):
                identities = [identity_of(self.consumer, event.transaction_id) for event in taken]
                tx.dead_letters.delete(self._org, tx.dead_letters.numbers_of(self._org, identities))

        self._write(save)
        self.counts.sent += len(taken)
        self.counts.refused += len(self._refused)
        self._refused_before += len(self._refused)
        for letter in self._refused:
            self._report(f"{letter.id!r} is now a dead letter. {letter.reason}")
        self._cursor, self._refused = cursor, []

    def _note_stall(self, id: str, reason: str) -> None:
        def note(tx: Transaction) -> None:
            stall = Stall(from_ms(tx.now), id, reason, self._refused_before)
            note_stall(tx, self._org, self.consumer, self._cursor, stall)

        self._write(note)

    def _pause(self, reason: str, reply: httpx.Response | None) -> None:
        self._failures += 1
        seconds = BACKOFF.pause(self._failures, reply)
        self._report(f"{reason} Trying again in {seconds:.1f} s.")
        time.sleep(seconds)

    def _next_resends(self, tx: Transaction) -> dict[int, DeadLetter | None]:
        """None stands for a letter that has gone, or whose event has been voided."""
        resends: dict[int, DeadLetter | None] = {}
        size = 0
        for number in tx.dead_letters.resends(self._org, self.consumer, BATCH_EVENTS):
            if letter := letter_numbered(tx, self._org, number):
                size += len(letter.body)
                stored = within(tx, self._events.search, [letter.id], raw=True)
                letter = None if any(event.voided_at for event in stored) else letter
            resends[number] = letter
            if size > _RESEND_CHARS:
                break
        return resends

    def _offer_letters(self, letters: list[DeadLetter]) -> dict[int, str]:
        """Why each was not taken, by its number. A letter must never hold the feed up."""
        try:
            reason = self._post(f"[{','.join(letter.body for letter in letters)}]".encode())
        except _Failed as failure:
            reason = str(failure)
            if not failure.reached:
                return {letter.number: reason for letter in letters}
        if reason and (half := len(letters) // 2):
            return self._offer_letters(letters[:half]) | self._offer_letters(letters[half:])
        return {letters[0].number: reason} if reason else {}

    def _settle_resends(
        self, resends: dict[int, DeadLetter | None], reasons: dict[int, str], tx: Transaction
    ) -> None:
        tx.dead_letters.end_resends(self._org, resends)
        tx.dead_letters.delete(self._org, resends.keys() - reasons.keys())
        for number, reason in reasons.items():
            if letter := letter_numbered(tx, self._org, number):
                keep_letters(tx, [(self._org, msgspec.structs.replace(letter, reason=reason))])

    def _read(self, work: Callable[[Transaction], R]) -> R:
        return run_blocking(self._store.read(work))

    def _write(self, work: Callable[[Transaction], R]) -> R:
        return run_blocking(self._store.write(work))
