"""What `onceward serve` hands to each of its workers."""

from msgspec import Struct


class Settings(Struct, frozen=True, kw_only=True):
    url: str
    #: A bearer token of the default org that is not in the store.
    token: str | None = None
    key_retention_hours: float = 24
    event_retention_days: float | None = None
    #: The dotted path, in a Segment call, of the customer's id or alias.
    segment_customer_field: str = "context.groupId"
