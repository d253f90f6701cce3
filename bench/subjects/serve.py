"""Serves one subject's application from one worker, with the same settings for everyone."""

import sys
from typing import Any

from bench.subjects import find, read_spec


def application() -> Any:
    spec = read_spec()
    return find(spec["subject"])(spec["url"])


def uvicorn(port: int) -> None:
    import uvicorn

    # These are also what `onceward serve` runs with.
    uvicorn.run(
        application,
        factory=True,
        port=port,
        loop="uvloop",
        http="httptools",
        ws="none",
        access_log=False,
        server_header=False,
        log_level="warning",
    )


def granian(port: int) -> None:
    sys.path.append(read_spec()["peers_packages"])
    from granian import Granian

    Granian(
        "bench.subjects.serve:application",
        factory=True,
        address="127.0.0.1",
        port=port,
        interface="asgi",
        loop="uvloop",
        http="1",
        websockets=False,
        log_enabled=False,
    ).serve()


def gunicorn(port: int) -> None:
    from gunicorn.app.wsgiapp import run

    sys.argv[1:] = [
        *(f"--bind=127.0.0.1:{port}", "--threads=16", "--keep-alive=60", "--no-control-socket"),
        "bench.subjects.serve:application()",
    ]
    run()


if __name__ == "__main__":
    spec = read_spec()
    servers = {"uvicorn": uvicorn, "granian": granian, "gunicorn": gunicorn}
    servers[spec.get("server", "uvicorn")](spec["port"])
