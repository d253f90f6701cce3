"""`onceward keys release-many`, `resolve-many` and `erase`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from onceward._apps.cli.key_options import (
    Force,
    Operation,
    ReplyStatus,
    Result,
    RetentionDays,
    Search,
    Since,
    State,
    Until,
    moment_of,
    print_keys,
    result_of,
)
from onceward._apps.cli.options import AsJson, Org, StoreUrl, Who, Why, open_existing_store, option
from onceward._apps.cli.output import print_json, print_line
from onceward._core.admin.keys import RESOLVED_RETENTION_SECONDS, Key, Keys, Settled
from onceward._core.instance import DEFAULT_URL
from onceward._core.mechanism import DEFAULT_ORG, MAX_PAGE

app = typer.Typer()

InState = Annotated[State, option("STATE", "The state of the keys to change.")]
# It has no variable, so that nothing in the environment can skip the preview.
Yes = Annotated[
    bool, typer.Option("--yes", help="Make the changes. Otherwise they are only shown.")
]


@app.command()
def release_many(
    why: Why,
    state: InState = State.unknown,
    operation: Operation = None,
    search: Search = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    force: Force = False,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Show the keys that match, and then release them all with one reason."""
    with open_existing_store(store) as once:
        keys = once.org(org).keys
        chosen = _matching(keys, state, operation, search, since, until)
        release = partial(keys.release_many, chosen, why=why, who=who, force=force)
        _preview_and_settle(chosen, "release", release, yes, as_json)


@app.command()
def resolve_many(
    result: Result,
    why: Why,
    state: InState = State.unknown,
    operation: Operation = None,
    search: Search = None,
    since: Since = None,
    until: Until = None,
    status: ReplyStatus = 200,
    retention_days: RetentionDays = RESOLVED_RETENTION_SECONDS // 86_400,
    yes: Yes = False,
    force: Force = False,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Show the keys that match, and then give them all one result with one reason."""
    value, retention = result_of(result), retention_days * 86_400
    with open_existing_store(store) as once:
        keys = once.org(org).keys
        chosen = _matching(keys, state, operation, search, since, until)
        resolve = partial(keys.resolve_many, chosen, value, status=status, retention=retention)
        _preview_and_settle(
            chosen, "resolve", partial(resolve, why=why, who=who, force=force), yes, as_json
        )


@app.command()
def erase(
    why: Why,
    caller: Annotated[str | None, option("CALLER", "The name that caller= gave them.")] = None,
    key: Annotated[str | None, option("KEY", "One key's text, in place of a caller.")] = None,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Remove a caller's replies, results and notes. Their keys stay used."""
    with open_existing_store(store) as once:
        done = once.org(org).keys.erase(caller=caller, key=key, why=why, who=who)
    if as_json:
        return print_json(done)
    print_line(f"Erased {_counted(done.erased)}.")
    if done.running:
        print_line(f"Still running: {_counted(done.running)}. Erase again once they have ended.")
    return None


def _matching(
    keys: Keys,
    state: State,
    operation: str | None,
    search: str | None,
    since: str | None,
    until: str | None,
) -> list[Key]:
    times: dict[str, Any] = {
        "since": moment_of("--since", since),
        "until": moment_of("--until", until),
    }
    page = partial(keys.list, state.value, MAX_PAGE, operation=operation, search=search, **times)
    found = list(last := page())
    while last.next:
        found += (last := page(after=last.next))
    return found


def _preview_and_settle(
    chosen: list[Key], verb: str, settle: Callable[[], Settled], yes: bool, as_json: bool
) -> None:
    if as_json:
        matched = [{"key": k.key, "scope": k.scope, "version": k.version} for k in chosen]
        settled = settle() if yes else Settled([], [])
        print_json({"keys": matched, "changes": settled.changes, "skipped": settled.skipped})
        return
    print_keys(chosen, empty="No key matches, so nothing was changed.")
    if not chosen:
        return
    asks = not yes and sys.stdin.isatty()
    if not (yes or (asks and typer.confirm(f"{verb.capitalize()} {_counted(len(chosen))}?"))):
        print_line(f"Nothing was changed. Add --yes to {verb} {_counted(len(chosen))}.")
        return
    settled = settle()
    print_line(f"{verb.capitalize()}d {_counted(len(settled.changes))}.")
    for key, scope in settled.skipped:
        print_line(f"Left {key} ({scope}) alone, since it has changed meanwhile.")


def _counted(keys: int) -> str:
    return f"{keys:,} key{'s' * (keys != 1)}"
