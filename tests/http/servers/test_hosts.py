"""One test for every host: duplicates across workers, a graceful restart and a kill."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from signal import SIGTERM

import pytest

from onceward import Onceward
from onceward.testing import Clock
from tests.http.servers.deployments import HOSTS, ROOT, CeleryDeployment, WebDeployment
from tests.support.processes import eventually
from tests.support.redis import Redis

COPIES = 4


class Customer:
    """Sends each charge several times, and remembers its receipt."""

    def __init__(self, deployment, pool, charges):
        self._deployment = deployment
        self._pool = pool
        self._charges = charges
        self._numbers = count()
        self.receipts = {}
        self.held = []

    def send_duplicates(self):
        """New keys, in parallel and in series, until more than one worker has run some."""
        workers = set()

        def another_round():
            for send in (self._pool.map, map):
                keys = [f"paid-{next(self._numbers)}" for _ in range(5)] * COPIES
                keys.sort()
                answers = send(self._deployment.charge, keys, count())
                for key, (worker, receipt) in zip(keys, answers, strict=True):
                    assert self.receipts.setdefault(key, receipt) == receipt, key
                    workers.add(worker)
            self.assert_charged_once()
            return len(workers) > 1

        eventually(another_round, 90)
        assert len(set(self.receipts.values())) == len(self.receipts)

    def begin(self, key):
        """Start a charge that goes on until a file of its name appears."""
        self.held.append(key)
        call = self._pool.submit(self._deployment.charge, key)
        eventually(lambda: key in self._charges.read_text())
        return call

    def assert_charged_once(self):
        assert Counter(self._charges.read_text().split()) == Counter([*self.receipts, *self.held])


@pytest.fixture(params=HOSTS)
def host(request):
    return HOSTS[request.param]


@pytest.fixture
def store_url(host, request):
    return request.getfixturevalue(f"{host.store}_url")


@pytest.fixture
def deployment(host, store_url, tmp_path):
    if host.shop == "celery":
        broker = Redis()
        deployment = CeleryDeployment(host, tmp_path, store_url, BROKER_URL=broker.url)
        deployment.enter_context(broker)
    else:
        deployment = WebDeployment(host, tmp_path, store_url)
    with deployment:
        deployment.start()
        yield deployment
        print(deployment.output)


@pytest.fixture
def customer(deployment, tmp_path):
    pool = ThreadPoolExecutor(2 * COPIES)
    yield Customer(deployment, pool, tmp_path / "charges")
    pool.shutdown(wait=False, cancel_futures=True)


def test_one_effect_through_duplicates_a_restart_and_a_kill(
    host, deployment, customer, store_url, tmp_path
):
    def outlive_leases():
        with Onceward(store_url) as once:
            Clock(once).advance(3600)

    customer.send_duplicates()

    during_restart = customer.begin("held-by-restart")
    told = len(deployment.output)
    for process in deployment.processes:
        process.popen.send_signal(host.restart)
    eventually(lambda: host.stopping in deployment.output[told:])
    (tmp_path / "held-by-restart").touch()
    if host.restart is SIGTERM:
        for process in deployment.processes:
            process.popen.wait(60)
        deployment.start()
    if host.drains:
        assert deployment.charge("held-by-restart")[1] == during_restart.result()[1]
    customer.send_duplicates()
    assert "WORKER TIMEOUT" not in deployment.output

    customer.begin("held-by-kill")
    for process in deployment.processes:
        process.kill()
    deployment.start()
    outlive_leases()
    assert deployment.charge("held-by-kill")[1] == "outcome_unknown"
    deployment.charge("held-by-restart")
    assert {key: deployment.charge(key)[1] for key in customer.receipts} == customer.receipts
    customer.assert_charged_once()


def test_the_docs_list_each_host():
    listed = (ROOT / "docs/guarantees.md").read_text().lower()
    assert [host.program for host in HOSTS.values() if host.program not in listed] == []
