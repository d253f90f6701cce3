"""Ingest for senders who cannot mend a batch: events outside the window are left out of it."""

from msgspec import Struct

from onceward.events.batch import Batch
from onceward.events.window import INGEST, MAX_AHEAD_MS, WINDOW_MS, OutsideWindow
from onceward.store.contract import Mode, Transaction
from onceward.store.store import Step
from onceward.times import from_ms


class Sifted(Struct, frozen=True):
    accepted: int
    duplicates: int
    #: Why each event was left out, by its index in the batch.
    refused: dict[int, str]


def sift(tx: Transaction, items: list[tuple[str, Batch]]) -> list[Sifted]:
    # Refusals are settled first, since a second round of writes would take locks out of order.
    refusals = [_refusals(tx, org, batch) for org, batch in items]
    rests = [
        (org, _without(batch, refused) if refused else batch)
        for (org, batch), refused in zip(items, refusals, strict=True)
    ]
    sifted = []
    for result, refused in zip(INGEST.apply(tx, rests), refusals, strict=True):
        if isinstance(result, Exception):
            raise result
        sifted.append(Sifted(result.accepted, result.duplicates, refused))
    return sifted


SIFT = Step(sift, Mode.GROUP)


def _refusals(tx: Transaction, org: str, batch: Batch) -> dict[int, str]:
    earliest, latest = tx.now - WINDOW_MS, tx.now + MAX_AHEAD_MS
    if not batch.events or earliest <= batch.earliest <= batch.latest <= latest:
        return {}
    start, end = from_ms(earliest), from_ms(latest + 1)
    suspects = {
        index: batch.events[index]
        for index, moment in enumerate(batch.times)
        if not start <= moment < end
    }
    # None of these can be accepted, so this only asks the window which of them are duplicates.
    probe = Batch(list(suspects.values()))
    [verdict] = INGEST.apply(tx, [(org, probe)])
    if not isinstance(verdict, OutsideWindow):
        return {}
    causes = {
        event.transaction_id: f"{cause}."
        for index, cause in verdict.causes.items()
        if batch.firsts[(event := probe.events[index]).transaction_id] is event
    }
    return {
        index: causes[event.transaction_id]
        for index, event in suspects.items()
        if event.transaction_id in causes
    }


def _without(batch: Batch, refused: dict[int, str]) -> Batch:
    return Batch([event for index, event in enumerate(batch.events) if index not in refused])
