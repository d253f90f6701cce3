"""Ingest for senders who cannot mend a batch: events outside the window are left out of it."""

from msgspec import field

from onceward._base.waiting import operation
from onceward._core.events.batch import Batch
from onceward._core.events.model import IngestResult
from onceward._core.events.window import WINDOW_MS, count_ingested, ingest, outside_window
from onceward._core.mechanism import Mechanism
from onceward._core.meter import Meter
from onceward._store.contract import Mode, Transaction
from onceward._store.store import Command


class PartialResult(IngestResult, frozen=True):
    #: Why each event was left out, by its index in the batch.
    refused: dict[int, str] = field(default_factory=dict)


class PartialIngest(Mechanism):
    @operation
    async def ingest(self, batch: Batch) -> PartialResult:
        result = await self._store.submit(INGEST_PARTLY, (self.org, batch), len(batch.events))
        count_partial(self._meter, self.org, result)
        return result


def count_partial(meter: Meter, org: str, result: PartialResult) -> None:
    count_ingested(meter, org, result)
    meter.count(org, "events", "refused", len(result.refused))


def ingest_partly(
    tx: Transaction, items: list[tuple[str, Batch]], max_age_ms: int = WINDOW_MS
) -> list[PartialResult]:
    # Refusals are settled first, since a second round of writes would take locks out of order.
    refusals = [_refusals(tx, org, batch, max_age_ms) for org, batch in items]
    rests = [
        (org, batch.without(refused)) for (org, batch), refused in zip(items, refusals, strict=True)
    ]
    results = []
    for result, refused in zip(ingest(tx, rests, max_age_ms), refusals, strict=True):
        if isinstance(result, Exception):
            raise result
        results.append(PartialResult(result.accepted, result.duplicates, result.conflicts, refused))
    return results


INGEST_PARTLY = Command(ingest_partly, Mode.GROUP)


def _refusals(tx: Transaction, org: str, batch: Batch, max_age_ms: int) -> dict[int, str]:
    """The events outside the window, less those that duplicate a stored or an earlier one."""
    if not (causes := outside_window(batch, tx.now, max_age_ms)):
        return {}
    located = tx.events.locate(org, {batch.events[index].transaction_id for index in causes})
    taken = set().union(*located.values())
    refused = {}
    for index, event in enumerate(batch.events):
        if index not in causes:
            taken.add(event.transaction_id)
        elif event.transaction_id not in taken:
            refused[index] = f"{causes[index]}."
    return refused
