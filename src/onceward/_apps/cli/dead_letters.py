"""`onceward events dead-letters`."""

from collections import Counter
from contextlib import closing
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from onceward._apps.cli.event_options import SOME_REFUSED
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
from onceward._base.errors import InvalidInput
from onceward._core.instance import DEFAULT_URL, Onceward
from onceward._core.mechanism import DEFAULT_ORG


class _ListingByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = args and args[0] in (*self.commands, "--help")
        return super().parse_args(ctx, args if named else ["list", *args])


app = typer.Typer(
    name="dead-letters",
    help="List, replay or dismiss refused Segment calls, and events that a vendor refused.",
    cls=_ListingByDefault,
)

Numbers = Annotated[list[int] | None, typer.Argument(help="As `dead-letters` lists them.")]
Source = Annotated[
    str | None, option("LETTER_SOURCE", "Every letter from segment, or from this consumer.")
]
Every = Annotated[bool, option("ALL_LETTERS", "Every letter.", "--all")]

_tell = partial(print_line, err=True)


@app.command("list")
def list_letters(
    id: Annotated[str | None, typer.Argument(help="Only those with this transaction id.")] = None,
    source: Source = None,
    before: Annotated[
        int | None, option("BEFORE", "Only those below this number, to page.")
    ] = None,
    limit: Limit = 100,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """List dead letters, newest first. This is the default."""
    with open_existing_store(store) as once:
        letters = once.org(org).events.dead_letters(id, limit, source=source, before=before)
    if as_json:
        print_json(letters)
        return
    print_table(
        ["number", "kept at", "id", "source", "reason"],
        ([one.number, one.kept_at, one.id or None, one.source, one.reason] for one in letters),
        empty="No dead letters.",
    )


@app.command()
def replay(
    why: Why,
    numbers: Numbers = None,
    source: Source = None,
    every: Every = False,
    customer: Annotated[
        str | None, option("REPLAY_CUSTOMER", "The customer that these Segment calls are for.")
    ] = None,
    segment_customer_field: Annotated[
        str | None, option("SEGMENT_CUSTOMER_FIELD", "The field of a call that names its customer.")
    ] = None,
    backfill: Annotated[
        bool, option("BACKFILL", "Take calls that are over 34 days old.", "--backfill")
    ] = False,
    to: Annotated[
        str | None,
        option("FORWARD_TO", "Send a forwarder's letters there now, in its place.", metavar="URL"),
    ] = None,
    token: Annotated[str | None, option("FORWARD_TOKEN", "The receiver's bearer token.")] = None,
    consumer: Annotated[
        str | None, option("CONSUMER", "That forwarder's name, if it is not forward:URL.")
    ] = None,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
) -> None:
    """Offer dead letters again, once their cause is mended. Exits 3 if any is refused anew."""
    from onceward._integrations.files.forwarding import Forwarder
    from onceward._integrations.replaying import LetterReplay

    with open_existing_store(store) as root:
        once = root.org(org)
        results = LetterReplay(
            once, customer=customer, customer_field=segment_customer_field, backfill=backfill
        ).replay(_chosen(once, numbers, source, every), why=why, who=who)
        counts: Counter[str] = Counter(result.outcome for result in results)
        for result in results:
            if result.outcome in ("refused", "not_found"):
                _tell(f"letter {result.number}: {result.reason or 'There is no such letter.'}")
        if to and counts["resending"]:
            forwarder = Forwarder(once, to, token, consumer, _tell)
            with closing(forwarder.remote):
                forwarder.resend()
            sent, refused = forwarder.counts.sent, forwarder.counts.refused
            counts.update(sent=sent, refused=refused, resending=-sent - refused)
    words = {"resending": "left for their forwarder to send", "not_found": "not found"}
    parts = [f"{count:,} {words.get(name, name)}" for name, count in (+counts).items()]
    print_line(f"{', '.join(parts) or 'No dead letters'}.")
    raise typer.Exit(SOME_REFUSED if counts["refused"] or counts["not_found"] else 0)


@app.command()
def dismiss(
    why: Why,
    numbers: Numbers = None,
    source: Source = None,
    every: Every = False,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
) -> None:
    """Delete dead letters that have been dealt with."""
    with open_existing_store(store) as root:
        once = root.org(org)
        chosen = _chosen(once, numbers, source, every)
        deleted = once.events.delete_dead_letters(chosen, why=why, who=who)
    print_line(f"{deleted:,} deleted.")


def _chosen(
    once: Onceward, numbers: list[int] | None, source: str | None, every: bool
) -> list[int]:
    if bool(numbers) == bool(source or every):
        raise InvalidInput("Name the letters by their numbers, or else by --source or --all.")
    if numbers:
        return numbers
    chosen: list[int] = []
    after: str | None = ""
    while after is not None:
        page = once.events.dead_letters(source=source, after=after, limit=1000)
        chosen += [letter.number for letter in page]
        after = page.next
    return chosen
