"""`onceward keys`."""

from enum import StrEnum
from typing import Annotated, Any

import msgspec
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
from onceward._apps.cli.output import (
    print_changes,
    print_fields,
    print_json,
    print_line,
    print_table,
)
from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._core.admin.keys import RESOLVED_RETENTION_SECONDS, Key
from onceward._core.admin.visible import body_text
from onceward._core.audit import Change
from onceward._core.instance import DEFAULT_URL
from onceward._core.mechanism import DEFAULT_ORG

app = typer.Typer(name="keys", help="Find idempotency keys, and settle them.", no_args_is_help=True)


class State(StrEnum):
    running = "running"
    unknown = "unknown"
    done = "done"
    failed = "failed"


KeyText = Annotated[str, typer.Argument(metavar="KEY", help="The key, as the client sent it.")]
Scope = Annotated[str | None, option("SCOPE", "Which one, if several scopes have this key.")]
IfVersion = Annotated[
    str | None, option("IF_VERSION", "Act only if `keys show` would still give this version.")
]
Force = Annotated[
    bool, option("FORCE", "Act even on a key that is running or succeeded.", "--force")
]


@app.command("list")
def list_keys(
    state: Annotated[State | None, option("STATE", "Only keys in this state.")] = None,
    limit: Limit = 50,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """List the newest keys, with unknown ones first."""
    with open_existing_store(store) as once:
        keys = once.org(org).keys.list(state.value if state else None, limit)
    if as_json:
        print_json([_fields(key) for key in keys])
        return
    print_table(
        ["state", "started", "scope", "key"],
        ([key.state, key.started_at, key.scope, key.key] for key in keys),
        empty=f"The org {org} has no {f'{state} ' if state else ''}keys.",
    )
    if len(keys) == limit:
        print_line(f"These are the first {limit:,}. Raise --limit to look for more.", err=True)


@app.command()
def show(
    key: KeyText,
    scope: Scope = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Show a key in every scope that has it, what a retry gets, and who has changed it."""
    with open_existing_store(store) as opened:
        once = opened.org(org)
        found = once.keys.find(key) if scope is None else []
        changes = [c for c in once.changes.list(key) if c.action.startswith("key.")]
        if scope is not None or not (found or changes):
            found = [once.keys.get(key, scope=scope)]
    if as_json:
        print_json({"keys": [_fields(each) for each in found], "changes": changes})
        return
    for each in found:
        fields = _fields(each)
        outcome = fields.pop("outcome", {})
        print_fields({n.removesuffix("_at"): value for n, value in (fields | outcome).items()})
        if each.state == "unknown":
            print_line(
                "Check whether it took effect. If so, run `onceward keys resolve`; "
                "if not, `onceward keys release`."
            )
        print_line("")
    if not found:
        print_line("This key is gone, so the next request with it runs.")
    if changes:
        print_changes(changes)


@app.command()
def resolve(
    key: KeyText,
    result: Annotated[
        str,
        option(
            "RESULT",
            "What retries get: a reply's body or a function's value. - reads standard input.",
            metavar="JSON",
        ),
    ],
    why: Why,
    status: Annotated[int, option("REPLY_STATUS", "The HTTP status that retries get.")] = 200,
    retention_days: Annotated[
        float, option("RETENTION_DAYS", "How long the result is kept.", min=1)
    ] = RESOLVED_RETENTION_SECONDS // 86_400,
    scope: Scope = None,
    if_version: IfVersion = None,
    force: Force = False,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """The work took effect: record the result that retries get."""
    text = (
        typer.get_binary_stream("stdin").read()
        if result == "-"
        else result.encode(errors="surrogateescape")
    )
    try:
        value = jsontext.Reader(object).parse(text)
    except InvalidInput as error:
        raise InvalidInput(f"--result: {error} A string needs its double quotes.") from None
    with open_existing_store(store) as once:
        change = once.org(org).keys.resolve(
            key,
            value,
            why=why,
            who=who,
            status=status,
            scope=scope,
            if_version=if_version,
            force=force,
            retention=retention_days * 86_400,
        )
    _report(change, as_json, "Resolved", "Retries get the recorded result.")


@app.command()
def release(
    key: KeyText,
    why: Why,
    scope: Scope = None,
    if_version: IfVersion = None,
    force: Force = False,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """The work had no effect: forget the key, so that the next retry runs."""
    with open_existing_store(store) as once:
        change = once.org(org).keys.release(
            key, why=why, who=who, scope=scope, if_version=if_version, force=force
        )
    _report(change, as_json, "Released", "The next retry runs.")


def _report(change: Change, as_json: bool, verb: str, consequence: str) -> None:
    if as_json:
        print_json(change)
    else:
        scope, was = change.details["scope"], change.details["was"]
        print_line(f"{verb} {change.subject} ({scope}), which was {was}. {consequence}")


def _fields(key: Key) -> dict[str, Any]:
    fields = msgspec.structs.asdict(key)
    if outcome := fields.pop("outcome"):
        fields["outcome"] = {"status": outcome.status, "body": body_text(outcome)}
    return {name: value for name, value in fields.items() if name not in ("steps", "reply")}
