"""The 34-day window: which events are new, which are duplicates, and which are refused."""

from collections import Counter
from collections.abc import Collection
from functools import partial

from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._base.times import DAY_MS, from_ms, to_ms
from onceward._core.events.batch import Batch
from onceward._core.events.conflicts import Comparison
from onceward._core.events.model import Event, IngestResult
from onceward._core.meter import Meter
from onceward._store.contract import Mode, Transaction
from onceward._store.store import Command
from onceward._store.tables.events import CHUNK_BYTES, CHUNK_EVENTS, Draft, Located

WINDOW_MS = 34 * DAY_MS
MAX_AHEAD_MS = DAY_MS
#: An event exactly 34 days old is still admitted, so its id must outlast that moment.
ID_LIFE_MS = WINDOW_MS + 1


def ingest(
    tx: Transaction, items: list[tuple[str, Batch]], max_age_ms: int = WINDOW_MS
) -> list[IngestResult | Exception]:
    results: dict[int, IngestResult | Exception] = {}
    by_org: dict[str, dict[int, Batch]] = {}
    for place, (org, batch) in enumerate(items):
        by_org.setdefault(org, {})[place] = batch
    for org in sorted(by_org):
        results |= _Intake(tx, org, max_age_ms).ingest(by_org[org])
    return [results[place] for place in range(len(items))]


INGEST = Command(ingest, Mode.GROUP, overlaps=True)


def count_ingested(meter: Meter, org: str, result: IngestResult) -> None:
    """Count a batch that has committed."""
    meter.count(org, "events", "new", result.accepted)
    meter.count(org, "events", "duplicate", result.duplicates)
    meter.count(org, "events", "conflict", result.conflicts)


def outside_window(batch: Batch, now: int, max_age_ms: int) -> dict[int, str]:
    """Why each event that is too old or too far ahead is so, by its index."""
    earliest, latest = now - max_age_ms, now + MAX_AHEAD_MS
    if not batch.events or earliest <= batch.earliest <= batch.latest <= latest:
        return {}
    start, end = from_ms(earliest), from_ms(latest + 1)
    clock = f"the store's time of {from_ms(now):%Y-%m-%dT%H:%M:%SZ}"
    return {
        index: f"The timestamp {batch.events[index].timestamp} is more than "
        f"{'24 hours after' if at >= end else f'{max_age_ms // DAY_MS:,} days before'} {clock}"
        for index, at in enumerate(batch.times)
        if not start <= at < end
    }


class _Intake:
    """One org's batches in one transaction, judged in order at one store time."""

    def __init__(self, tx: Transaction, org: str, max_age_ms: int) -> None:
        self._tx = tx
        self._org = org
        self._max_age_ms = max_age_ms
        self._offered: dict[str, Event] = {}
        self._late_expiries: dict[str, int] = {}

    def ingest(self, batches: dict[int, Batch]) -> dict[int, IngestResult | Exception]:
        results: dict[int, IngestResult | Exception] = {}
        shares: dict[int, dict[str, Event]] = {}
        for place, batch in batches.items():
            try:
                shares[place] = self._offer(batch)
            except InvalidInput as error:
                results[place] = error
        located: Located = {}
        if self._offered:
            located = self._tx.events.append(self._org, self._drafts(), self._tx.now + ID_LIFE_MS)
        known = set().union(*located.values())
        copies: list[Event] = []
        senders: list[int] = []
        for place, share in shares.items():
            events = batches[place].events
            if known:
                shares[place] = share = {id: share[id] for id in share.keys() - known}
            if len(share) < len(events):
                copies += [
                    event for event in events if share.get(event.transaction_id) is not event
                ]
                senders += [place] * (len(events) - len(share))
        conflicts = Counter(senders[at] for at in self._conflicts(copies, located, known))
        for place, share in shares.items():
            duplicates = len(batches[place].events) - len(share)
            results[place] = IngestResult(len(share), duplicates, conflicts[place])
        return results

    def _conflicts(self, copies: list[Event], located: Located, known: set[str]) -> list[int]:
        if not copies:
            return []
        events, comparison = self._tx.events, Comparison(copies)
        # These were stored just now, or were too old to be offered.
        if others := {copy.transaction_id for copy in copies} - known:
            for chunk, ids in events.locate(self._org, others).items():
                located.setdefault(chunk, set()).update(ids)
        for held, ids in events.chunks(located):
            comparison.compare(held, ids)
        comparison.keep(self._tx, self._org)
        return comparison.conflicts

    def _offer(self, batch: Batch) -> dict[str, Event]:
        """Take the events whose ids no earlier batch of this group has."""
        share, now = batch.firsts, self._tx.now
        if not self._offered.keys().isdisjoint(share):
            share = {id: event for id, event in share.items() if id not in self._offered}
        if causes := outside_window(batch, now, self._max_age_ms):
            share = self._without_old_duplicates(batch, share, causes)
        if batch.latest > now:  # Such an event stays admissible for longer, so its id must too.
            for event, at in zip(batch.events, map(to_ms, batch.times), strict=True):
                if at > now and share.get(event.transaction_id) is event:
                    self._late_expiries[event.transaction_id] = at + ID_LIFE_MS
        self._offered |= share
        return share

    def _without_old_duplicates(
        self, batch: Batch, share: dict[str, Event], causes: dict[int, str]
    ) -> dict[str, Event]:
        """A known id is a duplicate, however old its timestamp has become."""
        events = {index: batch.events[index] for index in causes}
        outside = {
            e.transaction_id: at for at, e in events.items() if share.get(e.transaction_id) is e
        }
        known = set().union(*self._tx.events.locate(self._org, outside).values())
        for id, index in outside.items():
            if id not in known:
                raise InvalidInput(
                    f"{causes[index]} - at `$[{index}].timestamp`. Nothing was stored: "
                    "resend the batch without that event."
                )
        return {id: event for id, event in share.items() if id not in known}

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
