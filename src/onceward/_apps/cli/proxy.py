"""`onceward proxy`."""

import os
from typing import Annotated, Literal

import msgspec
import typer

from onceward._apps.cli.options import Host, Port, StoreUrl, Workers, open_store, option
from onceward._apps.runtime.listening import address, listen
from onceward._base.waiting import run_blocking
from onceward._core.instance import DEFAULT_URL, internals
from onceward._core.keys.commands import SWEEP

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
    header: Annotated[
        list[str] | None,
        option("HEADER", "The key's header. By default Idempotency-Key. May be repeated."),
    ] = None,
    method: Annotated[
        list[str] | None,
        option("METHOD", "Guard this, in place of POST, PATCH, PUT and DELETE. May be repeated."),
    ] = None,
    key_field: Annotated[
        str | None,
        option("KEY_FIELD", "Take the key from this field of a JSON body, such as event.id."),
    ] = None,
    fingerprint_field: Annotated[
        list[str] | None,
        option("FINGERPRINT_FIELD", "Compare only this field of a JSON body. May be repeated."),
    ] = None,
    compare_header: Annotated[
        list[str] | None,
        option(
            "COMPARE_HEADER",
            "A header that a retry must repeat, in place of the host and those that name a "
            "tenant. May be repeated.",
        ),
    ] = None,
    ignore_cookie: Annotated[
        list[str] | None,
        option("IGNORE_COOKIE", "A cookie that is not a credential. May be repeated."),
    ] = None,
    retry_on: Annotated[
        list[int] | None,
        option("RETRY_ON", "A status that means that nothing happened. May be repeated."),
    ] = None,
    error_format: Annotated[
        Literal["json", "problem"], option("ERROR_FORMAT", "With problem, errors follow RFC 9457.")
    ] = "json",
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
    from onceward._apps.proxy.app import create_app
    from onceward._apps.proxy.settings import SETTINGS_VARIABLE, Settings

    options = {
        "required": required,
        "header": header or None,
        "methods": method or None,
        "compare_headers": compare_header or None,
        "ignore_cookies": ignore_cookie,
        "retry_on": retry_on,
        "error_format": error_format,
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
        key_field=key_field,
        fingerprint_fields=fingerprint_field or [],
        options={name: value for name, value in options.items() if value is not None},
    )
    with open_store(store) as once:
        # A bad option or store shows here, before any worker starts.
        create_app(once, settings)
        run_blocking(internals(once).store.submit(SWEEP, 1))
    typer.echo(f"Proxying {address(host, port)} to {upstream}")
    os.environ[SETTINGS_VARIABLE] = msgspec.json.encode(settings).decode()
    listen(
        "onceward._apps.proxy.app:application",
        host,
        port,
        workers,
        # A request that is cut off after it has reached the upstream leaves its key unknown.
        waits_seconds=wait_seconds + timeout_seconds,
        date_header=False,
        proxy_headers=False,
    )
