"""Writes the dumps beside it, by running a release. From the repository's root:

    mkdir release && git archive 430296b src | tar -x -C release
    PYTHONPATH=release/src python -m tests.store.released.write

Each dump has a file of what the release answered, which today's code must answer too.
"""

import json
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from onceward import Onceward
from onceward.jobs import DuplicateJobIdError
from onceward.testing import Clock
from tests.store.released.application import Application, Killed
from tests.support.metronome import ALERT, BALANCE, JAN, http_at
from tests.support.postgres import Postgres
from tests.support.processes import serve
from tests.support.redis import Redis

HERE = Path(__file__).parent


def fill_keys(once):
    Clock(once).freeze()  # The dump keeps this, so nothing in it ever expires.
    application = Application(once)
    application.use_keys(killed=True)
    with suppress(Killed):
        application.refund(killed=True)
    answers = {"refund": application.effects[-1]}
    once.close()
    Clock(once).advance(60)
    once.org("eu").keys.resolve("declined", {"reference": "r", "total": "1"}, who="ann", why="Paid")
    answers["keys"] = application.use_keys()
    return answers


def fill_the_rest(once, url):
    Application(once).transfer(url)
    _, token = once.tokens.create("app")
    retired, revoked = once.tokens.create("retired")
    once.tokens.revoke(retired.id, who="ann", why="It leaked")
    fill_jobs(once.jobs.repository("people"))
    once.resources.create("grant", {"cents": 500}, uniqueness_key="welcome")
    with serve(url) as server, http_at(server.address, token) as http:
        repeats = fill_over_http(http, Clock(once).now().isoformat())
        feed = once.events.feed(consumer="warehouse")
        next(iter(feed))
        feed.save()
        replies = [(request, http.request(**request)) for request in repeats]
    requests = [[request, reply.status_code, reply.json()] for request, reply in replies]
    return {"token": token, "revoked token": revoked, "requests": requests}


def fill_jobs(repository):
    repository.job("greet")(lambda person: {"greeting": f"Hello, {person['name']}"})
    with repository.worker():
        for id, payload in [("completed", {"name": "Ada"}), ("failed", {})]:
            repository.submit("greet", id, payload)
            repository.wait(id)
    for id in ("canceled", "queued"):
        repository.submit("greet", id, {"name": "Grace"})
    repository.cancel("canceled", who="ann", why="Sent by mistake")
    with suppress(DuplicateJobIdError):
        repository.submit("greet", "completed", {"name": "Other"})


def fill_over_http(http, now):
    """Gives requests that must be answered in the same way for good."""

    def post(path, body, **headers):
        repeats.append({"method": "POST", "url": path, "json": body, "headers": headers})
        return http.request(**repeats[-1]).raise_for_status().json()

    repeats = []
    acme = {"name": "Acme", "ingest_aliases": ["acme", "東京"]}
    customer = {"customer_id": post("/v1/customers", acme)["data"]["id"]}
    other = post("/v1/customers", {"name": "Gone"}, **{"Idempotency-Key": "k1"})["data"]["id"]
    http.post("/v1/customers/archive", json={"id": other}).raise_for_status()
    contract = customer | {"starting_at": JAN, "uniqueness_key": "contract"}
    target = customer | {"contract_id": post("/v1/contracts/create", contract)["data"]["id"]}
    post("/v2/contracts/edit", target | {"add_credits": [BALANCE], "uniqueness_key": "edit"})
    post("/v2/contracts/get", target)
    post("/v1/contracts/customerCredits/create", customer | BALANCE | {"uniqueness_key": "credit"})
    post("/v1/contracts/customerCredits/list", customer)
    post("/v1/alerts/create", customer | ALERT | {"uniqueness_key": "alert"})
    for ids in (["e1", "e2"], ["e3"]):
        event = {"customer_id": "acme", "event_type": "call", "timestamp": now}
        post(
            "/v1/ingest", [event | {"transaction_id": id, "properties": {"gb": 0.1}} for id in ids]
        )
    post("/v1/events/search", {"transactionIds": ["e1", "e3"]})
    call = {"type": "track", "messageId": "lost", "event": "call", "timestamp": now}
    http.post("/v1/track", json=call).raise_for_status()
    reads = [
        *("/v1/customers", "/v1/customers?only_archived=true", "/v1/events"),
        *("/v1/events?consumer=warehouse", "/v1/events/consumers", "/v1/events/usage?sum=gb"),
        *("/v1/events/dead-letters", "/v1/repositories/people/responses"),
        *(f"/v1/repositories/people/jobs/{id}" for id in ("completed", "failed", "queued")),
    ]
    return repeats + [{"method": "GET", "url": path} for path in reads]


def fill(name, url):
    with Onceward(url) as once:
        answers = fill_keys(once)
        if name != "redis":
            answers |= fill_the_rest(once, url)
        once.counters.flush()
        answers["new keys"] = once.counters.totals()["keys", "new"]
    (HERE / f"{name}.answers.json").write_text(json.dumps(answers) + "\n")


def write_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        fill("sqlite", f"sqlite:///{folder}/store.db")
        with closing(sqlite3.connect(f"{folder}/store.db")) as connection:
            (HERE / "sqlite.sql").write_text("\n".join(connection.iterdump()) + "\n")


def write_postgres():
    with Postgres() as server:
        fill("postgres", url := server.new_database())
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    statements = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (HERE / "postgres.sql").write_text("\n".join(statements) + "\n")


def write_redis():
    """A command a line, with each byte as the Latin-1 character of that number."""
    readers = {
        b"string": lambda name: [b"SET", name, client.get(name)],
        b"hash": lambda name: [b"HSET", name, *sum(client.hgetall(name).items(), ())],
        b"list": lambda name: [b"RPUSH", name, *client.lrange(name, 0, -1)],
        b"zset": lambda name: [
            *(b"ZADD", name),
            *sum(((b"%d" % s, m) for m, s in client.zrange(name, 0, -1, withscores=True)), ()),
        ],
    }
    with Redis() as server:
        fill("redis", server.url)
        client = server.client
        commands = [readers[client.type(name)](name) for name in sorted(client.keys())]
    lines = [json.dumps([word.decode("latin-1") for word in command]) for command in commands]
    (HERE / "redis.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write_sqlite()
    write_postgres()
    write_redis()
