"""Time every page of the console, and `status`, over a large store.

    python -m bench.console sqlite postgres     # A million keys and 20 million events in each
    python -m bench.console URL                 # A store that is kept, and filled only once

Pages come over HTTP from `onceward console`. Each figure is the median and the worst of 7 tries.
"""

import argparse
import logging
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import httpx

from bench.month import Month
from bench.stage import Stage
from bench.subjects import ORDER, expect, key
from bench.subjects.fill import add_keys
from onceward import Onceward
from onceward._apps.console.rendering import url as at
from onceward._base.waiting import run_blocking
from onceward._core.events.dead_letters import DeadLetter, keep_letters
from onceward._core.instance import internals
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest
from tests.support.processes import TOKEN, eventually, free_port, python

_TRIES = 7
_KEYS_A_COMMIT = 2500
#: Of each kind of record that calls for attention.
_TROUBLES = 1000
_JOBS = 10_000


def fill(once: Onceward, keys: int, events: int) -> None:
    if not once.status().events_accepted:
        Month(once).play(events)
    for start in range(once.keys.count("done"), keys, _KEYS_A_COMMIT):
        add_keys(once, range(start, min(start + _KEYS_A_COMMIT, keys)))
    if not once.keys.count("unknown"):
        _add_troubles(once)
    once.sweep()  # The totals catch up, as they would have while the store grew.


def _add_troubles(once: Onceward) -> None:
    names = [f"trouble-{number}" for number in range(_TROUBLES)]
    repository = once.jobs.repository("bench")
    repository.job("no_op")(lambda payload: None)
    repository.submit_many([("no_op", key(number), ORDER) for number in range(_JOBS)])
    event = {"customer_id": "small", "timestamp": time.strftime("%FT%TZ", time.gmtime())}
    for copy in ("first", "second"):
        repository.submit_many([("no_op", name, {"copy": copy}) for name in names])
        once.events.ingest([{"transaction_id": id, "event_type": copy, **event} for id in names])
    # With ids of their own, since a letter is swept once its event has been accepted.
    letters = [("default", DeadLetter(f"old-{n}", "segment", "It is old.", "{}")) for n in names]
    run_blocking(internals(once).store.write(lambda tx: keep_letters(tx, letters)))
    once.events.save_cursor("billing", "1")
    for name in names:
        request = KeyRequest(("function", "charge", name), bytes(16))
        run_blocking(internals(once).engine.begin(request, KeyPolicy())).abandon()
    eventually(lambda: once.keys.count("unknown") == _TROUBLES, 120)


def pages(once: Onceward) -> dict[str, str]:
    customer = once.customers.match(["customer-7"])["customer-7"]
    return {
        "Overview": at(),
        "Keys": at("/keys"),
        "Done keys": at("/keys", state="done"),
        "Keys, with a filter that matches none": at("/keys", operation="refund"),
        "A key": at("/key", key=key(7)),
        "Releasing 500 keys: the form": at("/keys/release", state="unknown"),
        "Usage by day": at("/usage"),
        "Usage by month": at("/usage", period="month"),
        "Customers": at("/usage/customers"),
        "A customer": at("/customer", id=customer),
        "An event": at("/event", id="trouble-7"),
        "Unmatched usage": at("/usage/unmatched"),
        "Conflicts": at("/usage/conflicts"),
        "Consumers": at("/usage/consumers"),
        "Dead letters": at("/letters"),
        "A dead letter": at("/letter", number=once.events.dead_letters(limit=1)[0].number),
        "Jobs": at("/jobs"),
        "Jobs, with a filter that matches none": at("/jobs", type="other"),
        "A job": at("/job", name="trouble-7"),
        "Discards": at("/jobs/discards"),
        "Changes": at("/changes"),
        "Search for a whole key": at("/search", q=key(7)),
        "Search for the start of many ids": at("/search", q="trouble"),
        "Search for what is not there": at("/search", q="nothing"),
    }


def timings(url: str, once: Onceward) -> Iterator[tuple[str, list[float]]]:
    port = free_port()
    command = "-m", "onceward", "console", "--store", url, "--port", port
    with (
        python(*command, env={"ONCEWARD_TOKEN": TOKEN}) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):
        server.wait_for_port(port)
        http.post(at("/sign-in"), data={"token": TOKEN})

        def fetch(address: str) -> None:
            expect(f"the status of {address}", http.get(address).status_code, 200)

        for name, address in pages(once).items():
            yield name, _milliseconds(partial(fetch, address))
    yield "once.status()", _milliseconds(once.status)


def _milliseconds(ask: Callable[[], object]) -> list[float]:
    tries = []
    for _ in range(_TRIES):
        started = time.perf_counter()
        ask()
        tries.append((time.perf_counter() - started) * 1000)
    return tries


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("stores", nargs="+", metavar="STORE", help="sqlite, postgres or a URL")
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--events", type=int, default=20_000_000)
    options = parser.parse_args(arguments)
    logging.getLogger("onceward").setLevel(logging.ERROR)  # It would warn of each unknown key.
    for store in options.stores:
        with ExitStack() as stack:
            stage = stack.enter_context(Stage(seconds=0))
            url = store if "://" in store else stack.enter_context(stage.store(store)).url
            once = stack.enter_context(Onceward(url))
            fill(once, options.keys, options.events)
            print(f"{once.keys.count('done'):,} keys, {once.status().events_accepted:,} events")
            for name, tries in timings(url, once):
                print(f"{name:<40}{statistics.median(tries):>7.1f} ms{max(tries):>8.1f} ms")


if __name__ == "__main__":
    main(sys.argv[1:])
