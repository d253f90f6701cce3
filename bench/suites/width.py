"""Everything else that users call, on small and large inputs."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bench import in_process, over_http
from bench.launch import app, our_proxy, our_server
from bench.over_http import NEW_CUSTOMERS, Ingest, Keyed
from bench.rows import Row, Target
from bench.subjects import large_order
from bench.suites import FULL_STORES, KEY_STORES
from bench.suites.peers import BARE, bare

_SMALL, _LARGE = 1000, 100_000


def rows() -> Iterator[Row]:
    for group in (_doors, _server, _functions, _jobs, _records, _commands):
        yield from (replace(row, name=f"width/{row.name}") for row in group())


def _doors() -> Iterator[Row]:
    """With one connection, the time that a door adds is what a lone request waits for it."""
    on_gunicorn = partial(app, server="gunicorn")
    doors = {
        "asgi": (partial(app, "apps:onceward_asgi"), "apps:starlette", "uvicorn"),
        "wsgi": (partial(on_gunicorn, "apps:onceward_wsgi"), "apps:flask", "gunicorn"),
        "django": (partial(on_gunicorn, "apps:onceward_django"), "apps:django", "gunicorn"),
        "proxy": (our_proxy, "apps:starlette", "uvicorn"),
    }
    works = {
        "1": Keyed(connections=1),
        "64": Keyed(),
        "1mb": Keyed(connections=1, body=json.dumps(large_order())),
    }
    for door, (launch, bare_app, server) in doors.items():
        for name, work in works.items():
            ours = over_http.contender(launch, "sqlite", work)
            contenders = [ours, bare(bare_app, work, server=server)]
            yield Row(f"{door}/{name}/sqlite", "requests", contenders, [Target(BARE)])


def _server() -> Iterator[Row]:
    works = {
        "post/new": ("requests", NEW_CUSTOMERS),
        "post/replay": ("requests", replace(NEW_CUSTOMERS, replays=True)),
        "ingest/1": ("events", Ingest(events=1)),
        "ingest/1mb": ("events", Ingest(events=5000, connections=4)),
    }
    for name, (unit, work) in works.items():
        for store in FULL_STORES:
            yield Row(f"{name}/{store}", unit, [over_http.contender(our_server, store, work)])


def _functions() -> Iterator[Row]:
    decorator = partial(_calls, subject="functions:blocking", library="onceward", replays=False)
    yield from decorator("decorator/64-threads", "calls", stores=KEY_STORES, callers=64)
    yield from decorator("decorator/1mb", "calls", stores=["sqlite"], callers=1, large=True)


def _jobs() -> Iterator[Row]:
    yield from _calls("jobs/one-at-a-time", "jobs", "jobs:onceward_one_at_a_time")
    yield from _calls("jobs/single", "jobs", "jobs:onceward")
    yield from _calls("jobs/batched", "jobs", "jobs:onceward", batch=100)


def _records() -> Iterator[Row]:
    for aliases in (1, 2000):
        name = f"customers/create/{aliases}-aliases"
        yield from _calls(name, "customers", "library:create_customers", aliases=aliases)
    name = "customers/replace/2000-aliases"
    yield from _calls(name, "calls", "library:replace_aliases", aliases=2000)
    yield from _calls("resources/16-threads", "resources", "library:create_resources", callers=16)
    yield from _calls("search/1", "ids", "library:search", stored=_SMALL, ids=1)
    yield from _calls("search/1000", "ids", "library:search", stored=_LARGE, ids=1000)
    yield from _calls("feed", "events", "library:read_feed", stored=_LARGE)


def _commands() -> Iterator[Row]:
    python = in_process.contender(
        "commands:start_up", "sqlite", "python -c pass", BARE, arguments=["-c", "pass"]
    )
    commands = {
        "import": (["-c", "import onceward"], ""),
        "help": (["-m", "onceward", "--help"], "serve"),
    }
    for name, (arguments, prints) in commands.items():
        ours = in_process.contender(
            "commands:start_up", "sqlite", arguments=arguments, prints=prints
        )
        yield Row(f"start/{name}", "starts", [ours, python])


def _calls(
    name: str, unit: str, subject: str, stores: Any = FULL_STORES, **options: Any
) -> Iterator[Row]:
    for store in stores:
        yield Row(f"{name}/{store}", unit, [in_process.contender(subject, store, **options)])
