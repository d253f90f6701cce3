"""`onceward rekey`."""

from typing import Annotated

import typer

from onceward._apps.cli.options import AsJson, StoreUrl, Who, Why, open_existing_store, option
from onceward._apps.cli.output import print_fields, print_json, print_line
from onceward._core.admin.rekeying import REKEYED, forget_key
from onceward._core.instance import DEFAULT_URL, internals

app = typer.Typer()

_LOST = "The key was lost."

Lost = Annotated[
    str | None,
    option(
        "FORGET_KEY",
        "Instead, give up on the lost key with this id, and on its records.",
        "--forget-key",
        metavar="ID",
    ),
]


@app.command()
def rekey(
    forget_key_id: Lost = None,
    why: Why = REKEYED,
    who: Who = None,
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Put every record under the first of ONCEWARD_ENCRYPTION_KEYS. The store may be in use."""
    with open_existing_store(store) as once:
        if forget_key_id:
            forget_key(internals(once).store, forget_key_id, who, _LOST if why == REKEYED else why)
            print_line(
                f"The store opens without {forget_key_id}, and refuses the records under it."
            )
            return
        counts = once.rekey(who=who, why=why)
    if as_json:
        print_json(counts)
    elif any(counts.values()):
        print_fields({table.replace("_", " "): f"{n:,}" for table, n in counts.items() if n})
        print_line("Run this again. If it finds more, a process is still writing without the key.")
    else:
        print_line("Every record is under the first key, so the others are no longer needed.")
