"""Usage events, deduplicated by `transaction_id` for 34 days."""

from onceward.errors import EventsGone
from onceward.events.conflicts import EventConflict
from onceward.events.dead_letters import DeadLetter
from onceward.events.erasure import EventErasure
from onceward.events.feed import Feed
from onceward.events.model import Consumer, Event, FeedEvent, FeedPage, IngestResult
from onceward.events.totals import Period, Total, Unmatched, UnmatchedName, Usage
from onceward.events.voiding import VoidResult

__all__ = [
    "Consumer",
    "DeadLetter",
    "Event",
    "EventConflict",
    "EventErasure",
    "EventsGone",
    "Feed",
    "FeedEvent",
    "FeedPage",
    "IngestResult",
    "Period",
    "Total",
    "Unmatched",
    "UnmatchedName",
    "Usage",
    "VoidResult",
]
