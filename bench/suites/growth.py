"""A large store against an empty one."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from functools import partial

import psycopg

from bench import in_process, over_http
from bench.launch import app, our_server
from bench.over_http import Ingest, Keyed, stored_events
from bench.rows import US, Contender, Row, Sample, Target
from bench.stage import Stage, Store
from bench.subjects import expect
from bench.suites import FULL_STORES
from onceward import Onceward
from onceward.testing import Clock
from onceward.waiting import run_blocking

EMPTY = "empty"

_MEMORY = Target(figure="peak_mb", at_most=300)
_MIDDLEWARE = partial(app, "apps:onceward_asgi")
#: A process begins to sweep about a second after it first uses its store.
_KEYED = Keyed(warm_seconds=1.5)
_LONGEST_FILL_SECONDS = 2 * 3600


def rows(ids: int, keys: int) -> Iterator[Row]:
    for kind in FULL_STORES:
        empty = over_http.contender(our_server, kind, Ingest(), "empty store", EMPTY)
        full = Contender(f"{US}, {ids:,} ids", partial(_ingest, _Filled(kind, "events", ids)))
        targets = [Target(EMPTY, 0.5), _MEMORY]
        if kind == "sqlite":
            targets.append(Target(figure="index_bytes_an_id", at_most=32))
        yield Row(f"growth/ingest/{kind}", "events", [full, empty], targets)

        filled = _Filled(kind, "keys", keys)
        empty = over_http.contender(_MIDDLEWARE, kind, _KEYED, "empty store", EMPTY)
        targets = [Target(EMPTY, 0.8), Target(EMPTY, at_most=2, figure="p99_ms"), _MEMORY]
        for name, measure in (("keys", _keys), ("sweep", _keys_during_a_sweep)):
            full = Contender(f"{US}, {keys:,} keys", partial(measure, filled))
            yield Row(f"growth/{name}/{kind}", "requests", [full, empty], targets)


class _Filled:
    """A store that is filled when first needed, and then kept for later rounds and rows."""

    def __init__(self, kind: str, what: str, count: int) -> None:
        self.kind, self.what, self.count = kind, what, count
        self._store: Store | None = None
        self.figures: Sample = {}
        self.sweeps = 0

    def on(self, stage: Stage) -> Store:
        if self._store is None:
            print(f"Filling {self.kind} with {self.count:,} {self.what}", file=sys.stderr)
            store = stage.stack.enter_context(stage.store(self.kind))
            subject, options = f"fill:{self.what}", {"count": self.count}
            fill = in_process.measure(subject, store, options, False, stage, _LONGEST_FILL_SECONDS)
            self.figures = {"filled_a_second": fill["rate"]}
            if self.kind == "postgres":  # A store that grew over weeks owes no such work.
                with psycopg.connect(store.url, autocommit=True) as connection:
                    connection.execute("VACUUM ANALYZE")
                    connection.execute("CHECKPOINT")
            self._store = store
        return self._store


def _ingest(filled: _Filled, stage: Stage) -> Sample:
    store = filled.on(stage)
    sample = over_http.measure(our_server, store, Ingest(), stage)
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


def _keys(filled: _Filled, stage: Stage) -> Sample:
    return over_http.measure(_MIDDLEWARE, filled.on(stage), _KEYED, stage) | filled.figures


def _keys_during_a_sweep(filled: _Filled, stage: Stage) -> Sample:
    """With the clock moved on, every stored key has expired, and the process sweeps by itself."""
    store = filled.on(stage)
    before = _stored_keys(store)
    # Each round moves it further, past the keys that the round before left.
    filled.sweeps += 1
    with Onceward(store.url) as once:
        Clock(once).advance(timedelta(days=2 * filled.sweeps))
    try:
        sample = over_http.measure(_MIDDLEWARE, store, _KEYED, stage)
        new = _stored_keys(store)
    finally:
        with Onceward(store.url) as once:
            run_blocking(once.store.write(lambda tx: tx.set_clock(0, None)))
    swept = before + new - _stored_keys(store)
    expect("keys swept, so that the sweep began and did not end", swept, range(1, before))
    return sample | {"keys_swept": swept}


def _stored_keys(store: Store) -> int:
    """Those that have not expired."""
    with Onceward(store.url) as once:
        return run_blocking(once.store.read(lambda tx: tx.keys.count(once.org_name, "done")))
