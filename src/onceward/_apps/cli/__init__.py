"""The `onceward` command. Each module here imports its heavy parts only when it runs."""

import sys

import typer

from onceward._apps.cli import (
    copy,
    distribute,
    events,
    jobs,
    keys,
    operations,
    proxy,
    rekey,
    serve,
    tokens,
    worker,
)
from onceward._base.errors import OncewardError

app = typer.Typer(
    help="Make a retried operation take effect once.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help is slow to load, and cuts the names of variables short.
    pretty_exceptions_enable=False,  # They would print local variables, which may hold secrets.
)
for module in (
    serve,
    proxy,
    worker,
    jobs,
    events,
    operations,
    keys,
    tokens,
    rekey,
    copy,
    distribute,
):
    app.add_typer(module.app)


def main() -> None:
    try:
        app(prog_name="onceward")
    except OncewardError as error:
        sys.exit(f"onceward: {error}")
