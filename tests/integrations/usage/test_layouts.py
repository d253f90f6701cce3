"""Every field of a row ends up in its event, whatever the file calls it."""

import json
from decimal import Decimal

import pytest

from onceward import InvalidInput
from tests.integrations.usage.events import event
from tests.integrations.usage.reading import AT, read

BARE = event("a", at=AT)
METER_EVENTS = (
    "identifier,timestamp,event_name,payload_stripe_customer_id,payload_value\n"
    "a,1798882200,api_call,acme,25\n"
)
CLOUD_EVENT = {
    "specversion": "1.0",
    "id": "a",
    "type": "api_call",
    "subject": "acme",
    "time": AT,
    "data": {"tokens": 5640, "account": {"id": 42}},
}


def lines_of(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    ("fields", "properties"),
    [
        ({"tokens": 5640}, {"tokens": 5640}),
        ({"payload": {"tokens": 5640}}, {"payload": {"tokens": 5640}}),
        ({"data": [{"tokens": 1}]}, {"data": [{"tokens": 1}]}),
        ({"Properties": {"tokens": 5640}}, {"tokens": 5640}),
        ({"properties": {"a": 1}, "b": 0.5, "properties.c": 0}, {"a": 1, "b": 0.5, "c": 0}),
        ({"properties": {"a": 1}, "a": 1, "absent": None}, {"a": 1}),
        ({"Region": " eu ", "note": ""}, {"Region": " eu ", "note": ""}),
        ({"n": 1, "matched_customer_id": None, "accepted_at": AT, "cursor": "7"}, {"n": 1}),
    ],
)
def test_other_fields_of_a_json_row_are_properties(fields, properties):
    events, _, refusals = read(lines_of(fields | BARE))
    assert (events, refusals) == ([BARE | {"properties": properties}], {})


def test_rows_of_different_shapes_keep_their_order():
    rows = [event(n, at=AT) | ({"n": n} if n % 2 else {}) for n in range(6)]
    assert [one["transaction_id"] for one in read(json.dumps(rows))[0]] == list("012345")


def test_a_property_with_two_values_is_refused():
    assert "'n' two different" in read(lines_of(BARE | {"n": 1, "properties": {"n": 2}}))[2][1]


def test_ids_and_times_may_be_numbers():
    rows = [
        BARE | {"transaction_id": 2**70, "customer_id": 42.0, "timestamp": 1798882200},
        BARE | {"timestamp": 1798882200.5},
        BARE | {"transaction_id": 1.2345678901234568e18},
        BARE | {"customer_id": True},
    ]
    events, _, refusals = read(lines_of(*rows))
    assert events == [event(2**70, "42", at=AT), event("a", at="2027-01-02T09:30:00.500000Z")]
    assert ("rounded" in refusals[3], "text or a number" in refusals[4]) == (True, True)


def test_the_refusal_of_another_systems_columns_suggests_a_map_that_works():
    with pytest.raises(InvalidInput, match="--map transaction_id=identifier") as refusal:
        read(METER_EVENTS)
    rules = str(refusal.value).removesuffix(".").split(" --map ")[1:]
    assert read(METER_EVENTS, map=rules)[0] == [event("a", at=AT, payload_value="25")]
    assert read(METER_EVENTS, map=[*rules, "properties.gb=payload_value"])[0] == [
        event("a", at=AT, gb="25")
    ]


def test_a_cloud_event_is_read_with_paths_and_constants():
    rules = read(lines_of(CLOUD_EVENT))[2][1].removesuffix(".").split(" --map ")[1:]
    assert read(lines_of(CLOUD_EVENT), map=[*rules, "properties=data"])[0] == [
        event("a", at=AT, **CLOUD_EVENT["data"], specversion="1.0")
    ]
    rules = ["transaction_id=id", "timestamp=time", "customer_id=data.account.id"]
    [found] = read(lines_of(CLOUD_EVENT), map=[*rules, "event_type='llm'"])[0]
    assert (found["customer_id"], found["event_type"]) == ("42", "llm")


def test_a_path_reaches_into_a_cell_that_holds_json():
    body = '"{""who"": ""acme"", ""n"": 0.1}"'
    text = f"transaction_id,event_type,timestamp,Body\na,api_call,{AT},{body}"
    [found] = read(text, map=["customer_id=body.who", "properties=body"])[0]
    assert found == event("a", at=AT, who="acme", n=Decimal("0.1"))


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (["id=identifier"], "takes FIELD=SOURCE"),
        (["event_type="], "takes FIELD=SOURCE"),
        (["transaction_id='a'"], "only the first row"),
        (["event_type=a", "event_type=b"], "two sources"),
        (["event_type=api_call"], "no column api_call, which --map names.*quote it"),
    ],
)
def test_a_map_that_cannot_work_says_why(rules, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(METER_EVENTS, map=rules)
