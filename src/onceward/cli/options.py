"""Options that several commands share."""

from typing import Annotated, Any

import typer

from onceward.errors import ConfigurationError
from onceward.instance import Onceward
from onceward.mechanism import MAX_PAGE
from onceward.operations.backup import store_file

StoreUrl = Annotated[
    str,
    typer.Option("--store", envvar="ONCEWARD_URL", metavar="URL", help="Where records are kept."),
]
Org = Annotated[str, typer.Option(envvar="ONCEWARD_ORG", help="The org to act for.")]
Host = Annotated[str, typer.Option(envvar="ONCEWARD_HOST", help="The address to listen on.")]
Port = Annotated[
    int, typer.Option(envvar="ONCEWARD_PORT", min=1, max=65535, help="The port to listen on.")
]
Workers = Annotated[
    int, typer.Option(envvar="ONCEWARD_WORKERS", min=1, help="How many processes serve.")
]
AsJson = Annotated[
    bool, typer.Option("--json", envvar="ONCEWARD_JSON", help="Print JSON, for scripts.")
]
Who = Annotated[
    str | None,
    typer.Option(envvar="ONCEWARD_WHO", help="Who makes the change. By default, your user name."),
]
Why = Annotated[
    str,
    typer.Option("--why", envvar="ONCEWARD_WHY", help="The reason, kept on record."),
]
Limit = Annotated[
    int, typer.Option(envvar="ONCEWARD_LIMIT", min=1, max=MAX_PAGE, help="How many to show.")
]


def option(variable: str, help: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, envvar=f"ONCEWARD_{variable}", help=help, **settings)


def open_store(url: str) -> Onceward:
    """Open a store and say where it is, on standard error so that output stays clean."""
    once = Onceward(url)
    typer.echo(f"Store: {once.location}", err=True)
    return once


def open_existing_store(url: str) -> Onceward:
    """For commands that look: a new, empty file would tell them that all is well."""
    once = open_store(url)
    if (file := store_file(once.store)) and not file.exists():
        raise ConfigurationError(
            f"There is no store at {file}. Name yours with --store or ONCEWARD_URL."
        )
    return once
