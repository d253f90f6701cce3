"""Everything else that users call, on small and large inputs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from bench import in_process, over_http
from bench.filled import Filled
from bench.launch import app, our_proxy, our_server
from bench.over_http import NEW_CUSTOMERS, Ingest, Keyed, Page
from bench.rows import Row, Target
from bench.subjects import key, large_order
from bench.subjects.functions import ENCRYPTION_KEY
from bench.suites import FULL_STORES, KEY_STORES
from bench.suites.peers import BARE, bare

_SMALL, _LARGE = 1000, 100_000


def rows() -> Iterator[Row]:
    groups = _guards(), _server(), _functions(), _encryption(), _jobs(), _records(), _commands()
    for row in chain(*groups, *map(_reading, FULL_STORES)):
        yield replace(row, name=f"width/{row.name}")


def _guards() -> Iterator[Row]:
    """With one connection, the time that a guard adds is what a lone request waits for it."""
    on_gunicorn = partial(app, server="gunicorn")
    guards = {
        "asgi": (partial(app, "apps:onceward_asgi"), "apps:starlette", "uvicorn"),
        "caller": (partial(app, "apps:onceward_asgi_caller"), "apps:starlette", "uvicorn"),
        "wsgi": (partial(on_gunicorn, "apps:onceward_wsgi"), "apps:flask", "gunicorn"),
        "django": (partial(on_gunicorn, "apps:onceward_django"), "apps:django", "gunicorn"),
        "proxy": (our_proxy, "apps:starlette", "uvicorn"),
    }
    works = {
        "1": Keyed(connections=1),
        "64": Keyed(),
        "1mb": Keyed(connections=1, body=json.dumps(large_order())),
    }
    for guard, (launch, bare_app, server) in guards.items():
        for name, work in works.items():
            ours = over_http.contender(launch, "sqlite", work)
            contenders = [ours, bare(bare_app, work, server=server)]
            targets = [Target(BARE)]
            if (guard, name) == ("proxy", "64"):
                targets.append(Target(at_least=4000))
            yield Row(f"{guard}/{name}/sqlite", "requests", contenders, targets)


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
    for store in FULL_STORES:
        transfers = partial(in_process.contender, "library:atomic", store)
        contenders = [transfers(), transfers("bare transaction", BARE, guarded=False)]
        yield Row(f"atomic/new/{store}", "transactions", contenders, [Target(BARE)])
        yield Row(f"atomic/replay/{store}", "transactions", [transfers(replays=True)])


def _encryption() -> Iterator[Row]:
    plain = "unencrypted"
    targets = [Target(plain, 0.9)]
    for store in KEY_STORES:
        for callers, style in ((1, "functions:blocking"), (64, "functions:concurrent")):
            calls = partial(in_process.contender, style, store, callers=callers, replays=False)
            contenders = [calls(library="encrypted"), calls(plain, plain, library="onceward")]
            yield Row(f"encryption/keys/{callers}/{store}", "calls", contenders, targets)
    encrypting = partial(our_server, ONCEWARD_ENCRYPTION_KEYS=ENCRYPTION_KEY)
    decrypted = partial(over_http.stored_events, keys=[ENCRYPTION_KEY])
    for store in FULL_STORES:
        contenders = [
            over_http.contender(encrypting, store, Ingest(effects=decrypted)),
            over_http.contender(our_server, store, Ingest(), plain, plain),
        ]
        yield Row(f"encryption/ingest/{store}", "events", contenders, targets)


def _jobs() -> Iterator[Row]:
    for row in _calls("jobs/one-at-a-time", "jobs", "jobs:onceward_one_at_a_time"):
        yield replace(row, targets=[Target(at_least=1000)])
    yield from _calls("jobs/single", "jobs", "jobs:onceward", stores=["sqlite"])
    yield from _calls("jobs/batched", "jobs", "jobs:onceward", stores=["sqlite"], batch=100)


def _records() -> Iterator[Row]:
    for aliases in (1, 2000):
        name = f"customers/create/{aliases}-aliases"
        yield from _calls(name, "customers", "library:create_customers", aliases=aliases)
    name = "customers/replace/2000-aliases"
    yield from _calls(name, "calls", "library:replace_aliases", aliases=2000)
    yield from _calls("resources/16-threads", "resources", "library:create_resources", callers=16)


def _reading(kind: str) -> Iterator[Row]:
    small, large = Filled(kind, "everything", _SMALL), Filled(kind, "everything", _LARGE)

    def row(name: str, unit: str, subject: str, store: Filled, **options: Any) -> Row:
        ours = in_process.contender(subject, store, stored=store.count, **options)
        return Row(f"{name}/{kind}", unit, [ours])

    yield row("search/1-of-1000", "ids", "library:search", small, ids=1)
    yield row("search/1000-of-100000", "ids", "library:search", large, ids=1000)
    yield row("feed/100000", "events", "library:read_feed", large)
    for store in (small, large):
        yield row(f"totals/{store.count}", "events", "library:totals", store)
    for format, store in (("jsonl", small), ("jsonl", large), ("csv", large)):
        name = f"export/{format}/{store.count}"
        yield row(name, "events", "commands:export_events", store, format=format)
    status = {"arguments": ["-m", "onceward", "status"], "prints": "running"}
    ours = in_process.contender("commands:start_up", large, **status)
    yield Row(f"start/status/{kind}", "starts", [ours])
    pages = {
        "console/overview": Page("/console", "Show as a table"),
        "console/keys": Page("/console/keys?state=done", "-4000-8000-"),
        "console/usage": Page("/console/usage", "customer-1"),
        "console/jobs": Page("/console/jobs", "no_op"),
        "console/search": Page(f"/console/search?q={key(7)}", "customer-7"),
        "metrics": Page("/metrics", str(_LARGE)),
    }
    for name, page in pages.items():
        yield Row(f"{name}/{kind}", "pages", [over_http.contender(our_server, large, page)])


def _commands() -> Iterator[Row]:
    for format, count in (("jsonl", _SMALL), ("jsonl", _LARGE), ("csv", _LARGE)):
        name = f"import/{format}/{count}"
        yield from _calls(name, "events", "commands:import_events", format=format, count=count)
    copies = ("events", 1_000_000, FULL_STORES, 100_000), ("keys", 200_000, KEY_STORES, 20_000)
    for what, count, stores, rate in copies:
        for row in _calls(f"copy/{what}", what, "commands:copy", stores, what=what, count=count):
            yield replace(row, targets=[Target(at_least=rate)])
    starting = partial(in_process.contender, "commands:start_up", "sqlite")
    python = starting("python -c pass", BARE, arguments=["-c", "pass"])
    ours = starting(arguments=["-c", "import onceward"])
    yield Row("start/import", "starts", [ours, python])
    ours = starting(arguments=["-m", "onceward", "--help"], prints="serve")
    yield Row("start/help", "starts", [ours])


def _calls(
    name: str, unit: str, subject: str, stores: Sequence[str] = FULL_STORES, **options: Any
) -> Iterator[Row]:
    for store in stores:
        yield Row(f"{name}/{store}", unit, [in_process.contender(subject, store, **options)])
