"""Our own endpoints for events: the feed, totals, dead letters and backfills."""

from typing import Annotated

from msgspec import Meta, Struct

from onceward.errors import InvalidInput
from onceward.events import Event
from onceward.events.batch import Batch
from onceward.events.sifting import SIFT, Sifted
from onceward.events.totals import DIMENSIONS
from onceward.keys.outcome import Outcome
from onceward.keys.transactional import Work
from onceward.mechanism import MAX_PAGE
from onceward.server.api import Api, NoQuery, query_of, render
from onceward.server.call import Call
from onceward.store.contract import Transaction

api = Api()

#: Shorter than a stopping server waits for its requests, and than proxies let one sit idle.
MAX_WAIT_SECONDS = 25

_Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE)]


# A misspelt name in a query is refused, since it would silently widen the answer.
class FeedQuery(Struct, forbid_unknown_fields=True):
    after: str | None = None
    consumer: str | None = None
    limit: _Limit = 1000
    wait: Annotated[float, Meta(ge=0)] = 0


@api.route("GET", "/v1/events", FeedQuery, scope="read")
async def read_feed(call: Call) -> Outcome:
    """Read the events past a cursor, or a consumer's. With none yet, wait up to `wait` seconds."""
    query, events = query_of(call, FeedQuery), call.once.events
    after = query.after
    if query.consumer is not None:
        if after is not None:
            raise InvalidInput("Send after or consumer, not both: a consumer has its own cursor.")
        after = await events.cursor_of.aio(query.consumer)
    wait = min(query.wait, MAX_WAIT_SECONDS)
    return render(await events.poll.aio(after, query.limit, wait=wait, raw=True))


class SaveCursor(Struct):
    consumer: str
    cursor: Annotated[str, Meta(min_length=1)]
    previous: str | None = None


@api.post("/v1/events/consumers", SaveCursor, scope="read")
def save_cursor(call: Call, tx: Transaction, body: SaveCursor) -> object:
    """Save a consumer's cursor. With `previous`, only if that is where it still is."""
    call.once.events.save_cursor.within(tx, body.consumer, body.cursor, previous=body.previous)
    return {"consumer": body.consumer, "cursor": body.cursor}


@api.get("/v1/events/consumers", NoQuery, scope="read")
def list_consumers(call: Call, tx: Transaction, query: NoQuery) -> object:
    """List the consumers, and how far behind each is."""
    return {"consumers": call.once.events.consumers.within(tx)}


class UsageQuery(Struct, forbid_unknown_fields=True):
    sum: str | None = None
    by: str = ",".join(DIMENSIONS)
    since: str | None = None
    until: str | None = None
    customer: str | None = None
    event_type: str | None = None


@api.route("GET", "/v1/events/usage", UsageQuery, scope="read")
async def total_usage(call: Call) -> Outcome:
    """Count events and add up a property, by customer, event type and day."""
    query = query_of(call, UsageQuery)
    usage = await call.once.events.usage.aio(
        sum=query.sum,
        by=query.by,
        since=query.since,
        until=query.until,
        customer=query.customer,
        event_type=query.event_type,
    )
    return render(usage.with_sums_as_text())


class DeadLetterQuery(Struct, forbid_unknown_fields=True):
    id: str | None = None
    before: int | None = None
    limit: _Limit = 100


@api.get("/v1/events/dead-letters", DeadLetterQuery, scope="read")
def list_dead_letters(call: Call, tx: Transaction, query: DeadLetterQuery) -> object:
    """List what could not become an event or be forwarded, newest first."""
    letters = call.once.events.dead_letters.within(tx, query.id, query.limit, before=query.before)
    return {"dead_letters": letters}


@api.route("POST", "/v1/events/import", list[Event], scope="ingest")
async def import_events(call: Call) -> Work[Sifted]:
    """Like /v1/ingest, but events outside the window are listed and the others are stored."""
    batch = await call.digest(Batch.from_json)
    events = call.once.events
    return Work(SIFT, (events.org, batch), render, len(batch.events), events.note)
