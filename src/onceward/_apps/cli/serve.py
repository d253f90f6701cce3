"""`onceward serve`."""

import os
from typing import Annotated

import msgspec
import typer

from onceward._apps.cli import job_options
from onceward._apps.cli.options import Host, Port, StoreUrl, Workers, open_store, option
from onceward._apps.runtime.listening import address, listen
from onceward._apps.server.settings import JobSettings, Settings
from onceward._base.errors import ConfigurationError
from onceward._base.waiting import run_blocking
from onceward._core.instance import DEFAULT_URL, Onceward, internals
from onceward._core.mechanism import DEFAULT_ORG, check_org, within
from onceward._integrations.pubsub.names import REQUESTS, RESPONSES
from onceward._integrations.pubsub.push import GOOGLE_CERTS_URL
from onceward._store.contract import FullBackend, Transaction

app = typer.Typer()

_FIRST_START = """
Your first token, shown only now: {token}

Run this twice. The second reply is a replay of the first, and there is still one customer:

  curl -i {address}/v1/customers -H 'Authorization: Bearer {token}' \
-H 'Idempotency-Key: first-try' -H 'Content-Type: application/json' -d '{{"name": "Acme"}}'
"""


@app.command()
def serve(
    store: StoreUrl = DEFAULT_URL,
    host: Host = "127.0.0.1",
    port: Port = 8417,
    workers: Workers = 1,
    key_retention_hours: Annotated[
        float, option("KEY_RETENTION_HOURS", "How long keys are remembered.", min=24)
    ] = 24,
    event_retention_days: Annotated[
        float | None,
        option(
            "EVENT_RETENTION_DAYS",
            "Delete events this long after they were accepted. By default they stay.",
            min=34,
        ),
    ] = None,
    segment_customer_field: Annotated[
        str,
        option(
            "SEGMENT_CUSTOMER_FIELD",
            "The field of a Segment call that names the customer, such as userId.",
        ),
    ] = "context.groupId",
    jobs: Annotated[
        list[str] | None,
        option(
            "JOBS",
            "Run this repository's jobs inside the server. May be repeated.",
            metavar="MODULE:ATTR",
        ),
    ] = None,
    concurrency: job_options.Concurrency = 10,
    lease_seconds: job_options.LeaseSeconds = 30,
    drain_seconds: job_options.DrainSeconds = 30,
    pubsub_project: job_options.Project = None,
    request_topic: job_options.RequestTopic = REQUESTS,
    request_subscription: job_options.RequestSubscription = REQUESTS,
    response_topic: job_options.ResponseTopic = RESPONSES,
    pull_batch: job_options.PullBatch = 500,
    push_audience: job_options.PushAudience = None,
    push_service_account: job_options.PushServiceAccount = None,
    push_org: job_options.PushOrg = DEFAULT_ORG,
    push_certs_url: job_options.PushCertsUrl = GOOGLE_CERTS_URL,
) -> None:
    """Serve the HTTP API and the console."""
    from onceward._apps.server.job_runner import check_jobs
    from onceward._apps.server.worker import SETTINGS_VARIABLE

    settings = Settings(
        url=store,
        token=os.environ.get("ONCEWARD_TOKEN") or None,
        metrics_token=os.environ.get("ONCEWARD_METRICS_TOKEN") or None,
        key_retention_hours=key_retention_hours,
        event_retention_days=event_retention_days,
        segment_customer_field=segment_customer_field,
        jobs=JobSettings(
            repositories=tuple(jobs or ()),
            concurrency=concurrency,
            lease_seconds=lease_seconds,
            drain_seconds=drain_seconds,
            pubsub=job_options.names(
                pubsub_project, request_topic, request_subscription, response_topic
            ),
            pull_batch=pull_batch,
        ),
        push_sender=job_options.push_sender(push_audience, push_service_account, push_certs_url),
        push_org=check_org(push_org),
    )
    if pubsub_project and not jobs:
        raise ConfigurationError("--pubsub-project needs --jobs, to name the repository to serve.")
    with open_store(store) as once:
        if not isinstance(internals(once).store.backend, FullBackend):
            raise ConfigurationError(
                "The server needs SQLite or PostgreSQL. Redis holds only keys."
            )
        if jobs:
            check_jobs(once, settings)
        if token := _first_token(once, needed=settings.token is None):
            typer.echo(_FIRST_START.format(token=token, address=address(host, port)))
    typer.echo(f"Serving on {address(host, port)}")
    os.environ[SETTINGS_VARIABLE] = msgspec.json.encode(settings).decode()
    listen("onceward._apps.server.worker:application", host, port, workers)


def _first_token(once: Onceward, *, needed: bool) -> str | None:
    """Also proves, before any worker starts, that the store can be reached and is migrated."""

    def create(tx: Transaction) -> str | None:
        if not needed or within(tx, once.tokens.list, all_orgs=True):
            return None
        return within(tx, once.tokens.create, "first")[1]

    return run_blocking(internals(once).store.write(create))
