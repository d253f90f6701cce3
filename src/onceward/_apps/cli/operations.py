"""The operators' commands."""

import os
import secrets
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from onceward._apps.cli.options import AsJson, Host, Limit, Org, Port, StoreUrl, open_existing_store
from onceward._apps.cli.output import print_changes, print_fields, print_json, print_line
from onceward._apps.runtime.listening import address, listen
from onceward._apps.server.settings import Settings
from onceward._core.admin.status import counted
from onceward._core.instance import DEFAULT_URL, internals
from onceward._core.mechanism import DEFAULT_ORG
from onceward._store.contract import FullBackend

app = typer.Typer()

_WHERE_TO_LOOK = {
    "unknown_keys": "onceward keys list --state unknown",
    "stored_errors": "onceward keys list --state failed",
    "discarded_job_requests": "onceward jobs discards",
    "failed_jobs": "onceward jobs list --status failed",
    "dead_letters": "onceward events dead-letters",
    "unmatched_events": "onceward events usage",
    "conflicting_events": "onceward events conflicts",
    "stalled_consumers": "onceward events consumers",
}


@app.command()
def status(store: StoreUrl = DEFAULT_URL, org: Org = DEFAULT_ORG, as_json: AsJson = False) -> None:
    """Show the store, its counts, and anything that waits for a person."""
    with open_existing_store(store) as once:
        found = once.org(org).status()
    if as_json:
        print_json(found)
        return
    fields = msgspec.structs.asdict(found)
    attention = msgspec.structs.asdict(fields.pop("attention"))
    kept = [f"{rows:,} {table}" for table, rows in (found.rows_kept or {}).items() if rows]
    fields["rows_kept"] = ", ".join(kept) or None
    print_fields({_words(name): _figures(value) for name, value in fields.items()})
    waiting = {
        _words(name): f"{counted(name, count)}  ({_WHERE_TO_LOOK[name]})"
        for name, count in attention.items()
        if count
    }
    print_line("")
    print_line("Waiting for a person" if waiting else "Nothing waits for a person.")
    if waiting:
        print_fields(waiting)


@app.command()
def changes(
    subject: Annotated[
        str | None, typer.Argument(help="Only those to this key, job id or token id.")
    ] = None,
    limit: Limit = 50,
    store: StoreUrl = DEFAULT_URL,
    org: Org = DEFAULT_ORG,
    as_json: AsJson = False,
) -> None:
    """List manual changes, newest first, with who made each and why."""
    with open_existing_store(store) as once:
        found = once.org(org).changes.list(subject, limit)
    (print_json if as_json else print_changes)(found)


@app.command()
def sweep(store: StoreUrl = DEFAULT_URL, as_json: AsJson = False) -> None:
    """Delete what has expired, in every org, now. This also happens by itself."""
    with open_existing_store(store) as once:
        swept = once.sweep()
    if as_json:
        print_json(swept)
    else:
        print_fields({f"swept {_words(table)}": f"{rows:,}" for table, rows in swept.items()})


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file to write. It must not exist.")],
    store: StoreUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Copy an SQLite store to a new file, while it is in use."""
    with open_existing_store(store) as once:
        copy = once.backup(file)
    size = copy.stat().st_size
    if as_json:
        print_json({"file": str(copy), "bytes": size})
    else:
        print_line(f"Wrote {size:,} bytes to {copy}")


@app.command()
def console(store: StoreUrl = DEFAULT_URL, host: Host = "127.0.0.1", port: Port = 8419) -> None:
    """Serve the console and /metrics alone, without the HTTP API."""
    from onceward._apps.server.worker import SETTINGS_VARIABLE

    token = os.environ.get("ONCEWARD_TOKEN") or None
    with open_existing_store(store) as once:
        once.keys.count("unknown")  # A store that cannot be reached is better reported now.
        stored = (
            once.tokens.list() if isinstance(internals(once).store.backend, FullBackend) else []
        )
    if token is None and all(each.revoked_at for each in stored):
        token = f"ow_{secrets.token_urlsafe(32)}"
        print_line(f"Sign in with this token, which lasts until the console stops: {token}")
    print_line(f"The console is at {address(host, port)}/console")
    scraper = os.environ.get("ONCEWARD_METRICS_TOKEN") or None
    settings = Settings(url=store, token=token, metrics_token=scraper)
    os.environ[SETTINGS_VARIABLE] = msgspec.json.encode(settings).decode()
    listen("onceward._apps.server.console_worker:application", host, port, workers=1)


def _words(name: str) -> str:
    return name.replace("_", " ")


def _figures(value: object) -> object:
    if isinstance(value, dict):
        return ", ".join(f"{counted(name, count)} {_words(name)}" for name, count in value.items())
    return f"{value:,}" if isinstance(value, int) else value
