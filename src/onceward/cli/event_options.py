"""Options that choose events."""

from typing import Annotated

import typer

Since = Annotated[
    str | None,
    typer.Option(
        envvar="ONCEWARD_SINCE", metavar="TIME", help="From this UTC date or RFC 3339 time on."
    ),
]
Until = Annotated[
    str | None,
    typer.Option(envvar="ONCEWARD_UNTIL", metavar="TIME", help="Up to this, but not at it."),
]
Customer = Annotated[
    str | None,
    typer.Option(envvar="ONCEWARD_CUSTOMER", help="Only this customer, by its id or an alias."),
]
EventType = Annotated[
    str | None, typer.Option(envvar="ONCEWARD_EVENT_TYPE", help="Only this type of event.")
]
