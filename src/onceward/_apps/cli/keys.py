"""`onceward keys`."""

from typing import Annotated, Any

import msgspec
import typer

from onceward._apps.cli import keys_in_bulk
from onceward._apps.cli.key_options import (
    Force,
    IfVersion,
    KeyText,
    Operation,
    ReplyStatus,
    Result,
    RetentionDays,
    Scope,
    Search,
    Since,
    State,
    StepName,
    Until,
    moment_of,
    print_keys,
    result_of,
)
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
from onceward._core.admin.keys import RESOLVED_RETENTION_SECONDS, Key
from onceward._core.admin.visible import body_text
from onceward._core.audit import Change
from onceward._core.instance import DEFAULT_URL
from onceward._core.keys.outcome import Outcome
from onceward._core.mechanism import DEFAULT_ORG

app = typer.Typer(name="keys", help="Find idempotency keys, and settle them.", no_args_is_help=True)
app.add_typer(keys_in_bulk.app)


@app.command("list")
def list_keys(
    state: Annotated[State | None, option("STATE", "Only keys in this state.")] = None,
    operation: Operation = None,
    search: Search = None,
    since: Since = None,
    until: Until = None,
    after: Annotated[str | None, option("AFTER", "Go on from an earlier list.")] = None,
    limit: Limit = 50,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """List the newest keys, with unknown ones first."""
    with open_existing_store(store) as once:
        keys = once.org(org).keys.list(
            state.value if state else None,
            limit,
            operation=operation,
            search=search,
            since=moment_of("--since", since),
            until=moment_of("--until", until),
            after=after,
        )
    if as_json:
        print_json([_fields(key) for key in keys])
    else:
        matching = " that match" if operation or search or since or until else ""
        print_keys(keys, f"The org {org} has no {f'{state} ' if state else ''}keys{matching}.")
    if keys.next:
        print_line(f"There are more. Add --after {keys.next} to see them.", err=True)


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
        _print_key(each)
        print_line("")
    if not found:
        print_line("This key is gone, so the next request with it runs.")
    if changes:
        print_changes(changes)


@app.command()
def resolve(
    key: KeyText,
    result: Result,
    why: Why,
    status: ReplyStatus = 200,
    retention_days: RetentionDays = RESOLVED_RETENTION_SECONDS // 86_400,
    step: StepName = None,
    scope: Scope = None,
    if_version: IfVersion = None,
    force: Force = False,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """The work took effect: record the result that retries get."""
    value = result_of(result)
    with open_existing_store(store) as once:
        change = once.org(org).keys.resolve(
            key,
            value,
            why=why,
            who=who,
            status=status,
            step=step,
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
    step: StepName = None,
    forget_steps: Annotated[
        bool, option("FORGET_STEPS", "Let finished steps run again too.", "--forget-steps")
    ] = False,
    scope: Scope = None,
    if_version: IfVersion = None,
    force: Force = False,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """The work had no effect: let the next retry run it. Finished steps are kept."""
    with open_existing_store(store) as once:
        change = once.org(org).keys.release(
            key,
            why=why,
            who=who,
            scope=scope,
            step=step,
            if_version=if_version,
            force=force,
            forget_steps=forget_steps,
        )
    _report(change, as_json, "Released", "The next retry runs.")


def _report(change: Change, as_json: bool, verb: str, consequence: str) -> None:
    scope, was = change.details["scope"], change.details["was"]
    if as_json:
        print_json(change)
    elif step := change.details.get("step"):
        resumes = change.details["resumes"] == "yes"
        rest = "The next retry goes on." if resumes else "The key itself is still to be settled."
        print_line(f"{verb} the step {step} of {change.subject} ({scope}). {rest}")
    else:
        print_line(f"{verb} {change.subject} ({scope}), which was {was}. {consequence}")


def _print_key(key: Key) -> None:
    fields = _fields(key)
    del fields["steps"]
    fields |= {"notes": key.notes or None, **(fields.pop("outcome") or {})}
    print_fields({name.removesuffix("_at"): value for name, value in fields.items()})
    if key.steps:
        print_table(
            ["step", "state", "started", "result"],
            (
                [s.name, s.state, s.started_at, s.outcome and body_text(s.outcome)]
                for s in key.steps
            ),
        )
    if key.state == "unknown":
        held = next((step.name for step in key.steps if step.state == "unknown"), None)
        what, how = (f"the step {held}", " Name it with --step.") if held else ("it", "")
        print_line(
            f"Check whether {what} took effect. If so, run `onceward keys resolve`; "
            f"if not, `onceward keys release`.{how}"
        )


def _fields(key: Key) -> dict[str, Any]:
    steps = [msgspec.structs.asdict(s) | {"outcome": _shown(s.outcome)} for s in key.steps]
    shown = {"outcome": _shown(key.outcome), "reply": _shown(key.reply), "steps": steps}
    return msgspec.structs.asdict(key) | shown


def _shown(outcome: Outcome | None) -> dict[str, Any] | None:
    return {"status": outcome.status, "body": body_text(outcome)} if outcome else None
