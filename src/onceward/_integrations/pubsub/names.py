"""What a repository's topics and subscriptions are called."""

import re

from msgspec import Struct

from onceward._base.errors import ConfigurationError

REQUESTS = "onceward.{repository}.{type}.requests"
RESPONSES = "onceward.{repository}.responses"

_RESOURCE_ID = re.compile(r"(?!goog)[A-Za-z][A-Za-z0-9._~+%-]{2,254}")


class Names(Struct, frozen=True):
    """In each pattern, `{repository}` and `{type}` stand for the repository's id and a job type."""

    project: str
    request_topic: str = REQUESTS
    request_subscription: str = REQUESTS
    response_topic: str = RESPONSES
    response_subscription: str = RESPONSES

    def requests(self, repository: str, job_type: str) -> tuple[str, str]:
        """The paths of the topic and its subscription."""
        return self._paths(self.request_topic, self.request_subscription, repository, job_type)

    def responses(self, repository: str) -> tuple[str, str]:
        """The paths of a repository's response topic and subscription."""
        return self._paths(self.response_topic, self.response_subscription, repository, "{type}")

    def _paths(
        self, topic: str, subscription: str, repository: str, job_type: str
    ) -> tuple[str, str]:
        def path(kind: str, pattern: str) -> str:
            name = pattern.replace("{repository}", repository).replace("{type}", job_type)
            if not _RESOURCE_ID.fullmatch(name):
                raise ConfigurationError(
                    f"Pub/Sub does not allow the name {name!r}. Use 3 to 255 letters, digits or "
                    "- . _ ~ + %, beginning with a letter."
                )
            return f"projects/{self.project}/{kind}/{name}"

        return path("topics", topic), path("subscriptions", subscription)
