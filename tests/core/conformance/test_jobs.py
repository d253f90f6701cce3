"""What becomes of a request, on every store."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest

from onceward import InvalidInput, NotFound, Onceward
from onceward._base.errors import Conflict, Overloaded, TooLarge
from onceward._core.audit import Changes
from onceward._core.instance import internals
from onceward.jobs import (
    Depth,
    DuplicateJobIdError,
    InvalidJobIdError,
    JobRequest,
    JobStateError,
    Message,
)

ID = "modigieJobRequestId"
DISCARD = "modigieJobDiscardReasonType"


@pytest.fixture
def repository(once):
    repository = once.jobs.repository("my-synth-1")
    repository.job("echo")(lambda payload: {"echo": payload})
    repository.job("other")(lambda payload: None)
    return repository


def deliver(repository, id, data=b'{"payload": {}}', message_id="", **attributes):
    attributes |= {} if id is None else {ID: id}
    message = Message(data, attributes, message_id, "2027-01-01T00:00:00Z")
    return repository.receive("echo", [message])[0]


def run(repository, *ids):
    with repository.worker():
        return [repository.wait(id) for id in ids]


def test_a_response_has_modigies_shape(repository, clock):
    at = clock.freeze(clock.now().replace(microsecond=0)).strftime("%Y-%m-%dT%H:%M:%S")
    repository.submit("echo", "personA_echo_1", {"a": 1}, priority=70)
    run(repository, "personA_echo_1")
    [response] = repository.responses().items
    assert response.attributes == {ID: "personA_echo_1"}
    body = response.body
    assert re.fullmatch(rf"{at}\.00000[1-9]Z", body.pop("updateTime"))
    assert body == {
        "id": "personA_echo_1",
        "name": "repositories/my-synth-1/jobs/personA_echo_1",
        "repository": {
            "id": "my-synth-1",
            "name": "repositories/my-synth-1",
            "repoType": "inpubsub",
            "org": {"id": "default", "name": "orgs/default"},
        },
        "jobType": "echo",
        "status": "completed",
        "priority": 70,
        "payload": {"echo": {"a": 1}},
        **dict.fromkeys(["createTime", "dispatchTime", "startTime", "endTime"], f"{at}.000000Z"),
    }


def test_a_repeat_is_silent_until_the_job_ends_and_then_replays(repository):
    assert deliver(repository, "r1", b'{"payload": {"a": 10, "b": "x"}}').outcome == "new"
    respelled = b'{"id": "x", "priority": 1, "payload": {"b": "\\u0078", "a": 10.0}}'
    assert deliver(repository, "r1", respelled).outcome == "duplicate"
    assert repository.responses().items == []
    run(repository, "r1")
    assert deliver(repository, "r1", respelled).outcome == "replayed"
    first, second = repository.responses().items
    assert first == second
    assert DISCARD not in second.attributes


def test_another_payload_is_discarded_once_for_each_message(once, repository):
    deliver(repository, "r1", b'{"payload": {"n": 9007199254740992}}')
    for message_id in ("m2", "m2", "m3"):
        receipt = deliver(repository, "r1", b'{"payload": {"n": 9007199254740993}}', message_id)
        assert receipt.outcome == "conflict"
    first, _ = repository.responses().items
    assert first.attributes == {
        ID: "r1",
        DISCARD: "DuplicateJobIdError",
        "modigiePubsubMessageId": "m2",
        "modigiePubsubMessagePublishTime": "2027-01-01T00:00:00Z",
    }
    assert not {"id", "name"} & set(first.body)
    assert [discard.message_id for discard in once.jobs.discards("r1")] == ["m3", "m2"]
    assert once.jobs.discards("r2") == []
    assert repository.get("r1").payload == {"n": 2**53}


def test_another_job_type_is_a_conflict(repository):
    repository.submit("echo", "r1", {})
    with pytest.raises(DuplicateJobIdError):
        repository.submit("other", "r1", {})


def test_missing_and_invalid_ids_make_no_job(once, repository):
    invalid = ["", "a b", "r1\n", "x" * 257, "é", "nul\0", "\ud800", "y" * 5000]
    assert deliver(repository, None).discard_reason == "MissingJobIdError"
    for id in invalid:
        assert deliver(repository, id).discard_reason == "InvalidJobIdError"
        assert len(once.jobs.discards(id)) == 1
        assert once.jobs.find(id) == []
        with pytest.raises(InvalidJobIdError):
            repository.submit("echo", id, {})
    assert once.jobs.list() == []
    assert len(repository.responses().items) == 1 + len(invalid)
    assert deliver(repository, "x" * 256).outcome == "new"


def test_bad_data_makes_a_rejected_job_that_uses_up_its_id(repository):
    causes = {
        b"": "not valid JSON",
        b"\xff\xfe": "not valid JSON",
        b'{"payload": {"a": "\xff"}}': "not valid JSON",
        b'{"payload": {"a": "\\ud800"}}': "not valid JSON",
        b'{"payload": {"a": 1e99999999999999999999}}': "not valid JSON",
        b"[]": "Expected `object`",
        b"{}": "missing required field `payload`",
        b'{"payload": null}': "must be a JSON object",
        b'{"payload": {}, "priority": 101}': "priority",
        b'{"payload": {}, "priority": true}': "priority",
        b'{"payload": ' + b"[" * 100_000: "nested",
        b'{"payload": {"a": "%b"}}' % (b"x" * 9_000_000): "9,000,000 bytes",
    }
    for number, (data, cause) in enumerate(causes.items()):
        id = f"r{number}"
        assert deliver(repository, id, data).status == "rejected"
        reason = repository.get(id).reason
        assert reason.reason_type == "JobRejectReason"
        assert cause in reason.body
        assert deliver(repository, id, data).outcome == "replayed"
        assert deliver(repository, id, b'{"payload": {"fixed": 1}}').outcome == "conflict"


def test_any_text_and_number_comes_back_exact(repository):
    payload = {
        "text": "nul\0 😀 \u202e'\"\\,{}",
        "big": 10**50 + 1,
        "plain": 0.1,
        "fine": Decimal("0.1000000000000000000000001"),
    }
    repository.submit("echo", "NULL", payload)
    assert run(repository, "NULL")[0].payload == {"echo": payload}


def test_a_batch_is_judged_in_order_and_refused_whole(once, repository):
    batch = [("echo", "a", {}), JobRequest("echo", "a", {}), ("echo", "a", {"x": 1})]
    assert [r.outcome for r in repository.submit_many(batch)] == ["new", "duplicate", "conflict"]
    with pytest.raises(InvalidInput, match=r"Request 1: .*NaN"):
        repository.submit_many([("echo", "b", {}), ("echo", "c", {"x": float("nan")})])
    with pytest.raises(NotFound, match="It has echo, other"):
        repository.submit_many([("echo", "b", {}), ("ecko", "c", {})])
    with pytest.raises(TooLarge):
        repository.submit_many(("echo", f"n{n}", {}) for n in range(10_001))
    assert [job.id for job in once.jobs.list()] == ["a"]


def test_a_full_queue_refuses_only_new_jobs(once):
    repository = once.jobs.repository("small", max_queued=2)
    repository.submit_many([("t", "a", {}), ("t", "b", {})])
    with pytest.raises(Overloaded, match="may queue 2 jobs"):
        repository.submit("t", "c", {})
    assert repository.submit("t", "a", {}).outcome == "duplicate"


def test_repositories_and_orgs_are_apart(once, repository):
    repository.submit("echo", "r1", {"a": 1})
    assert once.jobs.repository("second").submit("echo", "r1", {"a": 2}).outcome == "new"
    assert [job.repository.id for job in once.jobs.find("r1")] == ["my-synth-1", "second"]

    acme = once.org("acme").jobs
    foreign = acme.repository("my-synth-1")
    with pytest.raises(Conflict, match="another org's"):
        foreign.submit("echo", "r2", {})
    for attempt in (foreign.responses, lambda: foreign.get("r1")):
        with pytest.raises(NotFound):
            attempt()
    with pytest.raises(NotFound):
        foreign.cancel("r1", why="test")
    assert (acme.list(), acme.find("r1"), acme.depth()) == ([], [], Depth(0, 0, 0))


def test_the_prefix_is_a_setting_that_other_processes_follow(once, url):
    once.jobs.repository("own", prefix="acme").declare()
    with Onceward(url) as other:
        repository = other.jobs.existing("own")
        message = Message(b"bad", {"acmeJobRequestId": "r1"})
        assert repository.receive("echo", [message])[0].id == "r1"
        assert repository.responses().items[0].attributes == {"acmeJobRequestId": "r1"}


def test_a_job_expires_if_it_has_not_started(once, repository, clock):
    now = clock.freeze()
    deliver(repository, "day", modigieJobExpireAfter="P1D")
    deliver(repository, "longer", modigieJobExpireAfter="P1Y2M3DT4H5M6.5S")
    repository.submit("echo", "taken", {}, expire_after=timedelta(days=2))
    assert repository.get("longer").expire_time == now + timedelta(428, 14_706.5)
    for number, bad in enumerate(["", "P", "PT", "P1DT", "1d", "-P1D", "P0D", "P999Y"]):
        assert deliver(repository, f"bad{number}", modigieJobExpireAfter=bad).status == "rejected"

    clock.advance(timedelta(days=1))
    once.org("any").sweep()
    assert repository.get("day").reason.reason_type == "JobExpireReason"
    clock.advance(timedelta(days=1))
    assert [job.status for job in run(repository, "taken", "longer")] == ["canceled", "completed"]


def test_cancel_and_resend_are_recorded(once, repository):
    repository.submit_many([("echo", "a", {}), ("echo", "b", {})])
    with pytest.raises(JobStateError, match="no final response"):
        repository.resend("a", why="lost")
    with pytest.raises(InvalidInput):
        repository.cancel("a", why=" ")
    for _ in range(2):
        job = repository.cancel("a", who="ada", why="sent by mistake")
    assert job.reason.reason_type == "JobCancelByUserReason"
    run(repository, "b")
    with pytest.raises(JobStateError, match="b is completed"):
        repository.cancel("b", why="late")
    repository.resend("a", who="ada", why="lost")
    assert [(r.job.id, r.job.status) for r in repository.responses().items] == [
        ("a", "canceled"),
        ("b", "completed"),
        ("a", "canceled"),
    ]
    changes = Changes("default", internals(once).store, internals(once).meter)
    assert [(c.action, c.who, c.why) for c in changes.list("a")] == [
        ("job.resend", "ada", "lost"),
        ("job.cancel", "ada", "sent by mistake"),
    ]


def test_pages_are_bounded_in_bytes(repository):
    data = json.dumps({"payload": {"a": "x" * 3_000_000}, "priority": -1}).encode()
    deliver(repository, "big", data)
    for _ in range(4):
        deliver(repository, "big", data)
    page = repository.responses()
    assert (len(page.items), len(repository.responses(page.next).items)) == (2, 2)


def test_racing_processes_make_one_job_and_the_cursor_misses_nothing(url, repository):
    ids = [f"r{n}" for n in range(150)]
    repository.declare()

    def send(_):
        with Onceward(url) as own:
            return [deliver(own.jobs.repository("my-synth-1"), id, b"bad").outcome for id in ids]

    seen, cursor = Counter(), None
    with ThreadPoolExecutor(4) as pool:
        outcomes = pool.map(send, range(4))
        while seen.total() < 4 * len(ids):
            page = repository.responses(cursor, limit=7, wait=30)
            assert page.items
            seen.update(response.attributes[ID] for response in page.items)
            cursor = page.next
    assert seen == dict.fromkeys(ids, 4)
    assert Counter(o for sent in outcomes for o in sent) == {"new": 150, "replayed": 450}


def test_outcomes_are_counted(url):
    counts = Counter()

    def note(metric):
        if metric.labels.get("mechanism") == "jobs":
            counts[metric.labels["outcome"]] += metric.value

    with Onceward(url, on_metric=note) as once:
        repository = once.jobs.repository("r")
        repository.submit_many([("t", "a", {}), ("t", "a", {}), ("t", "a", {"x": 1})])
        repository.cancel("a", why="test")
        repository.submit("t", "a", {})
    assert counts == dict.fromkeys(["new", "duplicate", "conflict", "canceled", "replayed"], 1)
