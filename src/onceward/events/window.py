"""The 34-day window: which events are new, which are duplicates, and which are refused."""

from collections.abc import Collection
from functools import partial

from onceward import jsontext
from onceward.errors import InvalidInput
from onceward.events.batch import Batch
from onceward.events.model import Event, IngestResult
from onceward.store.contract import Mode, Transaction
from onceward.store.store import Step
from onceward.store.tables.events import CHUNK_BYTES, CHUNK_EVENTS, Draft
from onceward.times import DAY_MS, from_ms, to_ms

WINDOW_MS = 34 * DAY_MS
MAX_AHEAD_MS = DAY_MS
#: An event exactly 34 days old is still admitted, so its id must outlast that moment.
_ID_LIFE_MS = WINDOW_MS + 1


class OutsideWindow(InvalidInput):
    """Events that are too old or too far ahead. `causes` has the reason for each, by index."""

    def __init__(self, message: str, causes: dict[int, str] | None = None) -> None:
        super().__init__(message)
        self.causes = causes or {}


def _ingest(tx: Transaction, items: list[tuple[str, Batch]]) -> list[IngestResult | Exception]:
    results: dict[int, IngestResult | Exception] = {}
    by_org: dict[str, dict[int, Batch]] = {}
    for place, (org, batch) in enumerate(items):
        by_org.setdefault(org, {})[place] = batch
    for org in sorted(by_org):
        results |= _Intake(tx, org).ingest(by_org[org])
    return [results[place] for place in range(len(items))]


INGEST = Step(_ingest, Mode.GROUP, overlaps=True)


class _Intake:
    """One org's batches in one transaction, judged in order at one store time."""

    def __init__(self, tx: Transaction, org: str) -> None:
        self._tx = tx
        self._org = org
        self._offered: dict[str, Event] = {}
        self._late_expiries: dict[str, int] = {}

    def ingest(self, batches: dict[int, Batch]) -> dict[int, IngestResult | Exception]:
        results: dict[int, IngestResult | Exception] = {}
        shares: dict[int, dict[str, Event]] = {}
        for place, batch in batches.items():
            try:
                shares[place] = self._offer(batch)
            except OutsideWindow as error:
                results[place] = error
        known: set[str] = set()
        if self._offered:
            known = self._tx.events.append(self._org, self._drafts(), self._tx.now + _ID_LIFE_MS)
        for place, share in shares.items():
            accepted = len(share) - (len(known.intersection(share)) if known else 0)
            results[place] = IngestResult(accepted, len(batches[place].events) - accepted)
        return results

    def _offer(self, batch: Batch) -> dict[str, Event]:
        """Take the events whose ids no earlier batch of this group has."""
        share = batch.firsts
        if not self._offered.keys().isdisjoint(share):
            share = {id: event for id, event in share.items() if id not in self._offered}
        now = self._tx.now
        if batch.earliest < now - WINDOW_MS or batch.latest > now:
            share = self._check_times(batch, share)
        self._offered |= share
        return share

    def _check_times(self, batch: Batch, share: dict[str, Event]) -> dict[str, Event]:
        now = self._tx.now
        outside: dict[str, tuple[int, int]] = {}
        late_expiries = {}
        for index, (event, moment) in enumerate(zip(batch.events, batch.times, strict=True)):
            if share.get(event.transaction_id) is event:
                at = to_ms(moment)
                if not now - WINDOW_MS <= at <= now + MAX_AHEAD_MS:
                    outside[event.transaction_id] = index, at
                elif at > now:  # It stays admissible for longer, so its id must too.
                    late_expiries[event.transaction_id] = at + _ID_LIFE_MS
        if outside:
            # A known id is a duplicate, however old its timestamp has become.
            known = self._tx.events.known(self._org, outside)
            if refused := [place for id, place in outside.items() if id not in known]:
                raise _outside_window(batch, refused, now)
            share = {id: event for id, event in share.items() if id not in known}
        self._late_expiries |= late_expiries
        return share

    def _drafts(self) -> list[Draft]:
        ids, events, late = list(self._offered), list(self._offered.values()), self._late_expiries
        drafts = []
        start, count = 0, CHUNK_EVENTS
        while part := events[start : start + count]:
            encoded = jsontext.encode(part)
            if len(encoded) > CHUNK_BYTES and len(part) > 1:
                count = max(1, len(part) * CHUNK_BYTES // len(encoded))
                continue
            part_ids = ids[start : start + count]
            part_late = {id: late[id] for id in part_ids if id in late} if late else late
            drafts.append(Draft(part_ids, part_late, partial(_encode_without, part, encoded)))
            start, count = start + count, min(2 * count, CHUNK_EVENTS)
        return drafts


def _encode_without(events: list[Event], whole: bytes, dropped: Collection[str]) -> bytes:
    if not dropped:
        return whole
    return jsontext.encode([event for event in events if event.transaction_id not in dropped])


def _outside_window(batch: Batch, refused: list[tuple[int, int]], now: int) -> OutsideWindow:
    clock = f"the store's time of {from_ms(now):%Y-%m-%dT%H:%M:%SZ}"
    causes = {
        index: f"The timestamp {batch.events[index].timestamp} is more than "
        f"{'24 hours after' if at > now else '34 days before'} {clock}"
        for index, at in refused
    }
    first = min(causes)
    return OutsideWindow(
        f"{causes[first]} - at `$[{first}].timestamp`. Nothing was stored: "
        "resend the batch without that event.",
        causes,
    )
