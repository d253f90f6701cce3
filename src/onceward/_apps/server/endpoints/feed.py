"""Our own endpoints for events: the feed, totals, corrections, dead letters and imports."""

from functools import partial
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from onceward._apps.server.api import Api, query_of, render
from onceward._apps.server.call import Call
from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._core.events.batch import Batch
from onceward._core.events.model import Event
from onceward._core.events.partial import INGEST_PARTLY, PartialResult, count_partial
from onceward._core.events.totals import DIMENSIONS, with_sums_as_text
from onceward._core.events.voiding import Voiding, VoidResult
from onceward._core.instance import internals
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.transactional import Work
from onceward._core.mechanism import MAX_PAGE, within
from onceward._store.contract import Transaction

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
    page = await events.poll.aio(after, query.limit, wait=wait, raw=True)
    return render({"events": page, "next": page.next})


class SaveCursor(Struct):
    consumer: str
    cursor: Annotated[str, Meta(min_length=1)]
    previous: str | None = None


@api.post("/v1/events/consumers", SaveCursor, scope="read")
def save_cursor(call: Call, tx: Transaction, body: SaveCursor) -> object:
    """Save a consumer's cursor. With `previous`, only if that is where it still is."""
    within(tx, call.once.events.save_cursor, body.consumer, body.cursor, previous=body.previous)
    return {"consumer": body.consumer, "cursor": body.cursor}


class ConsumerQuery(Struct):
    after: str | None = None
    limit: _Limit = 1000


@api.get("/v1/events/consumers", ConsumerQuery, scope="read")
def list_consumers(call: Call, tx: Transaction, query: ConsumerQuery) -> object:
    """List the consumers, and how far behind each is."""
    page = within(tx, call.once.events.consumers, after=query.after, limit=query.limit)
    return {"consumers": page, "next": page.next}


class UsageQuery(Struct, forbid_unknown_fields=True):
    sum: str | None = None
    by: str = ",".join(DIMENSIONS)
    since: str | None = None
    until: str | None = None
    customer: str | None = None
    event_type: str | None = None
    as_of: str | None = None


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
        as_of=query.as_of,
    )
    return render(with_sums_as_text(usage))


class ConflictQuery(Struct, forbid_unknown_fields=True):
    transaction_id: str | None = None
    after: str | None = None
    limit: _Limit = 100


@api.get("/v1/events/conflicts", ConflictQuery, scope="read")
def list_conflicts(call: Call, tx: Transaction, query: ConflictQuery) -> object:
    """List the duplicates that differed from their first copy, newest first."""
    id, after, limit = query.transaction_id, query.after, query.limit
    page = within(tx, call.once.events.conflicts, id, after=after, limit=limit)
    return {"conflicts": page, "next": page.next}


class VoidEvents(Struct, forbid_unknown_fields=True):
    transaction_ids: list[str]
    why: str


_void_events = jsontext.Reader(VoidEvents)


@api.route("POST", "/v1/events/void", VoidEvents, scope="admin")
async def void_events(call: Call) -> Work[VoidResult]:
    """Take events out of totals, exports and the feed. Their ids stay used."""
    body, store = await call.digest(_void_events.parse), internals(call.once).store
    voiding = Voiding(call.once.org_name, body.transaction_ids, call.actor, body.why)
    await voiding.find(store)
    return Work(store.write_command, voiding.apply, render)


class DeadLetterQuery(Struct, forbid_unknown_fields=True):
    id: str | None = None
    source: str | None = None
    after: str | None = None
    before: int | None = None
    limit: _Limit = 100


@api.get("/v1/events/dead-letters", DeadLetterQuery, scope="read")
def list_dead_letters(call: Call, tx: Transaction, query: DeadLetterQuery) -> object:
    """List what could not become an event or be forwarded, newest first."""
    letters = within(tx, call.once.events.dead_letters, **asdict(query))
    return {"dead_letters": letters, "next": letters.next}


@api.route("POST", "/v1/events/import", list[Event], scope="ingest")
async def import_events(call: Call) -> Work[PartialResult]:
    """Like /v1/ingest, but events outside the window are listed and the others are stored."""
    batch = await call.digest(Batch.from_json)
    org = call.once.org_name
    count = partial(count_partial, internals(call.once).meter, org)
    return Work(INGEST_PARTLY, (org, batch), render, len(batch.events), count)
