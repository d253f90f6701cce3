"""Serve retrying clients in every way that we offer while faults strike, then check what happened.

    make torture
    make torture ARGS="postgres --operations 20000 --faults 10"

The exit status is 1 if the checker found a violation.
"""

import argparse
import asyncio
import logging
import sys
import tempfile

import uvloop

from tests.support import citus
from torture.run import run
from torture.sabotage import SABOTAGES
from torture.stage import STORES


def main():
    parser = argparse.ArgumentParser(
        "python -m torture", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("stores", nargs="*", metavar="STORE", help=", ".join(STORES))
    parser.add_argument("--operations", type=int, default=1_000_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=60, help="give up on a store after this")
    parser.add_argument("--sabotage", choices=SABOTAGES, help="break the product on purpose")
    options = parser.parse_args()
    logging.getLogger("onceward").setLevel(logging.ERROR)  # The checker meets unknown keys.
    violated = False
    for store in options.stores or STORES:
        if store == "citus" and not citus.is_installed():
            print("citus: skipped, since the extension is not installed", flush=True)
            continue
        work = run(store, options.operations, options.faults, options.seed, options.sabotage)
        report = uvloop.run(asyncio.wait_for(work, options.minutes * 60))
        print(report, flush=True)
        if report.violations:
            violated = True
            with tempfile.NamedTemporaryFile("w", suffix=f"-{store}.log", delete=False) as log:
                log.write(report.output)
            print(f"  what the processes printed: {log.name}", flush=True)
    sys.exit(violated)


if __name__ == "__main__":
    main()
