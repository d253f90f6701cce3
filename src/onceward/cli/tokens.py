"""`onceward tokens`."""

from typing import Annotated

import msgspec
import typer

from onceward.cli.options import (
    AsJson,
    Org,
    StoreUrl,
    Who,
    Why,
    open_existing_store,
    open_store,
    option,
)
from onceward.cli.output import print_json, print_line, print_table
from onceward.instance import DEFAULT_URL
from onceward.mechanism import DEFAULT_ORG
from onceward.tokens import NO_REASON

app = typer.Typer(name="tokens", help="Manage an org's bearer tokens.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, option("NAME", "Who or what will use the token.")] = "default",
    why: Why = NO_REASON,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """Make a token and print it, this once. An org exists as soon as it has one."""
    with open_store(store) as once:
        token, secret = once.org(org).tokens.create(name, who=who, why=why)
    if as_json:
        print_json(msgspec.structs.asdict(token) | {"token": secret})
    else:
        print_line(f"Made {token.id} for the org {org}. It is shown only now:", err=True)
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
        tokens = once.org(org).tokens.list(all_orgs=all_orgs)
    if as_json:
        print_json(tokens)
    else:
        print_table(
            ["id", "org", "name", "created", "revoked"],
            map(msgspec.structs.astuple, tokens),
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
