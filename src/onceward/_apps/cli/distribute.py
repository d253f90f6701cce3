"""`onceward distribute`."""

from typing import Annotated

import typer

from onceward._apps.cli.options import AsJson, StoreUrl, open_store, option
from onceward._apps.cli.output import print_json, print_line, print_table, progress_printer
from onceward._base.errors import ConfigurationError
from onceward._core.instance import internals
from onceward._store.contract import DistributingBackend

app = typer.Typer()


@app.command()
def distribute(
    store: StoreUrl,
    parts: Annotated[
        int | None,
        option("PARTS", "The most workers that it can ever use: a power of two, by default 8."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Spread a PostgreSQL store's event ids over the workers of its Citus cluster.

    The store may be in use. If this is interrupted, run it again.
    """
    show = progress_printer()
    with open_store(store) as once:
        if not isinstance(backend := internals(once).store.backend, DistributingBackend):
            raise ConfigurationError(
                "Only a PostgreSQL store can be distributed. Move this one with `onceward copy`."
            )
        result = backend.distribute(parts, lambda ids: show(f"Moved {ids:,} event ids so far."))
    if as_json:
        print_json(result._asdict())
    else:
        print_line(f"Moved {result.moved:,} event ids. New ones go to these workers.")
        print_table(["worker", "parts"], result.parts_by_worker.items())
