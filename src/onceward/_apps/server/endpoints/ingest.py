"""Metronome's endpoints for usage events."""

from functools import partial
from uuid import UUID

from msgspec import Struct, field

from onceward._apps.server.api import Api, render
from onceward._apps.server.call import Call
from onceward._base.errors import InvalidInput
from onceward._base.fingerprint import digest
from onceward._core.events.batch import Batch
from onceward._core.events.erasure import SEARCH_PATH
from onceward._core.events.model import Event, IngestResult, TransactionId
from onceward._core.events.window import INGEST, count_ingested
from onceward._core.instance import internals
from onceward._core.keys.transactional import Work
from onceward._core.mechanism import within
from onceward._store.contract import Transaction

api = Api()


@api.route("POST", "/v1/ingest", list[Event], scope="ingest")
async def ingest(call: Call) -> Work[IngestResult]:
    """Store a batch of events, less those whose transaction_id is known."""
    batch = await call.digest(Batch.from_json)
    if not batch.events:
        raise InvalidInput("The array of events is empty. Send at least one.")
    org = call.once.org_name
    count = partial(count_ingested, internals(call.once).meter, org)
    return Work(INGEST, (org, batch), render, len(batch.events), count)


class SearchEvents(Struct):
    transaction_ids: list[TransactionId] = field(name="transactionIds")


@api.post(SEARCH_PATH, SearchEvents, writes=False, scope="read")
def search_events(call: Call, tx: Transaction, body: SearchEvents) -> object:
    """Find the events of the last 34 days that have these ids."""
    once = call.once
    events = within(tx, once.events.search, body.transaction_ids, raw=True)
    customers = {
        id: {"id": id, "name": within(tx, once.customers.get, id).name}
        for id in {event.matched_customer_id for event in events}
        if id
    }
    return [
        {
            "id": UUID(bytes=digest(once.org_name, event.cursor), version=4),
            "transaction_id": event.transaction_id,
            "customer_id": event.customer_id,
            "event_type": event.event_type,
            "timestamp": event.timestamp,
            "properties": event.properties or {},
            "processed_at": event.accepted_at,
            "is_duplicate": False,
            "matched_customer": customers.get(event.matched_customer_id or ""),
        }
        | ({"voided_at": event.voided_at} if event.voided_at else {})
        for event in events
    ]
