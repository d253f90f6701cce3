"""The processes that faults strike: python -m torture.target ROLE."""

import json
import logging
import os
import signal
import sys
import time

import uvicorn

from onceward import Onceward
from onceward._apps.cli import app as cli
from torture.effects import effect, note, note_worker
from torture.routes import LEASE_SECONDS, charge, routes
from torture.sabotage import SABOTAGES

REPOSITORY, JOB_TYPE = "torture", "work"


def serve_app(url, port):
    once = Onceward(url)
    served = routes(once)
    if not url.startswith("redis"):
        from torture import ledger  # Slow to import, so the other roles go without.

        served |= ledger.routes(once, url)

    async def app(scope, receive, send):
        await served[scope["path"]](scope, receive, send)

    listen(app, port)


def listen(app, port):
    uvicorn.run(app, host="127.0.0.1", port=port, lifespan="off", log_level="warning")


def handle(payload):
    note_worker(payload["key"])
    return effect(payload["key"])


def repository_of(once):
    repository = once.jobs.repository(REPOSITORY)
    repository.job(JOB_TYPE)(handle)
    return repository


def work(url):
    with repository_of(Onceward(url)).worker(lease=LEASE_SECONDS):
        signal.pause()


def note_deferred(record):
    """Count the replies that went out while the store was down, ahead of their record."""
    if "not stored yet" in record.getMessage():
        note("deferred", "-", "-")
    return True


def prepare():
    """Set this process up as the stage asks, and give the run's settings."""
    settings = json.loads(os.environ["TORTURE"])
    if skew := float(os.environ.get("TORTURE_SKEW", 0)):
        true_time, true_time_ns = time.time, time.time_ns
        time.time = lambda: true_time() + skew
        time.time_ns = lambda: true_time_ns() + int(skew * 1e9)
    if settings["sabotage"]:
        SABOTAGES[settings["sabotage"]]()
    printer = logging.StreamHandler()
    printer.addFilter(note_deferred)
    logging.getLogger("onceward").addHandler(printer)
    return settings


def main(role):
    settings = prepare()
    url, port = settings["url"], os.environ["TORTURE_PORT"]
    common = ["--store", url, "--port", port]
    match role:
        case "app":
            serve_app(url, int(port))
        case "upstream":
            listen(charge, int(port))
        case "worker":
            work(url)
        case "server":
            cli(["serve", *common])
        case "proxy":
            timing = [f"--lease-seconds={LEASE_SECONDS}", "--wait-seconds=1", "--timeout-seconds=3"]
            cli(["proxy", *common, *timing, "--upstream", settings["upstream"]])


if __name__ == "__main__":
    main(sys.argv[1])
