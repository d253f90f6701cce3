"""An edit is checked against its contract without reading the edits before it."""

import pytest

from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from tests.support.metronome import ACCESS, BALANCE, FEB, JAN

pytest_plugins = ["tests.support.tenants"]


class Contract:
    def __init__(self, http):
        self._http = http
        customer = http.post("/v1/customers", json={"name": "Acme"}).json()["data"]["id"]
        made = http.post("/v1/contracts/create", json={"customer_id": customer, "starting_at": JAN})
        self.id = made.json()["data"]["id"]
        self._target = {"customer_id": customer, "contract_id": self.id}

    def edit(self, **changes):
        return self._http.post("/v2/contracts/edit", json=self._target | changes)

    def add(self, name, entry):
        return self.edit(**{name: [entry]}).json()["data"]["edit"][name][0]["id"]


@pytest.fixture
def contract(tenant):
    return Contract(tenant.http)


def write(once, work):
    run_blocking(internals(once).store.write(work))


def test_an_edit_reads_no_earlier_edit(contract, tenant):
    credit, once = contract.add("add_credits", BALANCE), tenant.once
    [earlier] = once.resources.list("contract_edit", parent=contract.id).items
    write(once, lambda tx: tx.resources.update(once.org_name, earlier.id, None, b"unreadable"))
    assert contract.edit(archive_credits=[{"id": credit}]).status_code == 200
    assert contract.edit(archive_commits=[{"id": credit}]).status_code == 400


def test_one_entry_cannot_grow_without_limit(contract):
    items = {"add_schedule_items": ACCESS["schedule_items"] * 1500}
    update = {"credit_id": contract.add("add_credits", BALANCE), "access_schedule": items}
    statuses = [contract.edit(update_credits=[update]).status_code for _ in range(7)]
    assert (statuses[:3], statuses[-1]) == ([200] * 3, 413)


def test_a_contract_with_only_its_edits_stored_is_checked_against_them(contract, tenant):
    kept, removed = (contract.add("add_overrides", {"starting_at": FEB}) for _ in range(2))
    contract.edit(remove_overrides=[{"id": removed}])
    table = (
        "onceward_resource_parts"
        if tenant.once.location.endswith(".db")
        else "onceward.resource_parts"
    )
    write(tenant.once, lambda tx: tx.sql.change(f"DELETE FROM {table}"))
    removals = [contract.edit(remove_overrides=[{"id": id}]) for id in (removed, kept, kept)]
    assert [reply.status_code for reply in removals] == [400, 200, 400]
