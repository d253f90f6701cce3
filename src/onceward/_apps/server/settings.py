"""What `onceward serve` hands to each of its workers."""

from msgspec import Struct

from onceward._integrations.pubsub.names import Names
from onceward._integrations.pubsub.push import PushSender


class JobSettings(Struct, frozen=True, kw_only=True):
    #: The MODULE:ATTR of each repository to run.
    repositories: tuple[str, ...] = ()
    concurrency: int = 10
    lease_seconds: float = 30
    drain_seconds: float = 30
    #: None leaves Pub/Sub out.
    pubsub: Names | None = None
    pull_batch: int = 500


class Settings(Struct, frozen=True, kw_only=True):
    url: str
    #: A bearer token of the default org that is not in the store.
    token: str | None = None
    #: The same, with only the scope `metrics`, for a store that holds no tokens.
    metrics_token: str | None = None
    key_retention_hours: float = 24
    event_retention_days: float | None = None
    #: The dotted path, in a Segment call, of the customer's id or alias.
    segment_customer_field: str = "context.groupId"
    jobs: JobSettings = JobSettings()
    #: Whose signed tokens the push endpoint accepts, and the org that they act for.
    push_sender: PushSender | None = None
    push_org: str = "default"
