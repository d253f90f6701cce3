"""The shapes of events, going in and coming out."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

MAX_ID_LENGTH = 128
MAX_NAME_LENGTH = 1024

TransactionId = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]


class Event(Struct, omit_defaults=True, gc=False):
    """Something that a customer has used. A dictionary with these fields will do as well."""

    #: The same for every retry of one event.
    transaction_id: TransactionId
    #: A customer's id or one of its ingest aliases.
    customer_id: Name
    event_type: Name
    #: RFC 3339, kept as it was written.
    timestamp: Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
    properties: dict[str, Any] | None = None


class FeedEvent(Event, gc=False):
    """An accepted event, with what is known about it now."""

    # Declared again without their limits, since an erased event has neither.
    customer_id: str
    event_type: str
    #: The id of the customer that `customer_id` stands for at the time of reading.
    matched_customer_id: str | None = None
    accepted_at: datetime | None = None
    #: Reading after this cursor gives the next event.
    cursor: str = ""
    #: Only a search gives events that have been voided.
    voided_at: datetime | None = None


class IngestResult(Struct, frozen=True):
    """What became of a batch of events."""

    accepted: int
    duplicates: int
    #: How many of the duplicates differed from their first copy.
    conflicts: int = 0


class Stall(Struct, frozen=True):
    """Why a forwarder cannot go on."""

    #: When it was first noticed.
    since: datetime
    #: The next event that it owes. That may be to blame, or the receiver may be.
    transaction_id: str
    #: The receiver's last answer.
    reason: str
    #: How many events in a row became dead letters just before it.
    refused_before: int = 0


class Consumer(Struct, frozen=True):
    """A named reader of the feed."""

    name: str
    cursor: str
    #: How many events were accepted after its cursor.
    behind: int
    saved_at: datetime
    #: Set while `forward` keeps failing to send its next event.
    stall: Stall | None = None
