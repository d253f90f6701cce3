"""Work that is timed over HTTP: the servers to start, the loads, and the checks of each."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import httpx

from bench import wrk
from bench.rows import US, Contender, Sample
from bench.stage import Stage, Store, start
from bench.subjects import ORDER, expect, key
from bench.wrk import Server
from onceward import Onceward
from onceward.waiting import run_blocking
from tests.support import processes

#: Long enough for pools to fill and statements to be prepared.
_WARM_SECONDS = 0.2
_REPLAYED_KEYS = 200
_RESENT_KEYS = 10

Launch = Callable[[Store], AbstractContextManager[Server]]


@contextmanager
def app(subject: str, store: Store, *, is_peer: bool = False, **spec: Any) -> Iterator[Server]:
    """One process that serves a subject's application."""
    port = processes.free_port()
    spec |= {"subject": subject, "url": store.url, "port": port}
    with start("serve", spec, is_peer=is_peer) as process:
        process.wait_for_port(port)
        yield Server(f"http://127.0.0.1:{port}", [process.popen.pid], store.pid)


@contextmanager
def our_server(store: Store) -> Iterator[Server]:
    with processes.serve(store.url) as process:
        yield Server(process.address, [process.popen.pid], store.pid)


def client_of(server: Server) -> httpx.Client:
    return httpx.Client(
        base_url=server.address, headers=wrk.HEADERS, timeout=60, trust_env=False, verify=False
    )


def handler_runs(client: httpx.Client, store: Store) -> int:
    return int(client.get("/count").raise_for_status().text)


def stored_events(client: httpx.Client, store: Store) -> int:
    with Onceward(store.url) as once:
        return run_blocking(once.store.read(lambda tx: tx.events.head(once.org_name)))


@dataclass(frozen=True)
class Keyed:
    """POSTs that each have an Idempotency-Key: a new one, or one that was used before."""

    replays: bool = False
    connections: int = 64
    path: str = "/charges"
    body: str = json.dumps(ORDER)
    #: Text that each reply holds.
    reply: str = "charge"
    effects: Callable[[httpx.Client, Store], int] = handler_runs
    #: False for a bare application, which runs every request.
    guarded: bool = True
    warm_seconds: float = _WARM_SECONDS

    def __call__(self, server: Server, store: Store, seconds: float) -> Sample:
        load = partial(wrk.load, server, self.path, self.connections, body=self.body)
        # A store may be used again, so each run has keys of its own.
        warm_tag, tag = f"w{time.time_ns() % 16**8:x}", f"{time.time_ns() % 16**8:x}"
        with client_of(server) as client:
            before = self.effects(client, store)
            if self.replays:
                for number in range(_REPLAYED_KEYS):
                    self._post(client, key(number, tag))
                load = partial(load, expect=self.reply, tag=tag, cycle=_REPLAYED_KEYS)
                load(self.warm_seconds)
                tally = load(seconds)
                expect("replays", tally.replayed, tally.answered)
                expect("effects", self.effects(client, store) - before, _REPLAYED_KEYS)
                return tally.sample

            first = self._post(client, key(0, f"first{tag}"))
            warm = load(self.warm_seconds, expect=self.reply, tag=warm_tag)
            _wait_until_idle(server)
            tally = load(seconds, expect=self.reply, tag=tag)
            _wait_until_idle(server)
            expect("replays", tally.replayed, 0)
            effects = self.effects(client, store)
            expect("effects", effects - before - 1, _between(warm, tally))
            if self.guarded:
                expect("a replay", self._post(client, key(0, f"first{tag}")), first)
                # wrk makes request 0 only to look at it.
                for number in range(1, min(_RESENT_KEYS, tally.answered // 2)):
                    self._post(client, key(number, tag))
                expect("effects of retries", self.effects(client, store) - effects, 0)
            return tally.sample

    def _post(self, client: httpx.Client, key: str) -> bytes:
        reply = client.post(self.path, content=self.body, headers={"Idempotency-Key": key})
        return reply.raise_for_status().content


@dataclass(frozen=True)
class Ingest:
    """Batches of events with new random ids, each event about 200 bytes."""

    events: int = 100
    connections: int = 32
    effects: Callable[[httpx.Client, Store], int] = stored_events

    def __call__(self, server: Server, store: Store, seconds: float) -> Sample:
        event = {
            "transaction_id": "",
            "customer_id": ORDER["customer"],
            "event_type": "api_call",
            "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "properties": {"region": "eu-west-1", "tokens": 1234},
        }
        after_id = json.dumps(event, separators=(",", ":")).removeprefix('{"transaction_id":"')
        load = partial(wrk.load, server, "/v1/ingest", self.connections, body=after_id)
        load = partial(load, events=self.events, expect=f'"accepted":{self.events},')
        with client_of(server) as client:
            before = self.effects(client, store)
            probe = [event | {"transaction_id": str(time.time_ns())}]
            post = partial(client.post, "/v1/ingest", json=probe)
            expect("a new event", post().json(), {"accepted": 1, "duplicates": 0})
            warm = load(_WARM_SECONDS)
            _wait_until_idle(server)
            tally = load(seconds)
            expect("the same event", post().json(), {"accepted": 0, "duplicates": 1})
            stored = self.effects(client, store) - before - 1
            expect("stored events", stored, _between(warm, tally, each=self.events))
        return tally.sample


def contender(
    launch: Launch,
    kind: str,
    work: Callable[[Server, Store, float], Sample],
    name: str = US,
    group: str = US,
    is_peer: bool = False,
) -> Contender:
    return Contender(name, partial(measure, launch, kind, work), group, is_peer)


def measure(
    launch: Launch, kind: str | Store, work: Callable[[Server, Store, float], Sample], stage: Stage
) -> Sample:
    with stage.store(kind) as store, launch(store) as server:
        sample = work(server, store, stage.seconds)
    expect("some requests were answered in time", sample["rate"] > 0, True)
    return sample


def _between(*tallies: wrk.Tally, each: int = 1) -> range:
    """How many effects there may be: those of all answered requests, at most of all sent."""
    answered, sent = sum(t.answered for t in tallies), sum(t.sent for t in tallies)
    return range(answered * each, sent * each + 1, each)


def _wait_until_idle(server: Server) -> None:
    """Let the requests that wrk walked out on come to their end."""
    for _ in range(100):
        before = wrk.cpu_seconds(server)
        time.sleep(0.05)
        if wrk.cpu_seconds(server) == before:
            return
