"""A store moves twice while clients retry against it."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from onceward import InProgress, Onceward, StoreUnavailable
from tests.apps.operations.support import cli_json
from tests.store import copying
from tests.store.released.application import Application
from tests.support import citus
from tests.support.metronome import event
from tests.support.processes import eventually

_MOST_ROUNDS = 20_000


class Shop:
    """A process on each store, all running throughout. Clients try them in turn, oldest first."""

    def __init__(self, instances):
        self.effects = []
        self.acknowledged = Counter()
        self.stop = threading.Event()
        self.processes = [self._process(once) for once in instances]

    def _process(self, once):
        @once.idempotent("pay", key=lambda id: id)
        def pay(id: str) -> str:
            self.effects.append(id)
            return id

        repository = once.jobs.repository("shop")
        repository.job("ship")(lambda payload: self.effects.append(payload["id"]))
        return {
            "key": pay,
            "event": lambda id: once.org("shop").events.ingest([event(id)]),
            "job": lambda id: repository.submit("ship", id, {"id": id}),
            "grant": lambda id: (
                once.org("shop").resources.find(id)
                or once.org("shop").resources.create("grant", {}, uniqueness_key=id)
            ),
            "repository": repository,
        }

    def send(self, kind, id, reachable):
        def answered():
            for process in self.processes[: reachable()]:
                try:
                    process[kind](id)
                except (StoreUnavailable, InProgress):
                    continue
                return True
            return False

        eventually(answered, 120)

    def client(self, kind, reachable):
        for number in range(_MOST_ROUNDS):
            for repeated in (number, number // 2):
                self.send(kind, f"{kind}-{repeated}", reachable)
            self.acknowledged[kind] = number + 1
            if self.stop.wait(0.01):
                return


def test_no_effect_is_repeated_and_no_write_is_lost(request, sqlite_url, postgres_url):
    urls = [sqlite_url, postgres_url]
    if citus.is_installed():
        urls.append(request.getfixturevalue("citus_url"))
    kinds = ["key", "event", "job", "grant"]
    with Onceward(sqlite_url) as once:
        answers = copying.fill_keys(once)
        copying.fill_the_rest(once)
        shown = copying.the_rest_shown(once)
    with ExitStack() as stack:
        instances = [stack.enter_context(Onceward(url)) for url in urls]
        shop = Shop(instances)
        clients = stack.enter_context(ThreadPoolExecutor(len(kinds)))
        stack.callback(shop.stop.set)
        deployed = []
        running = [clients.submit(shop.client, kind, lambda: len(deployed)) for kind in kinds]
        for number, url in enumerate(urls):
            deployed.append(url)
            stack.enter_context(shop.processes[number]["repository"].worker())
            before = shop.acknowledged.copy()
            eventually(lambda b=before: all(shop.acknowledged[k] > b[k] + 10 for k in kinds), 120)
            if url != urls[-1]:
                assert cli_json(url, "copy", "--to", urls[number + 1])["abandoned"] == 0
        shop.stop.set()
        for client in running:
            client.result()

        once = instances[-1]
        ids = {kind: [f"{kind}-{n}" for n in range(shop.acknowledged[kind])] for kind in kinds}
        jobs = [shop.processes[-1]["repository"].wait(id) for id in ids["job"]]
        assert {job.status for job in jobs} == {"completed"}
        assert [shop.processes[-1]["key"](id) for id in ids["key"]] == ids["key"]
        assert sorted(shop.effects) == sorted(ids["key"] + ids["job"])
        assert [found.transaction_id for found in once.org("shop").events.feed()] == ids["event"]
        assert all(once.org("shop").resources.find(id) for id in ids["grant"])
        assert copying.the_rest_shown(once) == shown
        application = Application(once)
        assert (application.use_keys(), application.effects) == (answers, [])
