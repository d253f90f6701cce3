"""What the Metronome endpoints promise beyond the SDK's reach."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from metronome import NotFoundError

from tests.support.metronome import ALERT, BALANCE, JAN, event

pytest_plugins = ["tests.support.tenants"]


def test_orgs_see_nothing_of_each_other(new_tenant):
    def fill(v1):
        key = {"Idempotency-Key": "k"}
        id = v1.customers.create(name="Acme", ingest_aliases=["acme"], extra_headers=key).data.id
        contract = v1.contracts.create(customer_id=id, starting_at=JAN, uniqueness_key="u").data.id
        v1.usage.ingest(usage=[event("t", properties={"by": id})])
        return id, contract, v1.alerts.create(**ALERT).data.id

    v1 = new_tenant().sdk.v1
    their_customer, their_contract, their_alert = fill(new_tenant().sdk.v1)
    assert v1.usage.search(transaction_ids=["t"]) == []
    customer, _, _ = fill(v1)

    assert customer != their_customer
    assert [c.id for c in v1.customers.list()] == [customer]
    assert [e.properties for e in v1.usage.search(transaction_ids=["t"])] == [{"by": customer}]
    for call in [
        lambda: v1.customers.retrieve(customer_id=their_customer),
        lambda: v1.customers.archive(id=their_customer),
        lambda: v1.customers.set_ingest_aliases(customer_id=their_customer, ingest_aliases=[]),
        lambda: v1.customers.credits.create(customer_id=their_customer, **BALANCE),
        lambda: v1.contracts.retrieve(customer_id=customer, contract_id=their_contract),
        lambda: v1.customers.alerts.retrieve(customer_id=customer, alert_id=their_alert),
        lambda: v1.alerts.archive(id=their_alert),
    ]:
        with pytest.raises(NotFoundError):
            call()


def test_a_revoked_token_stops_working_at_once(tenant):
    assert tenant.http.get("/v1/customers").status_code == 200
    tenant.once.tokens.revoke(tenant.once.tokens.list()[0].id)
    refused = tenant.http.get("/v1/customers")
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


def test_the_token_is_checked_before_the_body(tenant):
    """Segment tests a token by sending no events, and takes exactly 400 to mean that it works."""
    assert tenant.http.post("/v1/ingest", json=[]).status_code == 400
    assert tenant.http.post("/v1/ingest", json=[], headers={"Authorization": ""}).status_code == 401


def test_numbers_stay_exact(tenant, customer_id):
    item = {"timestamp": JAN, "unit_price": "PRICE", "quantity": 2**64 + 1}
    invoices = {"schedule_items": [item]}
    owner = {"customer_id": customer_id}
    text = json.dumps(owner | BALANCE | {"type": "prepaid", "invoice_schedule": invoices})
    price = "1.000000000000000000000000000001"
    path = "/v1/contracts/customerCommits"
    tenant.http.post(f"{path}/create", content=text.replace('"PRICE"', price)).raise_for_status()
    [commit] = tenant.http.post(f"{path}/list", json=owner).json(parse_float=Decimal)["data"]
    [read] = commit["invoice_schedule"]["schedule_items"]
    assert (read["unit_price"], read["quantity"]) == (Decimal(price), 2**64 + 1)
    assert read["amount"] == Decimal("18446744073709551617.000000000018446744073709551617")
    assert commit["type"] == "PREPAID"


def test_racing_edits_are_each_checked_against_the_others(tenant, customer_id):
    contract = tenant.sdk.v1.contracts.create(
        customer_id=customer_id, starting_at=JAN, overrides=[{"starting_at": JAN}] * 5
    ).data.contract
    target = {"customer_id": customer_id, "contract_id": contract.id}

    def remove(number):
        removal = {"remove_overrides": [{"id": contract.overrides[number // 8].id}]}
        edit = target | removal | {"add_credits": [BALANCE]}
        return tenant.http.post("/v2/contracts/edit", json=edit).status_code

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(remove, range(40))) == [200] * 5 + [400] * 35
    now = tenant.sdk.v2.contracts.retrieve(**target).data
    assert (len(now.overrides), len(now.credits)) == (0, 5)


def test_a_resource_made_from_python_shares_keys_but_is_not_listed(tenant, customer_id):
    own = tenant.once.resources.create("credit", {"n": 1}, uniqueness_key="u", parent=customer_id)
    credit = BALANCE | {"customer_id": customer_id, "uniqueness_key": "u"}
    refused = tenant.http.post("/v1/contracts/customerCredits/create", json=credit)
    assert (refused.status_code, refused.json()["conflicting_id"]) == (409, own.id)
    assert list(tenant.sdk.v1.customers.credits.list(customer_id=customer_id)) == []


def test_a_contract_shows_more_edits_than_one_read_of_the_store_gives(tenant, customer_id):
    id = tenant.sdk.v1.contracts.create(customer_id=customer_id, starting_at=JAN).data.id
    target = {"customer_id": customer_id, "contract_id": id}
    tenant.sdk.v2.contracts.edit(**target, update_contract_name="Early")
    [edit] = tenant.once.resources.list("contract_edit", parent=id).items
    for _ in range(500):
        tenant.once.resources.create(edit.kind, edit.data, parent=id)
    tenant.sdk.v2.contracts.edit(**target, update_contract_name="Late")
    assert tenant.sdk.v2.contracts.retrieve(**target).data.name == "Late"
    assert len(tenant.sdk.v2.contracts.get_edit_history(**target).data) == 502
