"""Our server and our middleware on uvicorn, which we ship with, against the same on Granian."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench import over_http
from bench.launch import app
from bench.over_http import NEW_CUSTOMERS, Ingest, Keyed
from bench.rows import Row, Target
from bench.stage import PEERS

_GRANIAN = "Granian"
_PEERS_PACKAGES = PEERS / f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def rows() -> Iterator[Row]:
    works = {
        "bare": ("apps:starlette", Keyed(guarded=False)),
        "middleware/new": ("apps:onceward_asgi", Keyed()),
        "middleware/replay": ("apps:onceward_asgi", Keyed(replays=True)),
        "ingest/100": ("apps:onceward_server", Ingest()),
        "ingest/1": ("apps:onceward_server", Ingest(events=1)),
        "post/new": ("apps:onceward_server", NEW_CUSTOMERS),
        "post/replay": ("apps:onceward_server", replace(NEW_CUSTOMERS, replays=True)),
    }
    for name, (subject, work) in works.items():
        uvicorn = partial(app, subject)
        granian = partial(uvicorn, server="granian", peers_packages=str(_PEERS_PACKAGES))
        contenders = [
            over_http.contender(uvicorn, "sqlite", work, "on uvicorn"),
            over_http.contender(granian, "sqlite", work, "on Granian", _GRANIAN, is_peer=True),
        ]
        unit = "events" if isinstance(work, Ingest) else "requests"
        yield Row(f"servers/{name}", unit, contenders, [Target(_GRANIAN)])
