"""Requests generated from the SDK's own types: all that is sent comes back, in a valid reply."""

import random
from datetime import datetime
from typing import Annotated, Literal, Required, Union, get_args, get_origin

import pytest
from metronome import BadRequestError
from metronome.types import v1, v2
from metronome.types.v1 import customers
from typing_extensions import get_type_hints, is_typeddict

from tests.support.metronome import FEB, JAN

pytest_plugins = ["tests.support.tenants"]

UNSUPPORTED = {
    "reseller_royalties",
    "add_reseller_royalties",
    "add_billing_provider_configuration_update",
    "add_revenue_system_configuration_update",
    "update_subscriptions",
}
#: These name entries by id, and are sent once the ids are known.
TARGETED = ("update_", "archive_", "remove_")
#: Where a reply has another name for a member.
RENAMED = {
    "alert_type": "type",
    "tiers": "override_tiers",
    "transition": "transitions",
    "commit_id": "id",
    "credit_id": "id",
    "scheduled_charge_id": "id",
    "recurring_commit_id": "id",
    "recurring_credit_id": "id",
}

#: The share of optional members that are sent.
each_density = pytest.mark.parametrize("density", [0, 0.4, 0.7, 1])


def example(shape, rng, density, name=""):
    origin, arguments = get_origin(shape), get_args(shape)
    if origin in (Required, Annotated):
        return example(arguments[0], rng, density, name)
    if origin is Literal:
        return rng.choice(arguments)
    if origin is Union and datetime in arguments:
        return FEB if name in ("ending_before", "update_contract_end_date") else JAN
    if origin is Union:
        return example(rng.choice(arguments), rng, density, name)
    if origin is dict:
        return {"key": "value"}
    if origin is not None:
        return [example(arguments[0], rng, density, name)]
    if is_typeddict(shape):
        return members(shape, rng, density)
    number = rng.randrange(1, 10**6)
    return {str: f"{name}\0é{number}", float: number / 8, int: number, bool: True}.get(shape)


def members(shape, rng, density):
    hints = get_type_hints(shape, include_extras=True)
    sent = {
        name: example(hint, rng, density, name)
        for name, hint in hints.items()
        if get_origin(hint) is Required or rng.random() < density
    }
    # The rules that the SDK gives only in words.
    if {"amount", "unit_price", "quantity"} <= hints.keys():
        for name in ("amount", "unit_price", "quantity"):
            sent.pop(name, None)
        sent |= rng.choice([{"amount": 2.5}, {"unit_price": 0.25, "quantity": 3}])
    if sent.get("day") == "CUSTOM_DATE":
        sent["billing_anchor_date"] = JAN
    return sent


def supported(sent):
    return {name: value for name, value in sent.items() if name not in UNSUPPORTED}


def assert_within(sent, read, place="$"):
    if isinstance(sent, dict):
        read = read[0] if isinstance(read, list) else read  # Version 2 lists a lone filter.
        for name, value in sent.items():
            found = read[name] if name in read else read[RENAMED.get(name, name)]
            assert_within(value, found, f"{place}.{name}")
    elif isinstance(sent, list):
        assert len(sent) == len(read), place
        for one, other in zip(sent, read, strict=True):
            assert_within(one, other, f"{place}[]")
    else:
        assert sent == read, place


def checked(raw_reply):
    raw_reply.parse()
    return raw_reply.json()["data"]


def read_everywhere(sdk, customer_id, contract_id):
    raw, target = sdk.with_raw_response, {"customer_id": customer_id, "contract_id": contract_id}
    checked(raw.v1.contracts.retrieve(**target))
    checked(raw.v1.contracts.list(customer_id=customer_id))
    checked(raw.v2.contracts.list(customer_id=customer_id))
    checked(raw.v1.customers.commits.list(customer_id=customer_id, include_contract_commits=True))
    checked(raw.v1.customers.credits.list(customer_id=customer_id, include_contract_credits=True))
    return checked(raw.v2.contracts.retrieve(**target))


@each_density
def test_customers_balances_and_alerts(tenant, customer_id, density):
    rng, raw = random.Random(density), tenant.sdk.with_raw_response.v1
    owner = {"customer_id": customer_id}

    sent = members(v1.CustomerCreateParams, rng, density)
    read = checked(raw.customers.retrieve(customer_id=checked(raw.customers.create(**sent))["id"]))
    assert set(sent.pop("ingest_aliases", [])) <= set(read["ingest_aliases"])
    assert_within(sent, read)

    for balances, shape in [
        (raw.customers.commits, customers.CommitCreateParams),
        (raw.customers.credits, customers.CreditCreateParams),
    ]:
        sent = members(shape, rng, density) | owner
        checked(balances.create(**sent))
        assert_within([sent], checked(balances.list(**owner)))

    sent = members(v1.AlertCreateParams, rng, density) | owner
    id = checked(raw.alerts.create(**sent))["id"]
    assert_within(sent, checked(raw.customers.alerts.retrieve(**owner, alert_id=id))["alert"])


@each_density
def test_contracts(tenant, customer_id, density):
    rng, sdk = random.Random(density), tenant.sdk
    earlier = sdk.v1.contracts.create(customer_id=customer_id, starting_at=JAN).data.id
    sent = supported(members(v1.ContractCreateParams, rng, density)) | {"customer_id": customer_id}
    if "transition" in sent:
        sent["transition"]["from_contract_id"] = earlier
    id = sdk.v1.contracts.create(**sent).data.id
    assert_within(sent, read_everywhere(sdk, customer_id, id))


@each_density
def test_edits(tenant, customer_id, density):
    rng, sdk = random.Random(density), tenant.sdk
    id = sdk.v1.contracts.create(customer_id=customer_id, starting_at=JAN).data.id
    target = {"customer_id": customer_id, "contract_id": id}

    def edit(sent):
        sdk.v2.contracts.edit(**sent | target)
        history = checked(sdk.with_raw_response.v2.contracts.get_edit_history(**target))
        assert_within(sent | target, history[-1])
        return read_everywhere(sdk, customer_id, id)

    for share in (1, density):
        sent = supported(members(v2.ContractEditParams, rng, share))
        added = {name: value for name, value in sent.items() if not name.startswith(TARGETED)}
        contract = edit(added)
        for name, value in added.items():
            if name.startswith("add_"):
                read = contract[name.removeprefix("add_")]
                assert_within(value, read[-1:] if isinstance(value, list) else read)

    sent = supported(members(v2.ContractEditParams, rng, density))
    changes = {name: value for name, value in sent.items() if name.startswith(TARGETED)}
    for name, value in changes.items():
        if name == "archive_spend_trackers":
            changes[name] = [contract["spend_trackers"][0]["alias"]]
        elif isinstance(value, list):
            aim(value[0], contract[name.partition("_")[2]][0])
    edit(changes)


def aim(change, entry):
    """Put real ids in place of the generated ones."""
    for name, value in change.items():
        if RENAMED.get(name, name) == "id":
            change[name] = entry["id"]
        elif name.endswith("_schedule"):
            [item] = entry.get(name, entry.get("schedule"))["schedule_items"]
            for action in value.keys() - {"add_schedule_items"}:
                value[action][0]["id"] = item["id"]


def test_what_is_not_supported_is_refused_by_name(tenant, customer_id):
    rng, sdk = random.Random(0), tenant.sdk
    id = sdk.v1.contracts.create(customer_id=customer_id, starting_at=JAN).data.id
    refused = set()
    for call, shape, required in [
        (sdk.v1.contracts.create, v1.ContractCreateParams, {"starting_at": JAN}),
        (sdk.v2.contracts.edit, v2.ContractEditParams, {"contract_id": id}),
    ]:
        sent = members(shape, rng, 1)
        for name in sent.keys() & UNSUPPORTED:
            with pytest.raises(BadRequestError, match=f"does not support `{name}`"):
                call(customer_id=customer_id, **required, **{name: sent[name]})
            refused.add(name)
    assert refused == UNSUPPORTED
