"""Time Onceward and its peers side by side, and check their answers.

    make bench
    make bench ARGS="peers --rows 'asgi/*/sqlite' ingest --only-us"
    make bench ARGS="peers --chart docs/performance.svg"

The exit status is 1 if a contender failed or answered wrongly. A missed target is only reported.
"""

import argparse
import json
import shutil
import signal
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from bench import chart, report, rows
from bench.stage import ROOT, Stage, peers_python
from bench.suites import growth, peers, servers, width


@dataclass(frozen=True)
class Suite:
    rows: Callable[[argparse.Namespace], Iterable[rows.Row]]
    seconds: float
    rounds: int
    slow_disk: bool = False


SUITES = {
    "peers": Suite(lambda options: peers.rows(), 5, 3),
    "slow-disk": Suite(lambda options: peers.slow_disk_rows(), 5, 2, slow_disk=True),
    "growth": Suite(lambda options: growth.rows(options.ids, options.keys), 15, 1),
    "width": Suite(lambda options: width.rows(), 5, 2),
    "servers": Suite(lambda options: servers.rows(), 5, 3),
}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", default=["peers"], metavar="SUITE", help=", ".join(SUITES))
    add("--rows", nargs="+", default=["*"], metavar="PATTERN", help="part of a name; * is any text")
    add("--list", action="store_true", help="name the rows, and run nothing")
    add("--only-us", action="store_true", help="skip the peers")
    add("--seconds", type=_positive(float), help="how long a contender runs in each round")
    add("--rounds", type=_positive(int), help="the median of these is reported")
    add("--ids", type=_positive(int), default=20_000_000, help="event ids that growth stores")
    add("--keys", type=_positive(int), default=10_000_000, help="keys that growth stores")
    add("--postgres", action="append", default=[], metavar="NAME=VALUE", help="a server setting")
    add("--json", type=Path, default=ROOT / "build/bench.json", metavar="FILE")
    add("--chart", type=Path, default=ROOT / "build/bench.svg", metavar="FILE")
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)}: choose from {', '.join(SUITES)}")
    if not any(chosen(SUITES[name], options) for name in options.suites):
        parser.error("no row of these suites matches --rows: see --list")
    if not options.list and not shutil.which("wrk"):
        parser.error("wrk is missing: apt-get install wrk")
    return options


def _positive(kind: type) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise ValueError(text)
        return value

    return positive_number


def chosen(suite: Suite, options: argparse.Namespace) -> list[rows.Row]:
    patterns = [f"*{pattern}*" for pattern in options.rows]
    return [r for r in suite.rows(options) if any(fnmatchcase(r.name, p) for p in patterns)]


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    plan = [(SUITES[name], chosen(SUITES[name], options)) for name in options.suites]
    every_row = [row for _, suite_rows in plan for row in suite_rows]
    if options.list:
        print(*(row.name for row in every_row), sep="\n")
        return 0
    if not options.only_us and any(c.is_peer for row in every_row for c in row.contenders):
        peers_python()

    machine = report.machine()
    print(", ".join(f"{name} {value}" for name, value in machine.items()), end="\n\n")
    print(report.HEADER, flush=True)
    results, documents = [], []
    for suite, suite_rows in plan:
        seconds, rounds = options.seconds or suite.seconds, options.rounds or suite.rounds
        with Stage(seconds, slow_disk=suite.slow_disk, postgres_settings=options.postgres) as stage:
            for row in suite_rows:
                results.append(result := rows.run(row, stage, rounds, options.only_us))
                documents.append(report.document(result) | {"seconds": seconds})
                print(*report.lines(result), sep="\n", flush=True)
                # After every row, so that a run that is cut short leaves what it has.
                whole = {"machine": machine, "postgres": options.postgres, "rows": documents}
                _write(options.json, json.dumps(whole, indent=1))
                _write(options.chart, chart.draw(results))

    failures = [(r.row.name, *error) for r in results for error in r.errors.items()]
    for row_name, contender, cause in failures:
        print(f"\n{row_name}: {contender} failed.\n{cause}", file=sys.stderr)
    return 1 if failures else 0


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers are stopped.
    sys.exit(main())
