"""`onceward events import` and `export`."""

import gzip
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import typer

from onceward._apps.cli.event_options import SOME_REFUSED, Customer, EventType, Since, Until
from onceward._apps.cli.options import (
    AsJson,
    Org,
    StoreUrl,
    open_existing_store,
    open_store,
    option,
)
from onceward._apps.cli.output import print_json, print_line
from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._core.admin.visible import visible, visible_lines
from onceward._core.events.backfill import Backfill
from onceward._core.events.batch import Batch
from onceward._core.events.partial import PartialIngest, PartialResult
from onceward._core.events.selection import Selection
from onceward._core.instance import DEFAULT_URL, internals
from onceward._core.mechanism import DEFAULT_ORG, check_org

app = typer.Typer()

#: More would only scroll the first ones away. A file or a pipe gets them all.
_REFUSALS_ON_A_TERMINAL = 100

_tell = partial(print_line, err=True)


@app.command("import")
def import_file(
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(help="JSON Lines, JSON, CSV, Parquet or .xlsx. - is standard input."),
    ],
    store: Annotated[
        str,
        option(
            "URL",
            "A store, or the http(s) address of an Onceward server.",
            "--store",
            "--to",
            metavar="URL",
        ),
    ] = DEFAULT_URL,
    token: Annotated[str | None, option("TOKEN", "The server's bearer token.")] = None,
    org: Org = DEFAULT_ORG,
    format: Annotated[
        Literal["jsonl", "json", "csv", "parquet", "xlsx"] | None,
        option("IMPORT_FORMAT", "By default, what the file looks like."),
    ] = None,
    map: Annotated[
        list[str] | None,
        option(
            "MAP",
            "Take a field from a column, a dotted path or a 'constant'. May be repeated.",
            metavar="FIELD=SOURCE",
        ),
    ] = None,
    sheet: Annotated[str | None, option("SHEET", "The sheet of a workbook to read.")] = None,
    encoding: Annotated[str, option("ENCODING", "Such as cp1252 or utf-16.")] = "utf-8",
    timezone: Annotated[
        str | None, option("TIMEZONE", "The zone of times that state none.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, option("DATE_ORDER", "How to read 01/02/2027.")
    ] = None,
    decimal_mark: Annotated[
        Literal["point", "comma"] | None, option("DECIMAL_MARK", "How to read 1,234 in a CSV cell.")
    ] = None,
    backfill: Annotated[
        bool, option("BACKFILL", "Take events that are over 34 days old.", "--backfill")
    ] = False,
    dry_run: Annotated[
        bool, option("DRY_RUN", "Print the events as they are read, and store none.", "--dry-run")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Import events from a file. It is safe to run again. Exits 3 if a row was refused."""
    from onceward._integrations.files.importing import Import
    from onceward._integrations.files.reading import Reading
    from onceward._integrations.files.rows import Refusal

    too_old = False

    def report(refusals: list[Refusal]) -> None:
        nonlocal too_old
        too_old = too_old or any("34 days before" in cause for _, cause in refusals)
        if sys.stderr.isatty():
            earlier = job.counts.refused - len(refusals)
            refusals = refusals[: max(0, _REFUSALS_ON_A_TERMINAL - earlier)]
        if refusals:
            lines = (f"{reading.unit} {line}: {visible(why)}\n" for line, why in refusals)
            sys.stderr.write("".join(lines))
        advance(file.tell() if size else 0, job.counts.rows)

    reading = Reading(
        file,
        format=format,
        map=map or (),
        sheet=sheet,
        encoding=encoding,
        timezone=timezone,
        date_order=date_order,
        decimal_mark=decimal_mark,
    )
    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    destination = _destination(store, token, org, backfill)
    with nullcontext(_print_events) if dry_run else destination as ingest:
        job = Import(ingest, report)
        counts = job.counts
        try:
            with _progress(size, shown=not dry_run) as advance:
                job.run(iter(reading))
        except BaseException:
            _tell(f"Stopped early, after {counts}. It is safe to run this again.")
            raise
    if counts.refused > _REFUSALS_ON_A_TERMINAL and sys.stderr.isatty():
        _tell("More rows were refused. To list them all, run this again with 2> refused.txt.")
    if counts.conflicts:
        _tell(
            f"{counts.conflicts:,} of the duplicates differ from the event that has their id, and "
            "were ignored. See them with: onceward events conflicts"
        )
    if too_old:
        _tell("To load events that are over 34 days old, run this again with --backfill.")
    if not counts.rows:
        _tell("The file holds no rows.")
    if dry_run:
        _tell(f"{counts.accepted:,} read, {counts.refused:,} refused. Nothing was stored.")
    elif as_json:
        print_json(counts)
    else:
        print_line(f"{counts}.")
    raise typer.Exit(SOME_REFUSED if counts.refused else 0)


def _print_events(batch: Batch) -> PartialResult:
    _standard_output().write(b"".join(jsontext.encode(event) + b"\n" for event in batch.events))
    return PartialResult(len(batch.events), 0)


@contextmanager
def _destination(
    url: str, token: str | None, org: str, backfill: bool
) -> Iterator[Callable[[Any], Any]]:
    if not url.lower().startswith(("http://", "https://")):
        with open_store(url) as once:
            intake = Backfill if backfill else PartialIngest
            yield intake(check_org(org), internals(once).store, internals(once).meter).ingest
        return
    from onceward._integrations.files.server_sink import ServerSink

    if backfill:
        raise InvalidInput("--backfill needs the store itself. Give --store its URL.")
    if org != DEFAULT_ORG:
        raise InvalidInput("On a server, the token decides the org. Leave --org out.")
    server = ServerSink(url, token, _tell)
    _tell(f"Server: {server.remote.location}")
    with closing(server.remote):
        yield server.ingest


@app.command()
def export(
    format: Annotated[
        Literal["jsonl", "csv", "parquet"] | None,
        option("EXPORT_FORMAT", "By default what the file's name says, or else jsonl."),
    ] = None,
    output: Annotated[
        Path | None,
        option(
            "OUTPUT",
            "A file in place of standard output. A name that ends in .gz is gzipped.",
            "--output",
            "-o",
            dir_okay=False,
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    customer: Customer = None,
    event_type: EventType = None,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
) -> None:
    """Write events out in the order of the feed. An export can be imported again."""
    from onceward._integrations.files.exporting import Export, format_for

    selection = Selection(since, until, customer, event_type)
    output = None if str(output) == "-" else output
    format = format or format_for(output)
    if format == "parquet" and output is None and sys.stdout.isatty():
        raise InvalidInput("Parquet cannot be shown on a terminal. Name a file with -o.")
    with open_existing_store(store) as once:
        job = Export(once.org(org), selection)
        with _written(output) as file, _progress(job.scan.end, shown=bool(output)) as advance:
            job.write(file, format, lambda: advance(job.position, job.count))
    _tell(f"{job.count:,} exported.")


class _Terminal(io.BytesIO):
    """Shows control characters, which a terminal would obey."""

    def write(self, page: Any) -> int:
        lines = page.decode("utf-8-sig").replace("\r\n", "\n")
        return sys.stdout.buffer.write(visible_lines(lines).encode())


def _standard_output() -> IO[bytes]:
    return _Terminal() if sys.stdout.isatty() else sys.stdout.buffer


@contextmanager
def _written(path: Path | None) -> Iterator[Any]:
    """A file gets its name only once it is whole, so that a part is never taken for an export."""
    if path is None:
        yield _standard_output()
        sys.stdout.buffer.flush()
        return
    is_device = path.exists() and not path.is_file()
    draft = path if is_device else Path(f"{path.resolve()}.{os.getpid()}.partial")
    try:
        with ExitStack() as stack:
            file = stack.enter_context(draft.open("wb"))
            if path.suffix.lower() == ".gz":
                yield stack.enter_context(gzip.GzipFile(path.name, "wb", 1, file))
            else:
                yield file
        if not is_device:
            draft.replace(path.resolve())
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if not is_device and draft.exists():
            draft.unlink()


@contextmanager
def _progress(total: int | None, *, shown: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes how much is done, and how many rows that is."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done, rows: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("0 rows", total=total or None)
        yield lambda done, rows: bar.update(task, completed=done, description=f"{rows:,} rows")
