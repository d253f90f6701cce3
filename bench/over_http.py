"""Work that is timed over HTTP: the loads, and the checks of each."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import httpx

from bench import wrk
from bench.launch import Launch
from bench.rows import US, Contender, Sample
from bench.stage import Stage, Store, StoreChoice
from bench.subjects import ORDER, expect, key
from bench.wrk import Server
from onceward import Onceward
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from tests.support.processes import TOKEN

#: Long enough for pools to fill and statements to be prepared.
_WARM_SECONDS = 0.2
_REPLAYED_KEYS = 200
_RESENT_KEYS = 10

Effects = Callable[[Server, Store], int]
Work = Callable[[Server, Store, float], Sample]
Post = Callable[[str], httpx.Response]


def client_of(server: Server) -> httpx.Client:
    """It speaks only plain HTTP, so it is spared the loading of certificates."""
    return httpx.Client(
        base_url=server.address, headers=wrk.HEADERS, timeout=60, trust_env=False, verify=False
    )


def counted_by_the_app(server: Server, store: Store) -> int:
    with client_of(server) as client:
        return int(client.get("/count").raise_for_status().text)


def stored_events(server: Server | None, store: Store, keys: Sequence[str] = ()) -> int:
    with Onceward(store.url, encryption_keys=keys) as once:
        return run_blocking(internals(once).store.read(lambda tx: tx.events.head(once.org_name)))


def stored_customers(server: Server | None, store: Store) -> int:
    with Onceward(store.url) as once:
        count = len((page := once.customers.list(limit=10_000)).items)
        while page.next:
            count += len((page := once.customers.list(after=page.next, limit=10_000)).items)
        return count


@dataclass(frozen=True)
class Keyed:
    """POSTs that each have an Idempotency-Key: a new one, or one that was used before."""

    replays: bool = False
    connections: int = 64
    path: str = "/charges"
    body: str = json.dumps(ORDER)
    #: Text that each reply holds.
    reply: str = "charge"
    effects: Effects = counted_by_the_app
    #: False for a bare application, which runs every request.
    guarded: bool = True
    #: If set, a retry is expected to get this error status. It must still not run.
    refuses_retries_with: int | None = None
    warm_seconds: float = _WARM_SECONDS

    def __call__(self, server: Server, store: Store, seconds: float) -> Sample:
        # A store may be used again, so each run has keys of its own.
        tag = secrets.token_hex(4)
        with client_of(server) as client:

            def post(key: str) -> httpx.Response:
                return client.post(self.path, content=self.body, headers={"Idempotency-Key": key})

            time_it = self._time_replays if self.replays else self._time_new_keys
            return time_it(server, store, seconds, tag, post)

    def _time_replays(
        self, server: Server, store: Store, seconds: float, tag: str, post: Post
    ) -> Sample:
        before = self.effects(server, store)
        for number in range(_REPLAYED_KEYS):
            post(key(number, tag)).raise_for_status()
        self._load(server, self.warm_seconds, tag=tag, cycle=_REPLAYED_KEYS)
        tally = self._load(server, seconds, tag=tag, cycle=_REPLAYED_KEYS)
        expect("replays", tally.replayed, tally.answered)
        expect("effects", self.effects(server, store) - before, _REPLAYED_KEYS)
        return tally.sample

    def _time_new_keys(
        self, server: Server, store: Store, seconds: float, tag: str, post: Post
    ) -> Sample:
        first = post(f"first-{tag}").raise_for_status()
        before = self.effects(server, store)
        warm = self._load(server, self.warm_seconds, tag=f"warm{tag}")
        _settled(self.effects, server, store)
        tally = self._load(server, seconds, tag=tag)
        expect("replays", tally.replayed, 0)
        effects = _settled(self.effects, server, store)
        expect("effects", effects - before, _between(warm, tally))
        if not self.guarded:
            return tally.sample

        retry = post(f"first-{tag}")
        expect(
            "a retry's status", retry.status_code, self.refuses_retries_with or first.status_code
        )
        if retry.is_success:
            expect("a replay", retry.content, first.content)
        # wrk makes request 0 only to look at it.
        for number in range(1, min(_RESENT_KEYS, tally.answered // 2)):
            post(key(number, tag))
        expect("effects of retries", self.effects(server, store) - effects, 0)
        return tally.sample

    def _load(self, server: Server, seconds: float, **keys: Any) -> wrk.Tally:
        script = {"body": self.body, "expect": self.reply, **keys}
        return wrk.load(server, self.path, self.connections, seconds, **script)


@dataclass(frozen=True)
class Ingest:
    """Batches of events with new random ids, each event about 200 bytes."""

    events: int = 100
    connections: int = 32
    effects: Effects = stored_events

    def __call__(self, server: Server, store: Store, seconds: float) -> Sample:
        event = {
            "transaction_id": secrets.token_hex(),
            "customer_id": ORDER["customer"],
            "event_type": "api_call",
            "timestamp": datetime.now(UTC).isoformat(),
        }
        script = {"events": self.events, "expect": f'"accepted":{self.events},'}
        load = partial(wrk.load, server, "/v1/ingest", self.connections, **script)
        with client_of(server) as client:
            before = self.effects(server, store)
            post = partial(client.post, "/v1/ingest", json=[event])
            expect("a new event", post().json()["accepted"], 1)
            warm = load(_WARM_SECONDS)
            _settled(self.effects, server, store)
            tally = load(seconds)
            expect("the same event", post().json()["duplicates"], 1)
            stored = self.effects(server, store) - before - 1
            expect("stored events", stored, _between(warm, tally, each=self.events))
        return tally.sample


@dataclass(frozen=True)
class Page:
    """One operator, signed in, who loads a page again and again."""

    path: str
    #: Text that the page has only if it shows what is stored.
    shows: str

    def __call__(self, server: Server, store: Store, seconds: float) -> Sample:
        with client_of(server) as client:
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            signed_in = client.post("/console/sign-in", data={"token": TOKEN}, headers=form)
            client.get(self.path).raise_for_status()
        cookie = signed_in.headers["set-cookie"].partition(";")[0]
        script = {"method": "GET", "cookie": cookie, "expect": self.shows}
        return wrk.load(server, self.path, 1, seconds, **script).sample


#: Our server's own keyed POST.
NEW_CUSTOMERS = Keyed(
    path="/v1/customers",
    body=json.dumps({"name": "Acme", "custom_fields": ORDER["metadata"]}),
    reply='"name":"Acme"',
    effects=stored_customers,
)


def contender(
    launch: Launch,
    kind: StoreChoice,
    work: Work,
    name: str = US,
    group: str = US,
    is_peer: bool = False,
) -> Contender:
    return Contender(name, partial(measure, launch, kind, work), group, is_peer)


def measure(launch: Launch, kind: StoreChoice, work: Work, stage: Stage) -> Sample:
    with stage.store(kind) as store, launch(store) as server:
        return work(server, store, stage.seconds)


def _between(*tallies: wrk.Tally, each: int = 1) -> range:
    """How many effects there may be: those of all answered requests, at most of all sent."""
    answered, sent = sum(t.answered for t in tallies), sum(t.sent for t in tallies)
    return range(answered * each, sent * each + 1, each)


def _settled(effects: Effects, server: Server, store: Store) -> int:
    """The count, once the requests that wrk walked out on have come to their end."""
    count = effects(server, store)
    for _ in range(300):
        time.sleep(0.1)
        if count == (count := effects(server, store)):
            break
    return count
