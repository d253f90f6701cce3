"""Options that choose events."""

from typing import Annotated

from onceward._apps.cli.options import option

Since = Annotated[
    str | None, option("SINCE", "From this UTC date or RFC 3339 time on.", metavar="TIME")
]
Until = Annotated[str | None, option("UNTIL", "Up to this, but not at it.", metavar="TIME")]
Customer = Annotated[str | None, option("CUSTOMER", "Only this customer, by its id or an alias.")]
EventType = Annotated[str | None, option("EVENT_TYPE", "Only this type of event.")]

#: The exit status of a run that came to its end, but had to leave something out.
SOME_REFUSED = 3
