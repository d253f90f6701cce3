"""Options that several commands share."""

from typing import Annotated, Any

import typer

from onceward._base.errors import ConfigurationError
from onceward._core.admin.backup import store_file
from onceward._core.instance import Onceward, internals
from onceward._core.mechanism import MAX_PAGE


def option(variable: str, help: str, *flags: str, **settings: Any) -> Any:
    """An option that can also be set by `ONCEWARD_` and this variable's name."""
    return typer.Option(*flags, envvar=f"ONCEWARD_{variable}", help=help, **settings)


StoreUrl = Annotated[str, option("URL", "Where records are kept.", "--store", metavar="URL")]
Org = Annotated[str, option("ORG", "The org to act for.")]
Host = Annotated[str, option("HOST", "The address to listen on.")]
Port = Annotated[int, option("PORT", "The port to listen on.", min=1, max=65535)]
Workers = Annotated[int, option("WORKERS", "How many processes serve.", min=1)]
AsJson = Annotated[bool, option("JSON", "Print JSON, for scripts.", "--json")]
Who = Annotated[str | None, option("WHO", "Who makes the change. By default, your user name.")]
Why = Annotated[str, option("WHY", "The reason, kept on record.", "--why")]
Limit = Annotated[int, option("LIMIT", "How many to show.", min=1, max=MAX_PAGE)]


def open_store(url: str) -> Onceward:
    """Open a store and say where it is, on standard error so that output stays clean."""
    once = Onceward(url)
    typer.echo(f"Store: {once.location}", err=True)
    return once


def open_existing_store(url: str) -> Onceward:
    """For commands that look: a new, empty file would tell them that all is well."""
    once = open_store(url)
    if (file := store_file(internals(once).store)) and not file.exists():
        raise ConfigurationError(
            f"There is no store at {file}. Name yours with --store or ONCEWARD_URL."
        )
    return once
