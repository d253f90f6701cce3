"""`onceward serve`."""

import os
from typing import Annotated

import msgspec
import typer

from onceward.cli.listening import address, listen
from onceward.cli.options import Host, Port, StoreUrl, Workers, open_store
from onceward.errors import ConfigurationError
from onceward.instance import DEFAULT_URL, Onceward
from onceward.server.settings import Settings
from onceward.store.contract import Transaction
from onceward.waiting import run_blocking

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
        float,
        typer.Option(
            envvar="ONCEWARD_KEY_RETENTION_HOURS", min=24, help="How long keys are remembered."
        ),
    ] = 24,
    event_retention_days: Annotated[
        float | None,
        typer.Option(
            envvar="ONCEWARD_EVENT_RETENTION_DAYS",
            min=34,
            help="Delete events this long after they were accepted. By default they stay.",
        ),
    ] = None,
    segment_customer_field: Annotated[
        str,
        typer.Option(
            envvar="ONCEWARD_SEGMENT_CUSTOMER_FIELD",
            help="The field of a Segment call that names the customer, such as userId.",
        ),
    ] = "context.groupId",
) -> None:
    """Serve the HTTP API and the console."""
    from onceward.server.worker import SETTINGS_VARIABLE

    settings = Settings(
        url=store,
        token=os.environ.get("ONCEWARD_TOKEN") or None,
        key_retention_hours=key_retention_hours,
        event_retention_days=event_retention_days,
        segment_customer_field=segment_customer_field,
    )
    with open_store(store) as once:
        if once.store.backend.keys_only:
            raise ConfigurationError(
                "The server needs SQLite or PostgreSQL. Redis holds only keys."
            )
        if token := _first_token(once, needed=settings.token is None):
            typer.echo(_FIRST_START.format(token=token, address=address(host, port)))
    typer.echo(f"Serving on {address(host, port)}")
    os.environ[SETTINGS_VARIABLE] = msgspec.json.encode(settings).decode()
    listen("onceward.server.worker:application", host, port, workers)


def _first_token(once: Onceward, *, needed: bool) -> str | None:
    """Also proves, before any worker starts, that the store can be reached and is migrated."""

    def create(tx: Transaction) -> str | None:
        if not needed or once.tokens.list.within(tx, all_orgs=True):
            return None
        return once.tokens.create.within(tx, "first")[1]

    return run_blocking(once.store.write(create))
