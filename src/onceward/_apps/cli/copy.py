"""`onceward copy`."""

from contextlib import closing
from typing import Annotated

import typer

from onceward._apps.cli.options import AsJson, StoreUrl, open_existing_store, option
from onceward._apps.cli.output import print_json, print_line, print_table, progress_printer
from onceward._base.errors import ConfigurationError
from onceward._store.cipher import cipher_for
from onceward._store.urls import open_backend

app = typer.Typer()


@app.command()
def copy(
    store: StoreUrl,
    to: Annotated[str | None, option("COPY_TO", "The new, empty store.", metavar="URL")] = None,
    keys_only: Annotated[
        bool, option("COPY_KEYS_ONLY", "Leave behind what Redis cannot hold.", "--keys-only")
    ] = False,
    wait: Annotated[
        float,
        option("COPY_WAIT", "Seconds to wait at the end for running work.", min=0, max=86_400),
    ] = 30,
    force: Annotated[
        bool, option("COPY_FORCE", "Treat work that is still running then as crashed.", "--force")
    ] = False,
    cancel: Annotated[
        bool, option("COPY_CANCEL", "Give up an unfinished copy of this store.", "--cancel")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Move everything that a store remembers to another store, and close the first for good.

    The store may be in use. If this is interrupted, run it again.
    """
    from onceward._core.admin import copying

    open_existing_store(store).close()
    cipher = cipher_for(None)
    with closing(open_backend(store, cipher, past_seal=True)) as source:
        if cancel:
            copying.cancel(source)
            return print_line("The copy is cancelled, and the store is open.", err=True)
        if not to:
            raise ConfigurationError("Name the new store with --to.")
        with closing(open_backend(to, cipher, past_seal=True)) as target:
            move = copying.Copy(source, target, keys_only=keys_only, report=progress_printer())
            copied = move.run(wait, force=force)
    if as_json:
        return print_json(copied._asdict())
    print_table(["kind", "copied and checked"], copied.records.items(), empty="Nothing was left.")
    if copied.abandoned:
        print_line(f"{copied.abandoned:,} keys or jobs were still running, and count as crashed.")
    return print_line(f"{source.location} is closed. Use {target.location} from now on.")
