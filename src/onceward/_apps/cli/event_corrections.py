"""`onceward events conflicts`, `void` and `erase`."""

import sys
from typing import Annotated

import typer

from onceward._apps.cli.options import (
    AsJson,
    Limit,
    Org,
    StoreUrl,
    Who,
    Why,
    open_existing_store,
    option,
)
from onceward._apps.cli.output import print_json, print_line, print_table
from onceward._core.events.conflicts import EventConflict
from onceward._core.events.model import Event
from onceward._core.instance import DEFAULT_URL
from onceward._core.mechanism import DEFAULT_ORG

app = typer.Typer()

_IDS_SHOWN = 5


@app.command()
def conflicts(
    id: Annotated[str | None, typer.Argument(help="Only those with this transaction id.")] = None,
    after: Annotated[
        str | None, option("AFTER", "Go on from a page that ended here.", metavar="CURSOR")
    ] = None,
    limit: Limit = 100,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """List the duplicates that were ignored though they differed from their first copy."""
    with open_existing_store(store) as once:
        page = once.org(org).events.conflicts(id, after=after, limit=limit)
    if as_json:
        print_json(page)
    else:
        rows = (
            [one.seen_at, one.transaction_id, _part(one, one.first), _part(one, one.ignored)]
            for one in page
        )
        print_table(["seen at", "id", "counted", "ignored"], rows, empty="No conflicts.")
    if page.next:
        print_line(f"There are more. Add --after {page.next}", err=True)


def _part(conflict: EventConflict, copy: Event) -> dict[str, object]:
    """What differs."""
    part = {field: getattr(copy, field) for field in conflict.differs}
    return part | {"properties": "too large"} if None in part.values() else part


@app.command()
def void(
    ids: Annotated[
        list[str], typer.Argument(help="Transaction ids, or - to read one from each line of input.")
    ],
    why: Why,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Take events out of totals, exports and the feed. Their ids stay used."""
    if ids == ["-"]:
        ids = [id for line in sys.stdin if (id := line.removeprefix("\ufeff").rstrip("\r\n"))]
    with open_existing_store(store) as once:
        result = once.org(org).events.void(ids, why=why, who=who)
    if as_json:
        print_json(result)
        return
    print_line(f"{result.voided:,} voided, {result.already_voided:,} voided before.")
    for consumer, read in result.already_read.items():
        shown = ", ".join(read[:_IDS_SHOWN]) + (", ..." if len(read) > _IDS_SHOWN else "")
        print_line(
            f"{consumer} has already passed on {len(read):,} of them ({shown}). "
            "Correct those at its destination too."
        )


@app.command()
def erase(
    customer: Annotated[str, typer.Argument(help="The customer's id, or a customer_id as sent.")],
    why: Why,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Remove a customer's events, totals, conflicts and dead letters for good."""
    with open_existing_store(store) as once:
        erased = once.org(org).events.erase(customer=customer, why=why, who=who)
    if as_json:
        print_json(erased)
        return
    print_line(
        f"Erased: events {erased.events:,}, conflicts {erased.conflicts:,}, "
        f"dead letters {erased.dead_letters:,}."
    )
