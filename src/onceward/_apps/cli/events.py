"""`onceward events`: totals, and the commands of the other event modules."""

from typing import Annotated, Any

import typer

from onceward._apps.cli import dead_letters, event_corrections, event_files, event_forwarding
from onceward._apps.cli.event_options import Customer, EventType, Since, Until
from onceward._apps.cli.options import (
    AsJson,
    Org,
    StoreUrl,
    open_existing_store,
    option,
)
from onceward._apps.cli.output import print_json, print_line, print_table
from onceward._core.events.totals import DIMENSIONS, with_sums_as_text
from onceward._core.instance import DEFAULT_URL
from onceward._core.mechanism import DEFAULT_ORG

app = typer.Typer(
    name="events", help="Import, export, forward and total usage events.", no_args_is_help=True
)
app.add_typer(event_files.app)
app.add_typer(event_forwarding.app)
app.add_typer(event_corrections.app)
app.add_typer(dead_letters.app)
app.command("delete-dead-letters", hidden=True)(dead_letters.dismiss)

_Total = dict[str, Any]
_HEADINGS = {
    "customer_id": "customer",
    "event_type": "event type",
    "day": "day",
    "count": "count",
    "sum": "sum",
}


@app.command()
def usage(
    sum: Annotated[str | None, option("SUM", "Add this property up.", metavar="PROPERTY")] = None,
    by: Annotated[str, option("GROUP_BY", "What to group by, with commas between.")] = ",".join(
        DIMENSIONS
    ),
    since: Since = None,
    until: Until = None,
    customer: Customer = None,
    event_type: EventType = None,
    as_of: Annotated[
        str | None, option("AS_OF", "Give the totals as they stood then.", metavar="TIME")
    ] = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Count events, and add up a property exactly."""
    with open_existing_store(store) as once:
        found = once.org(org).events.usage(
            sum=sum,
            by=by,
            since=since,
            until=until,
            customer=customer,
            event_type=event_type,
            as_of=as_of,
        )
    totals = with_sums_as_text(found)
    if as_json:
        print_json(totals)
    else:
        _print_usage(totals["matched"], totals["unmatched"], sum)


def _print_usage(matched: list[_Total], unmatched: list[_Total], property: str | None) -> None:
    _print_totals(matched, "No usage matches a customer." if unmatched else "No usage.")
    if unmatched:
        typer.echo("\nUnmatched usage, whose customer_id is no customer's id or alias:")
        _print_totals(unmatched)
    if missing := sum(total["not_summed"] or 0 for total in matched + unmatched):
        print_line(f"Events with no number in {property!r}: {missing:,}.", err=True)


def _print_totals(totals: list[_Total], empty: str = "") -> None:
    fields = [field for field in _HEADINGS if totals and totals[0][field] is not None]
    rows = ([total[field] for field in fields] for total in totals)
    print_table([_HEADINGS[field] for field in fields], rows, empty=empty)
