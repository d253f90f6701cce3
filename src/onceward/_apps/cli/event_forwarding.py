"""`onceward events forward`, and the consumers and dead letters that it leaves."""

import signal
import sys
from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from onceward._apps.cli.event_options import SOME_REFUSED
from onceward._apps.cli.options import AsJson, Org, StoreUrl, Who, Why, open_existing_store, option
from onceward._apps.cli.output import print_json, print_line, print_table
from onceward._core.instance import DEFAULT_URL
from onceward._core.mechanism import DEFAULT_ORG

app = typer.Typer()

_tell = partial(print_line, err=True)


@app.command()
def forward(
    to: Annotated[
        str, option("FORWARD_TO", "The ingest endpoint. With no path, /v1/ingest.", metavar="URL")
    ],
    token: Annotated[str | None, option("FORWARD_TOKEN", "The receiver's bearer token.")] = None,
    consumer: Annotated[
        str | None, option("CONSUMER", "The name of its cursor. By default, forward:URL.")
    ] = None,
    follow: Annotated[
        bool,
        option("FOLLOW", "Wait for new events, or exit once all are sent.", "--follow/--no-follow"),
    ] = True,
    max_refused: Annotated[
        int, option("MAX_REFUSED", "Stop once this many events in a row are refused.", min=1)
    ] = 20,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
) -> None:
    """Send the feed on to a Metronome-style ingest endpoint, from where it last stopped."""
    from onceward._integrations.files.forwarding import Forwarder

    with open_existing_store(store) as once:
        forwarder = Forwarder(once.org(org), to, token, consumer, _tell, max_refused)
        counts = forwarder.counts
        _tell(f"Forwarding to {forwarder.remote.location} as the consumer {forwarder.consumer}")
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0 if follow else 128 + number))
        try:
            with closing(forwarder.remote):
                forwarder.run(follow=follow)
        finally:
            print_line(f"{counts.sent:,} sent, {counts.refused:,} refused.")
    raise typer.Exit(SOME_REFUSED if counts.refused else 0)


@app.command()
def consumers(
    store: StoreUrl = DEFAULT_URL, org: Org = DEFAULT_ORG, as_json: AsJson = False
) -> None:
    """List the named readers of the feed, how far behind each is, and any that is stalled."""
    with open_existing_store(store) as once:
        found = once.org(org).events.consumers()
    if as_json:
        print_json(found)
        return
    print_table(
        ["name", "cursor", "behind", "saved at"],
        ([one.name, one.cursor, one.behind, one.saved_at] for one in found),
        empty="No consumers.",
    )
    for name, stall in ((one.name, one.stall) for one in found if one.stall):
        print_line("")
        print_line(f"{name} is stalled at {stall.transaction_id}, since {stall.since:%F %T} UTC.")
        print_line(stall.reason)
        print_line("If that event is to blame: onceward events set-aside NAME --why REASON")


@app.command()
def set_aside(
    name: str, why: Why, who: Who = None, store: StoreUrl = DEFAULT_URL, org: Org = DEFAULT_ORG
) -> None:
    """Make a dead letter of the event at which a consumer is stalled, so that it goes on."""
    with open_existing_store(store) as once:
        letter = once.org(org).events.set_aside(name, why=why, who=who)
    print_line(f"{letter.id} is now the dead letter {letter.number}.")


@app.command()
def delete_consumer(
    name: str, why: Why, who: Who = None, store: StoreUrl = DEFAULT_URL, org: Org = DEFAULT_ORG
) -> None:
    """Forget a consumer's cursor. A reader with its name will start from the first event."""
    with open_existing_store(store) as once:
        once.org(org).events.delete_consumer(name, why=why, who=who)
    print_line(f"Deleted {name}.")
