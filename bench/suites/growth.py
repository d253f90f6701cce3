"""A large store against an empty one."""

import itertools
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from functools import partial

import psycopg

from bench import in_process, over_http
from bench.filled import Filled
from bench.launch import app, our_server
from bench.over_http import Ingest, Keyed, stored_events
from bench.rows import US, Contender, Row, Sample, Target
from bench.stage import Stage, Store
from bench.subjects import expect
from bench.suites import FULL_STORES
from onceward import Onceward
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward.testing import Clock

EMPTY = "empty"
TENTH = "a tenth of the events"

_MEMORY = Target(figure="peak_mb", at_most=300)
_MIDDLEWARE = partial(app, "apps:onceward_asgi")
#: A process begins to sweep about a second after it first uses its store.
_KEYED = Keyed(warm_seconds=1.5)
#: Each sweep moves the clock past the keys that the one before it left.
_DAYS_AHEAD = itertools.count(2, 2)


def rows(ids: int, keys: int) -> Iterator[Row]:
    for kind in FULL_STORES:
        empty = over_http.contender(our_server, kind, Ingest(), "empty store", EMPTY)
        full = Contender(f"{US}, {ids:,} ids", partial(_ingest, Filled(kind, "events", ids)))
        targets = [Target(EMPTY, 0.5), _MEMORY]
        if kind == "sqlite":
            targets.append(Target(figure="index_bytes_an_id", at_most=32))
        yield Row(f"growth/ingest/{kind}", "events", [full, empty], targets)

        yield from _totals(kind, ids)

        filled = Filled(kind, "keys", keys)
        empty = over_http.contender(_MIDDLEWARE, kind, _KEYED, "empty store", EMPTY)
        targets = [Target(EMPTY, 0.8), Target(EMPTY, at_most=2, figure="p99_ms"), _MEMORY]
        for name, measure in (("keys", _keys), ("sweep", _keys_during_a_sweep)):
            full = Contender(f"{US}, {keys:,} keys", partial(measure, filled))
            yield Row(f"growth/{name}/{kind}", "requests", [full, empty], targets)


def _totals(kind: str, events: int) -> Iterator[Row]:
    large, small = Filled(kind, "month", events), Filled(kind, "month", events // 10)
    ask = partial(in_process.contender, "library:ask")
    for name in ("small-customer-month", "customer-month", "customer-day", "everyone-day"):
        contenders = [
            ask(large, f"{US}, {events:,} events", question=name),
            ask(small, TENTH, TENTH, question=name),
        ]
        targets = [Target(at_least=10), Target(TENTH, 0.5)]
        yield Row(f"growth/totals/{name}/{kind}", "questions", contenders, targets)


def _ingest(filled: Filled, stage: Stage) -> Sample:
    store = filled(stage)
    sample = over_http.measure(our_server, filled, Ingest(), stage)
    bytes_an_id = _index_bytes(store) / stored_events(None, store)
    return sample | filled.figures | {"index_bytes_an_id": bytes_an_id}


def _index_bytes(store: Store) -> int:
    if store.url.startswith("sqlite"):
        with closing(sqlite3.connect(store.url.removeprefix("sqlite:///"))) as connection:
            return connection.execute(
                """SELECT sum(pgsize) FROM sqlite_schema s JOIN dbstat('main', 1) USING (name)
                WHERE s.tbl_name LIKE '%event_ids%'"""
            ).fetchone()[0]
    with psycopg.connect(store.url) as connection:
        return connection.execute(
            """SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
            WHERE relkind = 'r' AND relname LIKE '%event_ids%'"""
        ).fetchall()[0][0]


def _keys(filled: Filled, stage: Stage) -> Sample:
    return over_http.measure(_MIDDLEWARE, filled, _KEYED, stage) | filled.figures


def _keys_during_a_sweep(filled: Filled, stage: Stage) -> Sample:
    """With the clock moved on, every stored key has expired, and the process sweeps by itself."""
    store = filled(stage)
    before = _stored_keys(store)
    with Onceward(store.url) as once:
        Clock(once).advance(timedelta(days=next(_DAYS_AHEAD)))
    try:
        sample = over_http.measure(_MIDDLEWARE, filled, _KEYED, stage)
        new = _stored_keys(store)
    finally:
        with Onceward(store.url) as once:
            run_blocking(internals(once).store.write(lambda tx: tx.set_clock(0, None)))
    swept = before + new - _stored_keys(store)
    expect("keys swept, so that the sweep began and did not end", swept, range(1, before))
    return sample | {"keys_swept": swept}


def _stored_keys(store: Store) -> int:
    """Those that have not expired."""
    with Onceward(store.url) as once:
        return run_blocking(
            internals(once).store.read(lambda tx: tx.keys.count(once.org_name, "done"))
        )
