"""Usage events, deduplicated by `transaction_id` for 34 days."""

from onceward.events.model import Event, FeedEvent, FeedPage, IngestResult

__all__ = ["Event", "FeedEvent", "FeedPage", "IngestResult"]
