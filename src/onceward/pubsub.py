"""Jobs over Google Cloud Pub/Sub. Google's packages load when a connection is first made."""

from onceward._integrations.pubsub.bridge import Bridge
from onceward._integrations.pubsub.broker import PubSubError
from onceward._integrations.pubsub.client import JobClient
from onceward._integrations.pubsub.names import Names

__all__ = ["Bridge", "JobClient", "Names", "PubSubError"]
