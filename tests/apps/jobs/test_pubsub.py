"""The contract as Google's client sees it, against Google's test server."""

import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

import pytest

from onceward import ConfigurationError, Onceward, StoreUnavailable
from onceward._core.instance import internals
from onceward._integrations.pubsub.broker import Broker, PubSubError
from onceward.jobs import InvalidJobIdError, current_job, job_request_id
from onceward.pubsub import Bridge, JobClient, Names
from tests.support.processes import eventually
from tests.support.pubsub import Application

ID = "modigieJobRequestId"
DISCARD = "modigieJobDiscardReasonType"


@dataclass
class Person:
    name: str


@pytest.fixture
def runs():
    return []


@pytest.fixture
def repository(once, runs):
    repository = once.jobs.repository("my-synth-1")

    @repository.job("greet")
    def greet(person: Person):
        runs.append(current_job().id)
        if person.name == "crash":
            raise RuntimeError
        return Person(f"Hello, {person.name}")

    return repository


@pytest.fixture
def app(names):
    with closing(Application(names, "my-synth-1", ["greet"])) as app:
        yield app


def person(name, **more):
    return {"payload": {"name": name}, **more}


def test_repeats_replay_and_the_rest_is_discarded(repository, names, app, runs):
    with Bridge(repository, names), repository.worker():
        app.publish("greet", "r1", person("Ada"))
        [first] = app.receive(1)
        attributes, body = first
        assert attributes == {ID: "r1"}
        assert (body["id"], body["name"]) == ("r1", "repositories/my-synth-1/jobs/r1")
        assert (body["status"], body["payload"]) == ("completed", {"name": "Hello, Ada"})
        assert body["repository"]["repoType"] == "inpubsub"

        app.publish("greet", "r1", person("Ada"))
        assert app.receive(1) == [first]

        reasons = {
            "r1": "DuplicateJobIdError",
            None: "MissingJobIdError",
            "a b": "InvalidJobIdError",
        }
        sent = {id: app.publish("greet", id, person("Bob")).result() for id in reasons}
        for attributes, body in app.receive(3):
            id = attributes.get(ID)
            assert attributes[DISCARD] == reasons.pop(id)
            assert attributes["modigiePubsubMessageId"] == sent[id]
            assert attributes["modigiePubsubMessagePublishTime"].endswith("Z")
            assert not {"id", "name"} & set(body)
    assert (runs, app.pull()) == (["r1"], [])


def test_every_final_status_and_the_order_of_priority(once, repository, names, app, runs, clock):
    with Bridge(repository, names):
        app.publish("greet", "low", person("A", priority=1)).result()
        app.publish("greet", "high", person("A", priority=99))
        app.publish("greet", "crash", person("crash"))
        app.publish("greet", "mistyped", person(7))
        app.publish("greet", "poison", b"\xff not JSON")
        app.publish("greet", "expired", person("A"), modigieJobExpireAfter="P1D")
        app.publish("greet", "unwanted", person("A"))
        eventually(lambda: len(once.jobs.list()) == 7)
        repository.cancel("unwanted", why="test")
        clock.advance(timedelta(days=1))
        with repository.worker(concurrency=1):
            bodies = [body for _, body in app.receive(7)]
    assert {b["id"]: (b["status"], b.get("reason", {}).get("reasonType")) for b in bodies} == {
        "low": ("completed", None),
        "high": ("completed", None),
        "crash": ("failed", "JobFailReason"),
        "mistyped": ("rejected", "JobRejectReason"),
        "poison": ("rejected", "JobRejectReason"),
        "expired": ("canceled", "JobExpireReason"),
        "unwanted": ("canceled", "JobCancelByUserReason"),
    }
    assert runs == ["high", "crash", "low"]


def test_one_id_in_two_repositories_is_two_jobs(once, repository, names, app):
    second = once.org("acme").jobs.repository("second")
    second.job("greet")(lambda payload: None)
    with (
        closing(Application(names, "second", ["greet"])) as other,
        Bridge(repository, names),
        Bridge(second, names),
        repository.worker(),
        second.worker(),
    ):
        app.publish("greet", "r1", person("Ada"))
        other.publish("greet", "r1", person("Bob"))
        [(_, ours)], [(_, theirs)] = app.receive(1), other.receive(1)
    assert (ours["status"], theirs["status"]) == ("completed", "completed")
    assert theirs["repository"]["org"] == {"id": "acme", "name": "orgs/acme"}


def test_redelivery_during_the_work_adds_no_run_and_no_discard(once, names, monkeypatch):
    repository, runs, deliveries = once.jobs.repository("slow"), [], []
    redelivered = threading.Event()
    repository.job("t", retries=1)(lambda payload: runs.append(redelivered.wait(60)))

    def lose(broker, subscription, ack_ids):
        deliveries.extend(ack_ids)
        if len(deliveries) >= 4:
            monkeypatch.setattr(Broker, "acknowledge", acknowledge)
            acknowledge(broker, subscription, deliveries)
            redelivered.set()

    acknowledge = Broker.acknowledge
    monkeypatch.setattr(Broker, "acknowledge", lose)
    with closing(Application(names, "slow", ["t"], ack_deadline_seconds=1)) as app:
        app.publish("t", "r1", {"payload": {}})
        app.publish("t", None, {"payload": {}}).result()
        with Bridge(repository, names), repository.worker():
            assert redelivered.wait(60)
            assert repository.wait("r1").status == "completed"
    assert (runs, len(once.jobs.discards())) == ([True], 1)


def test_nothing_is_lost_while_the_store_or_publishing_fails(
    once, repository, names, app, monkeypatch
):
    failures = []

    def fail(error):
        failures.append(type(error))
        raise error

    publish, broker_up = Broker.publish, threading.Event()
    monkeypatch.setattr(
        Broker, "publish", lambda *a: publish(*a) if broker_up.is_set() else fail(PubSubError())
    )
    with Bridge(repository, names), repository.worker():
        with monkeypatch.context() as store_down:
            store_down.setattr(
                internals(once).store.backend, "run", lambda *_: fail(StoreUnavailable())
            )
            app.publish("greet", "r1", person("Ada")).result()
            eventually(lambda: len(failures) >= 10)
        eventually(lambda: once.jobs.depth().outbox == 1)
        failures.clear()
        eventually(lambda: PubSubError in failures)
        broker_up.set()
        [(_, body)] = app.receive(1)
        eventually(lambda: once.jobs.depth().outbox == 0)
    assert body["status"] == "completed"


def test_our_client_publishes_and_reads_typed_responses(repository, names):
    bridge = Bridge(repository, names)
    with pytest.raises(ConfigurationError, match="onceward pubsub setup"):
        bridge.start()
    assert bridge.setup() == bridge.setup()
    id = job_request_id("personA", "greet", 1)
    with bridge, repository.worker(), JobClient("my-synth-1", names) as client:
        client.submit("greet", id, Person("Ada"), priority=9, expire_after=86_401.5)
        # A response that the loop did not get past comes again.
        assert next(client.responses(idle=60)).request_id == "personA_greet_1"
        responses = client.responses(idle=60)
        response = next(responses)
        assert response.payload(Person) == Person("Hello, Ada")
        job = response.job
        assert (job.priority, job.expire_time - job.create_time) == (9, timedelta(1, 1.5))

        client.submit_many([("greet", id, Person("Bob"))])
        discard = next(responses)
        assert (discard.discard_reason, discard.job) == ("DuplicateJobIdError", None)


def test_many_large_messages_get_through(sqlite_url, names):
    with Onceward(sqlite_url) as once, JobClient("large", names) as client:
        repository = once.jobs.repository("large")
        repository.job("t")(lambda payload: None)
        bridge = Bridge(repository, names)
        bridge.setup()
        client.submit_many([("t", f"r{n}", {"text": "x" * 200_000}) for n in range(60)])
        with bridge, repository.worker():
            assert len({each.request_id for each in islice(client.responses(idle=30), 60)}) == 60


def test_ids_and_names_are_checked_before_anything_is_sent():
    for record_id, increment in [("a b", 1), ("", 1), (None, 1), ("a", -1), ("x" * 250, 1)]:
        with pytest.raises(InvalidJobIdError):
            job_request_id(record_id, "enrichMobile", increment)
    with pytest.raises(ConfigurationError, match="beginning with a letter"):
        Names("p", request_topic="{repository}-{type}").requests("1st", "t")
