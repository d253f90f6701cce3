"""Usage events, deduplicated by `transaction_id` for 34 days."""

from onceward.errors import EventsGone
from onceward.events.dead_letters import DeadLetter
from onceward.events.feed import Feed
from onceward.events.model import Consumer, Event, FeedEvent, FeedPage, IngestResult
from onceward.events.totals import Total, Unmatched, Usage

__all__ = [
    "Consumer",
    "DeadLetter",
    "Event",
    "EventsGone",
    "Feed",
    "FeedEvent",
    "FeedPage",
    "IngestResult",
    "Total",
    "Unmatched",
    "Usage",
]
