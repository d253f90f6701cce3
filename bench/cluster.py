"""What an event costs a Citus coordinator and its workers, and the cluster that a rate needs.

    python -m bench.cluster --events 300000 [--parts 8] [--batches 1000 10000]

The same events go to one plain server and to a coordinator with two workers, all on this machine.
Costs are CPU time, so it matters little that the nodes share their cores. Sweeping is counted too,
since in a steady state every id is forgotten once. It needs the Citus extension.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psycopg

from bench.subjects import expect
from bench.usage import cpu_seconds
from onceward import Onceward
from onceward._store.urls import open_backend
from onceward.testing import Clock
from tests.support import citus
from tests.support.postgres import Postgres

WINDOW_SECONDS = 34 * 86400
_SETTINGS = ("shared_buffers=512MB", "max_wal_size=4GB")


class Cost(NamedTuple):
    """For each event. The first of each pair is the server that the URL names."""

    ingest_us: tuple[float, float]
    sweep_us: tuple[float, float]
    id_bytes: float
    event_bytes: float


def measure(url: str, nodes: list[Postgres], events: int, batch: int) -> Cost:
    def used_since(before: tuple[float, float] = (0, 0)) -> tuple[float, float]:
        first, *others = (cpu_seconds(_postmaster(node)) * 1e6 / events for node in nodes)
        return first - before[0], sum(others) - before[1]

    with Onceward(url) as once:
        clock = Clock(once)
        timestamp = clock.now().isoformat()
        before = used_since()
        for start in range(0, events, batch):
            sent = [_event(n, timestamp) for n in range(start, min(start + batch, events))]
            expect("new events accepted", once.events.ingest(sent).accepted, len(sent))
        ingest = used_since(before)
        expect("a resent batch accepted", once.events.ingest(sent).accepted, 0)
        ids = "citus_total_relation_size('onceward.event_id_parts')"
        if len(nodes) == 1:
            ids = "pg_total_relation_size('onceward.event_ids')"
        with psycopg.connect(url) as connection:
            sizes = f"SELECT {ids}, pg_total_relation_size('onceward.chunks')"
            [(id_bytes, event_bytes)] = connection.execute(sizes)
        clock.advance(WINDOW_SECONDS + 3600)
        before = used_since()
        expect("ids were forgotten", once.sweep()["event_id_chunks"] > 0, True)
        return Cost(ingest, used_since(before), id_bytes / events, event_bytes / events)


def _event(number: int, timestamp: str) -> dict[str, object]:
    return {
        "transaction_id": f"{number * 0x9E3779B97F4A7C15 % 2**64:032x}",
        "customer_id": f"customer-{number % 1000}",
        "event_type": "api_call",
        "timestamp": timestamp,
        "properties": {"tokens": number % 5000, "model": "large"},
    }


def _postmaster(node: Postgres) -> int:
    return int(Path(node.folder, "data/postmaster.pid").read_text().split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.cluster",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("--events", type=int, default=300_000, help="in each round")
    parser.add_argument("--batches", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--parts", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is reported")
    parser.add_argument("--rate", type=int, default=100_000, help="events a second to size for")
    options = parser.parse_args()
    if not citus.is_installed():
        sys.exit("The Citus extension is not installed.")
    with Postgres(*_SETTINGS) as server, citus.Citus(*_SETTINGS) as cluster:
        for batch in options.batches:
            alone, spread = [], []
            for _ in range(options.rounds):
                alone.append(measure(url := server.new_database(), [server], options.events, batch))
                server.drop_database(url)
                cluster.empty()
                with closing(open_backend(cluster.url)) as backend:
                    backend.distribute(options.parts, print)
                spread.append(measure(cluster.url, cluster.nodes, options.events, batch))
            _report(batch, alone, spread, options.rate)


def _report(batch: int, alone: list[Cost], spread: list[Cost], rate: int) -> None:
    print(f"Batches of {batch:,}: µs of CPU an event, and the cores for {rate:,} a second")
    totals = {}
    for name, costs, node in (
        ("one server", alone, 0),
        ("coordinator", spread, 0),
        ("workers", spread, 1),
    ):
        ingest = sorted(cost.ingest_us[node] for cost in costs)
        sweep = median(cost.sweep_us[node] for cost in costs)
        totals[name] = median(ingest) + sweep
        print(
            f"  {name:12} ingest {median(ingest):5.2f} ({ingest[0]:.2f} to {ingest[-1]:.2f})"
            f"   sweep {sweep:5.2f}   cores {totals[name] * rate / 1e6:.2f}"
        )
    print(f"  The coordinator does {totals['coordinator'] / totals['one server']:.0%} as much.")
    for name in ("id_bytes", "event_bytes"):
        each = median(getattr(cost, name) for cost in spread)
        terabytes = each * rate * WINDOW_SECONDS / 1e12
        print(
            f"  {name.replace('_', ' ')}: {each:.0f}, or {terabytes:.1f} TB in 34 days", flush=True
        )


if __name__ == "__main__":
    main()
