"""`onceward tokens`."""

from typing import Annotated, cast

import msgspec
import typer

from onceward._apps.cli.options import (
    AsJson,
    Org,
    StoreUrl,
    Who,
    Why,
    open_existing_store,
    open_store,
    option,
)
from onceward._apps.cli.output import print_json, print_line, print_table
from onceward._core.instance import DEFAULT_URL
from onceward._core.mechanism import DEFAULT_ORG, MAX_PAGE
from onceward._core.tokens import NO_REASON, SCOPES, Scope

app = typer.Typer(name="tokens", help="Manage an org's bearer tokens.", no_args_is_help=True)

_SCOPE_HELP = f"What it may do: {', '.join(SCOPES)}. Repeat it for several. By default, admin."


@app.command()
def create(
    name: Annotated[str, option("NAME", "Who or what will use the token.")] = "default",
    scope: Annotated[list[str] | None, option("TOKEN_SCOPE", _SCOPE_HELP)] = None,
    expires_days: Annotated[float | None, option("EXPIRES_DAYS", "Its life, in days.")] = None,
    why: Why = NO_REASON,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Make a token and print it, this once. An org exists as soon as it has one."""
    scopes = cast(list[Scope], scope or ["admin"])  # They are checked below.
    life = None if expires_days is None else expires_days * 86_400
    with open_store(store) as once:
        token, secret = once.org(org).tokens.create(
            name, scopes=scopes, expires_in=life, who=who, why=why
        )
    if as_json:
        print_json(msgspec.structs.asdict(token) | {"token": secret})
    else:
        made = f"Made {token.id} ({', '.join(token.scopes)}) for the org {org}."
        print_line(f"{made} It is shown only now:", err=True)
        print_line(secret)


@app.command("list")
def list_tokens(
    all_orgs: Annotated[bool, option("ALL_ORGS", "Those of every org.", "--all-orgs")] = False,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """List tokens, without their secrets."""
    with open_existing_store(store) as once:
        tokens = once.org(org).tokens.list(all_orgs=all_orgs, limit=MAX_PAGE)
    if as_json:
        print_json(tokens)
    else:
        print_table(
            ["id", "org", "name", "scopes", "created", "expires", "revoked"],
            [
                [t.id, t.org, t.name, ", ".join(t.scopes), t.created_at, t.expires_at, t.revoked_at]
                for t in tokens
            ],
            empty="There are no tokens. Make one with `onceward tokens create`.",
        )


@app.command()
def revoke(
    id: Annotated[str, typer.Argument(help="The token's id, from `tokens list`.")],
    why: Why = NO_REASON,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Stop a token from working, at once and in the console too."""
    with open_existing_store(store) as once:
        once.org(org).tokens.revoke(id, who=who, why=why)
    if as_json:
        print_json({"revoked": id})
    else:
        print_line(f"Revoked {id}.")
