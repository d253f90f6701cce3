"""Options that `serve`, `worker` and `pubsub setup` share."""

from typing import Annotated

import typer

from onceward._apps.cli.options import option
from onceward._base.errors import ConfigurationError
from onceward._integrations.pubsub.names import Names
from onceward._integrations.pubsub.push import PushSender, PushVerifier

Target = Annotated[
    str,
    typer.Argument(envvar="ONCEWARD_JOBS", metavar="MODULE:ATTR", help="Where the repository is."),
]
ModuleStore = Annotated[
    str | None, option("URL", "The store that Onceward() opens.", "--store", metavar="URL")
]
Concurrency = Annotated[
    int, option("CONCURRENCY", "How many jobs of each type a process runs at once.", min=1)
]
LeaseSeconds = Annotated[
    float, option("LEASE_SECONDS", "How long a silent worker keeps its jobs.", min=0.1)
]
DrainSeconds = Annotated[
    float, option("DRAIN_SECONDS", "How long a stop waits for running jobs.", min=0)
]
Project = Annotated[
    str | None,
    option(
        "PUBSUB_PROJECT",
        "The Google Cloud project. Without it, Pub/Sub is not used.",
        "--pubsub-project",
    ),
]
RequestTopic = Annotated[str, option("REQUEST_TOPIC", "Each job type's topic.")]
RequestSubscription = Annotated[
    str, option("REQUEST_SUBSCRIPTION", "Each job type's subscription.")
]
ResponseTopic = Annotated[str, option("RESPONSE_TOPIC", "Where responses go.")]
ResponseSubscription = Annotated[
    str, option("RESPONSE_SUBSCRIPTION", "Where the application reads responses.")
]
PullBatch = Annotated[
    int,
    option("PULL_BATCH", "The most messages in one pull. 0 if they are pushed.", min=0, max=1000),
]
PushAudience = Annotated[
    str | None, option("PUSH_AUDIENCE", "The audience of the push subscription's tokens.")
]
PushServiceAccount = Annotated[
    str | None, option("PUSH_SERVICE_ACCOUNT", "The email of the account that pushes.")
]
PushOrg = Annotated[str, option("PUSH_ORG", "The org that this account acts for.")]
PushCertsUrl = Annotated[
    str, option("PUSH_CERTS_URL", "Where the certificates for push tokens are.")
]


def names(project: str | None, *patterns: str) -> Names | None:
    return Names(project, *patterns) if project else None


def push_sender(audience: str | None, account: str | None, certs_url: str) -> PushSender | None:
    if not (audience or account):
        return None
    if not (audience and account):
        raise ConfigurationError(
            "Give both --push-audience and --push-service-account. One alone lets others in."
        )
    sender = PushSender(audience, account, certs_url)
    PushVerifier(sender)  # Raises now if Google's package is missing.
    return sender
