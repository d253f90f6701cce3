"""Jobs over Google Cloud Pub/Sub. Google's packages load when a connection is first made."""

from onceward.pubsub.bridge import Bridge
from onceward.pubsub.broker import PubSubError
from onceward.pubsub.client import JobClient
from onceward.pubsub.names import Names

__all__ = ["Bridge", "JobClient", "Names", "PubSubError"]
