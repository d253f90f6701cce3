"""What is costly to parse or unzip is refused or takes turns. The fixture checks the peak."""

import gzip
import json
from base64 import b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward import InvalidInput, Onceward
from onceward._base import jsontext
from onceward._base.jsontext import MAX_VALUES
from tests.apps.limits.support import (
    MIB,
    ONE_COSTLY_BODY_CAP_MB,
    array_of,
    ask,
    at_once,
    event_with,
    post,
    statuses,
)
from tests.core.models.machine import SEEDED
from tests.core.models.values import json_values, spell
from tests.support.metronome import ALERT, event
from tests.support.processes import eventually

KEY, GZIP = "Idempotency-Key: k", "Content-Encoding: gzip"
DENSE = event_with(array_of(b"{}", 5_000_000))
#: The costliest JSON for its number of values.
CHAIN = b'{"a":' * 10 + b"1.5" + b"}" * 10


def test_too_many_values_are_refused(server):
    for path in ("/v1/ingest", "/v1/events/import", "/v1/batch", "/v1/customers"):
        reply = ask(server, post(path, DENSE, KEY))
        assert reply.status == 413
        assert b"1,000,000 names and values" in reply.body


def test_wide_events_and_text_full_of_punctuation_are_taken(server):
    properties = {f"property_{n}": n + 0.5 for n in range(40)}
    wide = json.dumps([event(f"e{n}", properties=properties) for n in range(10_000)]).encode()
    assert json.loads(ask(server, post("/v1/ingest", wide, KEY)).body)["accepted"] == 10_000
    text = event_with(array_of(b'"' + b"{[:," * 20 + b'"', 100_000))
    assert ask(server, post("/v1/ingest", text)).status == 200


@pytest.mark.parametrize("item", [CHAIN, b"1.5", b"1e39"], ids=["objects", "fractions", "powers"])
def test_the_costliest_bodies_that_are_allowed_take_turns(server, item):
    server.memory_cap_mb = ONE_COSTLY_BODY_CAP_MB
    values = array_of(item, (MAX_VALUES - 100) // (jsontext.count_values(item) + 1))
    # One emoji makes Python keep four bytes for each character of a string.
    text = b'"%b"' % "🙂".encode().ljust(16 * MIB - len(values) - 1000)
    bodies = [event_with(values, f"t{n}") for n in range(4)]
    bodies.append(event_with(b"[%b,%b]" % (values, text)))
    requests = [post("/v1/ingest", body, f"{KEY}{n}") for n, body in enumerate(bodies)]
    assert statuses(at_once(server, requests)) - {503} == {200}
    assert ask(server, requests[-1]).status == 200


def test_many_small_dense_bodies_take_turns(server):
    bodies = [event_with(array_of(CHAIN, 950), f"t{n}") for n in range(300)]
    requests = [post("/v1/ingest", body, f"{KEY}{n}") for n, body in enumerate(bodies)]
    assert statuses(at_once(server, requests)) - {503} == {200}


def test_many_large_uploads_at_once(server):
    request = post("/v1/ingest", event_with(b'"%b"' % (b"x" * 4 * MIB)))
    # On a busy machine every one may be crowded out, or none.
    assert statuses(at_once(server, [request] * 1000)) <= {200, 503}
    assert eventually(lambda: ask(server, request).status == 200)


def test_many_gzip_bombs_at_once(server):
    bomb = gzip.compress(b" " * 40 * MIB)
    assert statuses(at_once(server, [post("/v1/ingest", bomb, GZIP)] * 200)) - {503} == {413}
    strangers = [post("/v1/batch", bomb, GZIP, token=None)] * 200
    assert statuses(at_once(server, strangers)) - {503} == {413}


def test_dense_bodies_from_strangers(server):
    body = b'{"writeKey": "guess", "batch": %b}' % array_of(CHAIN, 15_000)
    strangers = [post("/v1/batch", gzip.compress(body), GZIP, token=None)] * 30
    assert statuses(at_once(server, strangers)) - {503} == {401}


def test_huge_numbers_are_refused(server):
    for number in (b"1e999999999", b"-1e-999999999", b"9" * 8 * MIB, b"0." + b"1" * 8 * MIB):
        assert ask(server, post("/v1/ingest", event_with(number), KEY)).status == 400
        alert = json.dumps(ALERT).encode().replace(b"500", number)
        reply = ask(server, post("/v1/alerts/create", alert, KEY))
        assert (reply.status, len(reply.body) < 1000) == (400, True)


def test_a_record_too_large_to_list_is_refused(server):
    for path, body in [
        ("/v1/customers", {"name": "A", "custom_fields": {"notes": "x" * 40_000}}),
        ("/v1/customers", {"name": "A", "billing_config": {"x": [0] * 3000}}),
        ("/v1/alerts/create", ALERT | {"seat_filter": {"x": [0] * 30_000}}),
    ]:
        reply = ask(server, post(path, json.dumps(body).encode(), KEY))
        assert (reply.status, b"would take over" in reply.body) == (413, True)


@pytest.mark.parametrize("padding", [0, MIB])
def test_a_segment_body_that_is_not_quite_json_can_have_a_key(server, padding):
    def send(value):
        body = b'{"messageId": "m", "properties": {"x": %b}}' % value
        return ask(server, post("/v1/track", body.ljust(padding), KEY))

    assert [send(value).status for value in (b"NaN", b"NaN", b"Infinity")] == [200, 200, 409]


def test_dense_job_payloads(server, sqlite_url):
    server.memory_cap_mb = ONE_COSTLY_BODY_CAP_MB

    def push(id, values):
        data = b64encode(b'{"payload": {"x": %b}}' % values).decode()
        message = {"data": data, "attributes": {"modigieJobRequestId": id}}
        path = "/v1/repositories/r1/jobTypes/work/requests"
        return post(path, json.dumps({"message": message}).encode())

    with Onceward(sqlite_url) as once:
        repository = once.jobs.repository("r1")
        repository.job("work")(lambda payload: payload)
        repository.declare()
    assert b"rejected" in ask(server, push("over", array_of(b"{}", 2_900_000))).body
    within = [push(f"j{n}", array_of(b"1.5", 990_000)) for n in range(4)]
    assert statuses(at_once(server, within)) - {503} == {200}


def test_dense_segment_calls_that_take_the_lenient_parser(server):
    server.memory_cap_mb = ONE_COSTLY_BODY_CAP_MB
    for item, count in [(b"NaN", 990_000), (CHAIN, 47_000)]:
        body = b'{"messageId": "m", "properties": {"x": %b, "y": NaN}}' % array_of(item, count)
        assert json.loads(ask(server, post("/v1/track", body)).body)["dead_letters"] == 1


def names_and_values(value):
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(names_and_values, value.values()))
    return 1 + (sum(map(names_and_values, value)) if isinstance(value, list) else 0)


@settings(SEEDED, max_examples=100)
@given(json_values, st.randoms(use_true_random=True))
def test_values_are_never_undercounted(value, random):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsontext, "_SLICE_BYTES", 3)
        patch.setattr(jsontext, "MAX_VALUES", names_and_values(value) - 2)
        with pytest.raises(InvalidInput):
            jsontext.count_values(spell(value, random).encode())
