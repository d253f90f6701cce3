"""The processes that faults strike: python -m torture.target ROLE.

Each effect is a line written to a pipe that the checker reads, so it owes nothing to the store.
"""

import asyncio
import json
import logging
import os
import random
import secrets
import signal
import sqlite3
import sys
import threading
import time
from contextlib import closing
from functools import cache

import psycopg
import uvicorn
from starlette.responses import JSONResponse

from onceward import Onceward, OncewardError, current
from onceward._apps.cli import app as cli
from onceward.asgi import IdempotencyMiddleware
from torture.sabotage import SABOTAGES

LEASE_SECONDS = 2
REPOSITORY, JOB_TYPE = "torture", "work"


@cache
def _effects():
    return os.open(os.environ["TORTURE_EFFECTS"], os.O_WRONLY)


def note(*words):
    os.write(_effects(), f"{' '.join(words)}\n".encode())


def effect(key, kind="effect"):
    """Do the thing that must happen once. The nonce ties a reply to this very run."""
    nonce = secrets.token_hex(6)
    note(kind, key, nonce)
    return {"nonce": nonce}


def note_worker(key):
    note("worker", key, os.environ["TORTURE_PORT"])


def key_of(scope):
    return dict(scope["headers"])[b"idempotency-key"].decode()


async def charge(scope, receive, send):
    await receive()
    key = key_of(scope)
    if key.endswith("77"):
        await asyncio.sleep(0.05)
    done = effect(key)
    if key.endswith("33"):
        await asyncio.sleep(0.05)
    await JSONResponse(done, 402 if key.endswith("9") else 200)(scope, receive, send)


async def rerunnable(scope, receive, send):
    # A takeover is slow, so that the owner it replaced wakes up while it still runs.
    recovering = current().recovering
    if not recovering:
        note_worker(key_of(scope))
    done = effect(key_of(scope), "takeover" if recovering else "effect")
    await asyncio.sleep(LEASE_SECONDS * 1.5 if recovering else 0.02)
    await JSONResponse(done)(scope, receive, send)


def refusal(error):
    return JSONResponse({"code": error.code}, error.status)


def impatient(once):
    """Half of its calls are cancelled at some moment, most often while the claim is on its way."""

    @once.idempotent("impatient", key=lambda key: key, lease=LEASE_SECONDS, wait=1)
    async def work(key: str) -> dict:
        done = effect(key)
        if key.endswith("7"):
            await asyncio.sleep(0.01)
        return done

    async def app(scope, receive, send):
        try:
            async with asyncio.timeout(random.choice([None, 10 ** random.uniform(-4, -1)])):
                reply = JSONResponse(await work(key_of(scope)))
        except TimeoutError:
            reply = JSONResponse({"code": "cancelled"}, 504)
        except OncewardError as error:
            reply = refusal(error)
        await reply(scope, receive, send)

    return app


def connect(url):
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        connection.execute("PRAGMA synchronous = FULL")
        return connection
    return psycopg.connect(url, autocommit=True, connect_timeout=5, target_session_attrs="primary")


def ledger(once, url):
    local = threading.local()
    mark, begin = ("?", "BEGIN IMMEDIATE") if url.startswith("sqlite") else ("%s", "BEGIN")

    def transfer(key):
        connection = getattr(local, "connection", None) or connect(url)
        local.connection = None
        try:
            connection.execute(begin)
            with once.atomic(connection, "transfer", key=key, wait=1) as attempt:
                if not attempt.replayed:
                    nonce = secrets.token_hex(6)
                    connection.execute(f"INSERT INTO ledger VALUES ({mark}, {mark})", (key, nonce))
                    attempt.result = {"nonce": nonce}
            connection.execute("COMMIT")
        except BaseException:
            connection.close()
            raise
        local.connection = connection
        return attempt.result

    async def app(scope, receive, send):
        try:
            reply = JSONResponse(await asyncio.to_thread(transfer, key_of(scope)))
        except OncewardError as error:
            reply = refusal(error)
        # PostgreSQL reports a file size limit, which stands for a full disk, as an internal error.
        except (sqlite3.OperationalError, psycopg.OperationalError, psycopg.errors.InternalError_):
            reply = JSONResponse({"code": "database_down"}, 503)
        await reply(scope, receive, send)

    return app


def read_ledger(url):
    with closing(connect(url)) as connection:
        return connection.execute("SELECT key, nonce FROM ledger").fetchall()


def serve_app(url, port):
    once = Onceward(url)
    options = {"once": once, "lease": LEASE_SECONDS, "wait": 1}
    routes = {
        "/charge": IdempotencyMiddleware(charge, **options),
        "/rerun": IdempotencyMiddleware(rerunnable, on_crash="rerun", **options),
        "/impatient": impatient(once),
        "/transfer": ledger(once, url),
    }

    async def app(scope, receive, send):
        await routes[scope["path"]](scope, receive, send)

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
