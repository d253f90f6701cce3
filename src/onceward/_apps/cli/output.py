"""What commands print: tables for people, or JSON for scripts. Users' text stays text."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime

import typer

from onceward._base import jsontext
from onceward._core.admin.visible import visible
from onceward._core.audit import Change

_NOT_PLAIN_ASCII = re.compile(r"[^\x00-\x7e]+")
_PROGRESS_EVERY_SECONDS = 2


def print_json(value: object) -> None:
    """One line of ASCII, which no terminal acts on. Takes structs, dates and exact numbers."""
    typer.echo(_NOT_PLAIN_ASCII.sub(_as_escapes, jsontext.encode(value).decode()))


def print_line(text: str, *, err: bool = False) -> None:
    typer.echo(visible(text), err=err)


def progress_printer() -> Callable[[str], None]:
    """It shows one of its lines every few seconds, on standard error."""
    shown_at = time.monotonic()

    def show(text: str) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= _PROGRESS_EVERY_SECONDS:
            shown_at = time.monotonic()
            print_line(text, err=True)

    return show


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "Nothing to show."
) -> None:
    """A row is one line however long, so that an id can be copied or piped whole."""
    if cells := [[cell(value) for value in row] for row in rows]:
        heading, *lines = _aligned([[column.upper() for column in columns], *cells])
        typer.echo("\n".join([typer.style(heading, bold=True), *lines]))
    else:
        print_line(empty)


def print_fields(fields: Mapping[str, object]) -> None:
    """One record, a field to a line. Fields that are None are left out."""
    rows = [[f"{name}:", cell(value)] for name, value in fields.items() if value is not None]
    typer.echo("\n".join(_aligned(rows)))


def print_changes(changes: Iterable[Change]) -> None:
    print_table(
        ["when", "action", "subject", "scope", "who", "why"],
        ([c.at, c.action, c.subject, c.details.get("scope"), c.who, c.why] for c in changes),
        empty="Nothing has been changed by hand.",
    )


def cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
        case dict() | list():
            return visible(jsontext.encode(value).decode())
    return visible(str(value))


def _aligned(rows: list[list[str]]) -> list[str]:
    from rich.cells import cell_len  # Counts a wide character as two columns.

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)
        ).rstrip(" ")
        for row in rows
    ]


def _as_escapes(match: re.Match[str]) -> str:
    units = match[0].encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)
