"""Usage events, deduplicated by `transaction_id` for 34 days."""

from onceward._base.errors import EventsGone
from onceward._core.events.conflicts import EventConflict
from onceward._core.events.dead_letters import DeadLetter
from onceward._core.events.erasure import EventErasure
from onceward._core.events.feed import Feed
from onceward._core.events.log import EventLog
from onceward._core.events.model import Consumer, Event, FeedEvent, IngestResult, Stall
from onceward._core.events.totals import Period, Total, Unmatched, UnmatchedName, Usage
from onceward._core.events.voiding import VoidResult
from onceward._integrations.replaying import LetterReplay, Replayed

__all__ = [
    "Consumer",
    "DeadLetter",
    "Event",
    "EventConflict",
    "EventErasure",
    "EventLog",
    "EventsGone",
    "Feed",
    "FeedEvent",
    "IngestResult",
    "LetterReplay",
    "Period",
    "Replayed",
    "Stall",
    "Total",
    "Unmatched",
    "UnmatchedName",
    "Usage",
    "VoidResult",
]
