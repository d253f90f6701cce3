"""Runs an ASGI application until it is told to stop."""

import os
from typing import Any

#: How long SIGTERM waits for requests in flight.
DRAIN_SECONDS = 30
FACTORY_VARIABLE = "_ONCEWARD_APPLICATION"

_LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"onceward": {"level": "INFO"}},
}


def listen(
    factory: str, host: str, port: int, workers: int, *, waits_seconds: float = 0, **options: Any
) -> None:
    """`factory` is the MODULE:ATTR of a function that builds the application in each worker.

    `waits_seconds` is how long a request may rightly wait for others. A stop allows for it.
    """
    import uvicorn

    from onceward._apps.runtime.uvicorn_protocol import bounded

    os.environ[FACTORY_VARIABLE] = factory
    uvicorn.run(
        "onceward._apps.runtime.worker:application",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        log_config=_LOGGING,
        access_log=False,
        server_header=False,
        # uvloop accepts one connection on each turn. Under overload turns are long, so a new client
        # would wait for many seconds, where it should be told at once to retry.
        loop="asyncio",
        http=bounded,  # type: ignore[arg-type]
        ws="none",
        timeout_graceful_shutdown=DRAIN_SECONDS + waits_seconds,  # type: ignore[arg-type]
        **options,
    )


def address(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
