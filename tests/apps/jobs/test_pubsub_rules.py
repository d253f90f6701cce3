"""Deadlines, dead-letter policies, permissions and passing failures, on a broker that has them."""

from itertools import islice

import pytest

from onceward import ConfigurationError, Onceward, StoreUnavailable
from onceward._core.instance import internals
from onceward.pubsub import Bridge, JobClient, Names, PubSubError
from tests.support.processes import eventually
from tests.support.strict_pubsub import StrictPubSub

NAMES = Names("project")
REQUESTS = NAMES.requests("shop", "t")[1]
RESPONSES_TOPIC, RESPONSES = NAMES.responses("shop")
DEADLINE_SECONDS = 2


@pytest.fixture
def broker(monkeypatch):
    with StrictPubSub(DEADLINE_SECONDS) as broker:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", broker.address)
        yield broker


@pytest.fixture
def client(broker):
    with JobClient("shop", NAMES) as client:
        yield client


@pytest.fixture
def once(sqlite_url):
    with Onceward(sqlite_url) as once:
        yield once


def shop(once, **settings):
    repository = once.jobs.repository("shop", **settings)
    repository.job("t")(lambda payload: None)
    return repository


def fill(broker, path, count):
    ids = [f"r{n}" for n in range(count)]
    for id in ids:
        broker.put(path, b'{"payload": {}}', modigieJobRequestId=id)
    return ids


def test_responses_whose_handling_outlasts_the_deadline_come_once(broker, client):
    ids, handled = fill(broker, RESPONSES, 7), []
    for response in islice(client.responses(idle=1), 2 * len(ids)):
        handled.append(response.request_id)
        if response.request_id == "r4":
            broker.outlast_deadline(RESPONSES)
    assert (handled, broker.waiting(RESPONSES)) == (ids, [])


def test_a_response_that_always_raises_takes_no_other_to_the_dead_letters(broker, client):
    ids, handled = fill(broker, RESPONSES, 20), []
    for _ in range(6):
        responses = client.responses(idle=1)
        for response in responses:
            if response.request_id == "r0":
                responses.close()
            else:
                handled.append(response.request_id)
    assert (handled, len(broker.dead_letters)) == (ids[1:], 1)


def test_the_client_outlasts_passing_failures(broker, client):
    ids = fill(broker, RESPONSES, 3)
    broker.failures.update(Pull=2, Acknowledge=1, Publish=1)
    client.submit("t", "r1", {})
    assert [response.request_id for response in islice(client.responses(idle=30), 3)] == ids
    assert len(broker.waiting(REQUESTS)) == 1

    broker.failures["Pull"] = 1000
    with pytest.raises(PubSubError, match="unavailable"):
        next(client.responses(idle=0.5))


def test_requests_wait_for_room_in_the_queue_without_using_up_deliveries(once, broker):
    repository = shop(once, max_queued=2)
    ids = fill(broker, REQUESTS, 10)
    with Bridge(repository, NAMES):
        eventually(lambda: broker.deliveries >= 6)
        broker.outlast_deadline(REQUESTS)
        assert broker.deliveries == 6  # Two are queued, and each of two pulls holds two.
        with repository.worker():
            eventually(lambda: len(broker.waiting(RESPONSES)) == len(ids), 90)
    assert (broker.deliveries, broker.dead_letters) == (len(ids), [])


def test_requests_wait_for_the_store_without_using_up_deliveries(once, broker, monkeypatch, caplog):
    def down(mode, work):
        raise StoreUnavailable("The store is down.")

    repository = shop(once)
    with Bridge(repository, NAMES):
        with monkeypatch.context() as outage:
            outage.setattr(internals(once).store.backend, "run", down)
            fill(broker, REQUESTS, 1)
            eventually(lambda: caplog.text.count("in 1.6 s") >= 2)  # Of a pull and the outbox.
        eventually(once.jobs.list)
    assert (broker.deliveries, broker.waiting(REQUESTS)) == (1, [])


@pytest.mark.parametrize(
    ("path", "role"), [(REQUESTS, "subscriber"), (RESPONSES_TOPIC, "publisher")]
)
def test_a_bridge_without_its_roles_does_not_start(once, broker, path, role):
    broker.closed.add(path)
    with pytest.raises(ConfigurationError, match=f"{path}.*roles/pubsub.{role}"):
        Bridge(shop(once), NAMES).start().stop()


def test_a_client_without_its_role_is_told_so(broker, client):
    broker.closed.add(RESPONSES)
    with pytest.raises(ConfigurationError, match=r"roles/pubsub\.subscriber"):
        next(client.responses())
