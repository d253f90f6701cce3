"""`onceward events forward`, against a vendor that stalls, fails and refuses."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from onceward import ConfigurationError, NotFound
from onceward._integrations.prometheus import exposition
from tests.integrations.usage.events import NOON, event, ids
from tests.integrations.usage.vendor import forward
from tests.support.processes import eventually, python


def test_events_go_out_as_sent_in_hundreds_through_failures(once, vendor):
    sent = [event(n, n=n) for n in range(250)]
    once.customers.create("Acme", ingest_aliases=["acme"])
    once.events.ingest(sent)
    statuses = iter([503, 200, 429, 200, 200])
    vendor.answer = lambda batch: next(statuses)

    assert forward(once, vendor.address, "secret") == (250, 0)
    assert forward(once, vendor.address, "secret") == (0, 0)

    assert vendor.received == sent
    assert [len(batch) for *_, batch in vendor.requests] == [100, 100, 100, 100, 50]
    assert vendor.requests[0][:2] == ("/v1/ingest", "Bearer secret")


def test_a_refused_event_becomes_a_dead_letter_and_the_rest_go_on(url, once, vendor, events_cli):
    sent = [event(n, **({"bad": True} if n in (7, 149) else {})) for n in range(150)]
    once.events.ingest(sent)
    vendor.answer = lambda batch: 400 if any("properties" in one for one in batch) else 200

    result = events_cli(
        *("forward", "--to", f"{vendor.address}/in?key=secret", "--no-follow", "--store", url),
        env={"ONCEWARD_TOKEN": "our own"},
    )

    assert (result.exit_code, result.stdout) == (3, "148 sent, 2 refused.\n")
    assert vendor.received == [one for one in sent if "properties" not in one]
    assert {request[:2] for request in vendor.requests} == {("/in?key=secret", None)}
    letters = once.events.dead_letters()
    assert [json.loads(letter.body) for letter in letters] == [sent[149], sent[7]]
    assert letters[0].reason.endswith("answered 400: No, thank you.")
    assert "secret" not in f"{letters} {result.stderr}"


@pytest.mark.parametrize("status", [301, 401, 403, 404])
def test_a_wrong_url_or_token_stops_it_and_loses_nothing(local, vendor, status):
    local.events.ingest([event("a")])
    vendor.answer = lambda batch: status
    with pytest.raises(ConfigurationError, match="--token"):
        forward(local, vendor.address)
    vendor.answer = lambda batch: 200
    assert forward(local, vendor.address) == (1, 0)


def test_it_resumes_after_a_kill_and_follows_the_feed(url, once, vendor):
    once.events.ingest([event(n) for n in range(300)])
    killed = threading.Event()
    vendor.answer = lambda batch: 200 if len(vendor.requests) != 2 else killed.wait(90) and 500
    command = ("-m", "onceward", "events", "forward", "--to", vendor.address, "--store", url)

    with python(*command):
        eventually(lambda: len(vendor.requests) == 2, 90)
    killed.set()
    assert once.events.void(["199"], why="It was in flight").already_read
    with python(*command) as second:
        eventually(lambda: len(vendor.received) == 299, 90)
        once.events.ingest([event(300)])
        eventually(lambda: once.events.consumers()[0].behind == 0)
        second.popen.terminate()
        assert second.popen.wait(30) == 0

    received = [int(one["transaction_id"]) for one in vendor.received]
    assert received == [*range(199), *range(200, 301)]


def test_a_loosely_written_time_goes_out_as_strict_rfc_3339(local, vendor):
    local.events.ingest([event("a", at=f"{NOON.date()} 12:00:00+0100")])
    forward(local, vendor.address)
    assert vendor.received[0]["timestamp"] == f"{NOON.date()}T12:00:00+01:00"


def test_each_destination_gets_every_event(local, vendor, tenant):
    local.events.ingest([event("a"), event("b")])
    assert forward(local, vendor.address) == (2, 0)
    assert forward(local, tenant.server.address, tenant.token) == (2, 0)
    assert ids(tenant.once.events.feed()) == ["a", "b"]


def answering(status, *ids):
    return lambda batch: status if {one["transaction_id"] for one in batch} & set(ids) else 200


@pytest.mark.usefixtures("short_pauses")
def test_an_event_that_always_fails_is_shown_and_can_be_set_aside(url, once, vendor, events_cli):
    once.events.ingest([event(n) for n in range(250)])
    vendor.answer = answering(500, "170")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(forward, once, vendor.address)
        try:
            [stalled] = eventually(lambda: [one for one in once.events.consumers() if one.stall])
            assert (stalled.cursor, stalled.stall.transaction_id) == ("170", "170")
            assert "answered 500" in events_cli("consumers", "--store", url).stdout
            assert once.status().attention.stalled_consumers == 1
            labels = f'{{consumer="{stalled.name}",org="default"}}'
            assert f"onceward_consumer_stalled{labels} 1.0" in exposition(once).decode()

            events_cli("set-aside", stalled.name, "--why", "It breaks them", "--store", url)
            assert running.result(60) == (249, 0)
        finally:
            vendor.answer = lambda batch: 401

    assert [one["transaction_id"] for one in vendor.received] == [
        str(n) for n in range(250) if n != 170
    ]
    assert [json.loads(letter.body) for letter in once.events.dead_letters()] == [event(170)]
    assert once.status().attention.stalled_consumers == 0
    assert f"onceward_consumer_stalled{labels} 0.0" in exposition(once).decode()
    assert once.changes.list("170")[0].action == "consumer.set_aside"
    with pytest.raises(NotFound):
        once.events.set_aside(stalled.name, why="Once more")


@pytest.mark.usefixtures("short_pauses")
def test_a_busy_receiver_gets_whole_batches_and_the_stall_ends_by_itself(local, vendor):
    def answer(batch):
        stalls.append(local.events.consumers()[0].stall)
        return 503 if len(stalls) < 6 else 200

    stalls, vendor.answer = [], answer
    local.events.ingest([event(n) for n in range(100)])
    assert forward(local, vendor.address) == (100, 0)
    assert [len(batch) for *_, batch in vendor.requests] == [100] * 6
    assert (stalls[0], "503" in stalls[-1].reason) == (None, True)
    assert local.events.consumers()[0].stall is None


def test_a_receiver_that_refuses_everything_stops_it_in_its_place(once, vendor):
    once.events.ingest([event(n) for n in range(300)])
    vendor.answer = lambda batch: 400
    with pytest.raises(ConfigurationError, match="20 events in a row"):
        forward(once, vendor.address)
    [consumer] = once.events.consumers()
    assert (consumer.cursor, bool(consumer.stall), once.events.dead_letters()) == ("0", True, [])
    assert len(vendor.requests) < 30

    vendor.answer = lambda batch: 200
    assert forward(once, vendor.address) == (300, 0)


def test_an_erasure_removes_the_answer_that_stalled_a_forwarder(once, vendor):
    once.events.ingest([event(n) for n in range(30)])
    vendor.answer = lambda batch: 400
    with pytest.raises(ConfigurationError):
        forward(once, vendor.address)
    before = once.events.consumers()[0].stall
    assert "No, thank you" in before.reason

    once.events.erase(customer="acme", why="They asked")

    after = once.events.consumers()[0].stall
    assert (after.since, "No, thank you" in after.reason) == (before.since, False)


def test_a_restart_does_not_forget_that_everything_was_refused(local, vendor):
    def add_an_event(message):
        local.events.ingest([event(f"later-{len(vendor.requests)}")])

    local.events.ingest([event("first")])
    vendor.answer = lambda batch: 400
    for _ in range(2):
        with pytest.raises(ConfigurationError, match="3 events in a row"):
            forward(local, vendor.address, report=add_an_event, max_refused=3)
        assert len(local.events.dead_letters()) == 2


def test_an_event_voided_on_its_way_is_left_out_or_said_to_be_read(once, vendor):
    def answer(batch):
        if len(vendor.requests) == 1:
            voids.append(once.events.void(["5", "150", "199"], why="Mistakes"))
        return 200

    once.events.ingest([event(n) for n in range(200)])
    vendor.answer, voids = answer, []
    assert forward(once, vendor.address) == (198, 0)
    [consumer] = once.events.consumers()
    assert (voids[0].already_read, consumer.behind) == ({consumer.name: ["5"]}, 0)


@pytest.mark.usefixtures("short_pauses")
@pytest.mark.parametrize(
    ("statuses", "may_be_held"), [([504, 429, 401], True), ([429, 400, 401], False)]
)
def test_a_void_knows_what_a_stopped_forwarder_may_have_sent(once, vendor, statuses, may_be_held):
    once.events.ingest([event("a"), event("b")])
    answers = iter(statuses)
    vendor.answer = lambda batch: next(answers)
    with pytest.raises(ConfigurationError):
        forward(once, vendor.address)
    assert bool(once.events.void(["b"], why="A mistake").already_read) == may_be_held
