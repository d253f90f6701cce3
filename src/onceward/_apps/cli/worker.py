"""`onceward worker` and `onceward pubsub setup`."""

import logging
import signal
import time

import typer

from onceward._apps.cli import job_options as options
from onceward._apps.cli.output import print_line, print_table
from onceward._apps.server.settings import JobSettings
from onceward._base.errors import ConfigurationError
from onceward._core.instance import DEFAULT_URL, Onceward
from onceward._core.jobs.loading import check_same_store, load_repository
from onceward._core.jobs.repository import stored_of
from onceward._core.jobs.worker import begin_to_stop
from onceward._integrations.pubsub.bridge import Bridge
from onceward._integrations.pubsub.names import REQUESTS, RESPONSES

app = typer.Typer()
pubsub = typer.Typer(help="Prepare Google Cloud Pub/Sub for jobs.", no_args_is_help=True)
app.add_typer(pubsub, name="pubsub")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@app.command()
def worker(
    target: options.Target,
    store: options.ModuleStore = None,
    concurrency: options.Concurrency = 10,
    lease_seconds: options.LeaseSeconds = 30,
    drain_seconds: options.DrainSeconds = 30,
    pubsub_project: options.Project = None,
    request_topic: options.RequestTopic = REQUESTS,
    request_subscription: options.RequestSubscription = REQUESTS,
    response_topic: options.ResponseTopic = RESPONSES,
    pull_batch: options.PullBatch = 500,
) -> None:
    """Run a repository's jobs until stopped."""
    from onceward._apps.server.job_runner import running

    repository = load_repository(target, store or DEFAULT_URL)
    if store:
        check_same_store(repository, Onceward(store).location)
    # After the import, so that the module's own set-up of logging wins.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    print_line(f"Store: {stored_of(repository).location}", err=True)
    settings = JobSettings(
        concurrency=concurrency,
        lease_seconds=lease_seconds,
        drain_seconds=drain_seconds,
        pubsub=options.names(pubsub_project, request_topic, request_subscription, response_topic),
        pull_batch=pull_batch,
    )
    signals = _catch_stop_signals()
    with running([repository], settings) as workers:
        job_types = ", ".join(stored_of(repository).handlers)
        print_line(f"Running {job_types} of {repository.id}", err=True)
        while not signals:
            time.sleep(0.1)
        begin_to_stop(workers, drain_seconds)
        print_line("Stopping once the running jobs end. A second signal stops at once.", err=True)


@pubsub.command()
def setup(
    target: options.Target,
    pubsub_project: options.Project = None,
    request_topic: options.RequestTopic = REQUESTS,
    request_subscription: options.RequestSubscription = REQUESTS,
    response_topic: options.ResponseTopic = RESPONSES,
    response_subscription: options.ResponseSubscription = RESPONSES,
) -> None:
    """Create a repository's topics and subscriptions. Those that exist are left as they are."""
    names = options.names(
        pubsub_project, request_topic, request_subscription, response_topic, response_subscription
    )
    if names is None:
        raise ConfigurationError("Name the Google Cloud project with --pubsub-project.")
    repository = load_repository(target, DEFAULT_URL)
    print_table(["topic", "subscription"], Bridge(repository, names).setup())


def _catch_stop_signals() -> list[int]:
    """The list fills when one arrives. A handler that took a lock could deadlock."""
    caught: list[int] = []

    def catch(number: int, frame: object) -> None:
        caught.append(number)
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)

    for each in _STOP_SIGNALS:
        signal.signal(each, catch)
    return caught
