"""`onceward proxy`."""

import os
from typing import Annotated, Literal

import msgspec
import typer

from onceward.cli.listening import address, listen
from onceward.cli.options import Host, Port, StoreUrl, Workers, open_store, option
from onceward.instance import DEFAULT_URL
from onceward.keys.steps import SWEEP
from onceward.waiting import run_blocking

app = typer.Typer()


@app.command()
def proxy(
    upstream: Annotated[str, option("UPSTREAM", "The service to stand before.", metavar="URL")],
    store: StoreUrl = DEFAULT_URL,
    host: Host = "127.0.0.1",
    port: Port = 8418,
    workers: Workers = 1,
    caller_header: Annotated[
        str | None,
        option(
            "CALLER_HEADER",
            "The header that identifies the caller. Clients must be unable to forge it.",
        ),
    ] = None,
    required: Annotated[
        bool, option("REQUIRED", "Refuse a guarded request that has no key.", "--required")
    ] = False,
    include: Annotated[
        list[str] | None, option("INCLUDE", "Guard only this path and below. May be repeated.")
    ] = None,
    exclude: Annotated[
        list[str] | None, option("EXCLUDE", "Do not guard this path or below. May be repeated.")
    ] = None,
    timeout_seconds: Annotated[
        float, option("TIMEOUT_SECONDS", "How long the upstream may stay silent.", min=0.001)
    ] = 60,
    keep_host: Annotated[
        bool, option("KEEP_HOST", "Send the client's Host header, not the upstream's name.")
    ] = True,
    key_retention_hours: Annotated[
        float, option("KEY_RETENTION_HOURS", "How long keys are remembered.", min=24)
    ] = 24,
    lease_seconds: Annotated[
        float, option("LEASE_SECONDS", "How soon a dead proxy's keys turn unknown.")
    ] = 30,
    wait_seconds: Annotated[
        float, option("WAIT_SECONDS", "How long a duplicate waits for the first.")
    ] = 10,
    on_crash: Annotated[
        Literal["hold", "rerun"], option("ON_CRASH", "What a retry of an unknown key does.")
    ] = "hold",
    mismatch_status: Annotated[
        int, option("MISMATCH_STATUS", "409 or 422, for a key reused with another request.")
    ] = 409,
    max_body_bytes: Annotated[
        int | None, option("MAX_BODY_BYTES", "The largest upload under a key. By default 1 GiB.")
    ] = None,
    max_reply_bytes: Annotated[
        int | None, option("MAX_REPLY_BYTES", "The largest reply kept. By default 1 MiB.")
    ] = None,
) -> None:
    """Give an unmodified HTTP service idempotency keys."""
    from onceward.proxy.app import create_app
    from onceward.proxy.settings import SETTINGS_VARIABLE, Settings

    options = {
        "required": required,
        "include": include or None,
        "exclude": exclude,
        "retention": key_retention_hours * 3600,
        "lease": lease_seconds,
        "wait": wait_seconds,
        "on_crash": on_crash,
        "mismatch_status": mismatch_status,
        "max_body_bytes": max_body_bytes,
        "max_reply_bytes": max_reply_bytes,
    }
    settings = Settings(
        url=store,
        upstream=upstream,
        timeout_seconds=timeout_seconds,
        keep_host=keep_host,
        caller_header=caller_header,
        options={name: value for name, value in options.items() if value is not None},
    )
    with open_store(store) as once:
        # A bad option or store shows here, before any worker starts.
        create_app(once, settings)
        run_blocking(once.store.submit(SWEEP, 1))
    typer.echo(f"Proxying {address(host, port)} to {upstream}")
    os.environ[SETTINGS_VARIABLE] = msgspec.json.encode(settings).decode()
    listen(
        "onceward.proxy.app:application",
        host,
        port,
        workers,
        # A request that is cut off after it has reached the upstream leaves its key unknown.
        waits_seconds=wait_seconds + timeout_seconds,
        date_header=False,
        proxy_headers=False,
    )
