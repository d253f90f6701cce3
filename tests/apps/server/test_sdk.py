"""Metronome's own SDK, with strict validation of replies, against a real server."""

from datetime import UTC, datetime

import pytest
from metronome import AuthenticationError, BadRequestError, ConflictError, NotFoundError

from tests.support.metronome import ACCESS, ALERT, APR, BALANCE, FEB, JAN, MAR, event, sdk_at

pytest_plugins = ["tests.support.tenants"]

time = datetime.fromisoformat


@pytest.fixture
def v1(tenant):
    return tenant.sdk.v1


@pytest.fixture
def v2(tenant):
    return tenant.sdk.v2


def ids(records):
    return [record.id for record in records]


def test_usage_is_counted_once_and_follows_an_alias(v1):
    v1.usage.ingest(usage=[event("t1", properties={"n": "1"}), event("t2")])
    v1.usage.ingest(usage=[event("t1", properties={"n": "9"}), event("t3")])
    found = v1.usage.search(transaction_ids=["t1", "t2", "t3", "t4"])
    assert sorted(e.transaction_id for e in found) == ["t1", "t2", "t3"]
    assert [e.matched_customer for e in found] == [None] * 3

    customer = v1.customers.create(name="Acme", ingest_aliases=["acme"]).data
    [first] = v1.usage.search(transaction_ids=["t1"])
    assert (first.customer_id, first.properties) == ("acme", {"n": "1"})
    assert (first.matched_customer.id, first.matched_customer.name) == (customer.id, "Acme")


def test_a_customer_reads_back(v1):
    made = v1.customers.create(
        name="é" * 200, external_id="old", ingest_aliases=["a", "old"], custom_fields={"k": "\0"}
    ).data
    read = v1.customers.retrieve(customer_id=made.id).data
    assert (read.name, read.custom_fields, read.archived_at) == ("é" * 160, {"k": "\0"}, None)
    assert (read.external_id, read.ingest_aliases) == ("old", ["old", "a"])
    plain = v1.customers.create(name="Plain").data
    assert plain.external_id == plain.id


def test_customers_are_paged_and_filtered(v1):
    made = [v1.customers.create(name="C", ingest_aliases=[f"a,{n}"]).data.id for n in range(6)]
    assert v1.customers.archive(id=made[5]).data.id == made[5]
    assert len(v1.customers.list(limit=2).data) == 2
    assert ids(v1.customers.list(limit=2)) == made[:5]
    assert ids(v1.customers.list(ingest_alias="a,3")) == [made[3]]
    assert ids(v1.customers.list(ingest_alias="nobody")) == []
    assert ids(v1.customers.list(customer_ids=[made[4], made[1], made[5]])) == [made[1], made[4]]
    assert ids(v1.customers.list(only_archived=True)) == [made[5]]
    assert ids(v1.customers.list(salesforce_account_ids=["s"])) == []


def test_an_alias_moves_only_once_it_is_removed(v1, customer_id):
    v1.customers.archive(id=customer_id)
    with pytest.raises(ConflictError, match="ingest alias conflict") as refused:
        v1.customers.create(name="New", ingest_aliases=["acme"])
    assert refused.value.body["conflicting_id"] == customer_id
    assert refused.value.request.headers["x-stainless-retry-count"] == "0"

    v1.customers.set_ingest_aliases(customer_id=customer_id, ingest_aliases=[])
    new = v1.customers.create(name="New", ingest_aliases=["acme"]).data
    assert ids(v1.customers.list()) == [new.id]


def test_contracts_are_listed_by_start_and_filtered(v1, v2, customer_id):
    def create(start, **more):
        return v1.contracts.create(customer_id=customer_id, starting_at=start, **more).data.id

    march, january = create(MAR), create(JAN, ending_before=FEB)
    february = create("2027-02-01T02:00:00+02:00", uniqueness_key="feb")
    for contracts in (v1.contracts, v2.contracts):

        def listed(contracts=contracts, **filters):
            return ids(contracts.list(customer_id=customer_id, limit=1, **filters))

        assert listed() == [january, february, march]
        assert listed(covering_date=JAN) == [january]
        assert listed(covering_date=FEB) == [february]
        assert listed(starting_at=FEB) == [february, march]
        [found] = contracts.list(customer_id=customer_id, covering_date=FEB)
        assert found.uniqueness_key == "feb"
        with pytest.raises(BadRequestError, match="not both"):
            listed(covering_date=JAN, starting_at=JAN)

    v2.contracts.edit(customer_id=customer_id, contract_id=january, update_contract_end_date=None)
    assert ids(v2.contracts.list(customer_id=customer_id, covering_date=FEB)) == [january, february]


def test_archiving_a_customer_archives_its_contracts(v1, v2, customer_id):
    terms = {"customer_id": customer_id, "starting_at": JAN, "credits": [BALANCE]}
    id = v1.contracts.create(**terms, uniqueness_key="u").data.id
    v1.customers.archive(id=customer_id)
    assert ids(v2.contracts.list(customer_id=customer_id)) == []
    [contract] = v2.contracts.list(customer_id=customer_id, include_archived=True)
    assert contract.archived_at
    of_contracts = {"customer_id": customer_id, "include_contract_credits": True}
    assert ids(v1.customers.credits.list(**of_contracts)) == []
    assert len(ids(v1.customers.credits.list(**of_contracts, include_archived=True))) == 1
    with pytest.raises(ConflictError):
        v1.contracts.create(**terms, uniqueness_key="u")
    with pytest.raises(BadRequestError, match="archived"):
        v1.contracts.create(**terms, uniqueness_key="other")
    with pytest.raises(BadRequestError, match="archived"):
        v2.contracts.edit(customer_id=customer_id, contract_id=id, update_contract_name="x")
    assert ids(v2.contracts.list(customer_id=customer_id, include_archived=True)) == [id]


def test_reads_reflect_edits(v1, v2, customer_id):
    invoices = {"schedule_items": [{"timestamp": JAN, "unit_price": 0.1, "quantity": 3}]}
    first = v1.contracts.create(
        customer_id=customer_id,
        starting_at=JAN,
        name="First",
        net_payment_terms_days=30,
        commits=[BALANCE | {"type": "PREPAID", "invoice_schedule": invoices, "temporary_id": "t"}],
        credits=[BALANCE],
        scheduled_charges=[{"product_id": "fee", "schedule": invoices}],
        overrides=[{"starting_at": JAN, "override_specifiers": [{"commit_ids": ["t"]}]}],
    ).data.contract
    [commit], [credit], [charge] = first.commits, first.credits, first.scheduled_charges
    assert commit.invoice_schedule.schedule_items[0].amount == 0.3
    assert first.overrides[0].override_specifiers[0].commit_ids == [commit.id]

    def item(schedule, **changes):
        return [{"id": schedule.schedule_items[0].id, **changes}]

    target = {"customer_id": customer_id, "contract_id": first.id}
    edit = v2.contracts.edit(
        **target,
        uniqueness_key="e1",
        update_contract_name="Second",
        update_contract_end_date=APR,
        update_net_payment_terms_days=None,
        add_credits=[BALANCE | {"name": "Added"}],
        archive_credits=[{"id": credit.id}],
        remove_overrides=[{"id": first.overrides[0].id}],
        update_commits=[
            {
                "commit_id": commit.id,
                "product_id": "p2",
                "priority": None,
                "access_schedule": {
                    "add_schedule_items": [{"amount": 7, "starting_at": FEB, "ending_before": MAR}],
                    "remove_schedule_items": item(commit.access_schedule),
                },
                "invoice_schedule": {
                    "update_schedule_items": item(commit.invoice_schedule, quantity=5)
                },
            }
        ],
        update_scheduled_charges=[
            {
                "scheduled_charge_id": charge.id,
                "invoice_schedule": {"update_schedule_items": item(charge.schedule, amount=9)},
            }
        ],
    ).data

    both = v1.contracts.retrieve(**target).data
    for now in (v2.contracts.retrieve(**target).data, both.current):
        assert (now.name, now.net_payment_terms_days, now.overrides) == ("Second", None, [])
        assert now.ending_before == time(APR)
        assert ids(now.credits) == [credit.id, edit.edit.add_credits[0].id]
        assert [bool(c.to_dict().get("archived_at")) for c in now.credits] == [True, False]
        [changed] = now.commits
        assert (changed.product.id, changed.priority) == ("p2", None)
        assert [i.amount for i in changed.access_schedule.schedule_items] == [7]
        assert [i.amount for i in changed.invoice_schedule.schedule_items] == [0.5]
        [fee] = now.scheduled_charges[0].schedule.schedule_items
        assert (fee.amount, fee.unit_price, fee.quantity) == (9, 9, 1)
    assert (both.initial.name, both.initial.commits[0].product.id) == ("First", "p1")
    assert len(both.initial.overrides) == 1

    [recorded] = v2.contracts.get_edit_history(**target).data
    assert (recorded.id, recorded.uniqueness_key) == (edit.id, "e1")
    assert ids(recorded.update_commits) == [commit.id]
    before = datetime(2020, 1, 1, tzinfo=UTC)
    assert v2.contracts.retrieve(**target, as_of_date=before).data.name == "First"
    assert v2.contracts.retrieve(**target, as_of_date=recorded.timestamp).data.name == "Second"


def test_an_edit_that_does_not_fit_changes_nothing(v1, v2, customer_id):
    contract = v1.contracts.create(
        customer_id=customer_id, starting_at=FEB, overrides=[{"starting_at": FEB}]
    ).data.contract
    target = {"customer_id": customer_id, "contract_id": contract.id, "uniqueness_key": "e"}
    with pytest.raises(BadRequestError, match="not among the commits"):
        v2.contracts.edit(**target, add_credits=[BALANCE], archive_commits=[{"id": "nothing"}])
    with pytest.raises(BadRequestError, match="must end after its start"):
        v2.contracts.edit(**target, update_contract_end_date=JAN)
    for member, code in [("customer_id", "CustomerNotFound"), ("contract_id", "ContractNotFound")]:
        with pytest.raises(BadRequestError) as refused:
            v2.contracts.edit(**target | {member: "nothing"})
        assert refused.value.body["code"] == code

    removal = [{"id": contract.overrides[0].id}]
    id = v2.contracts.edit(**target, remove_overrides=removal).data.id
    with pytest.raises(ConflictError):  # Not a 400, though the override has gone.
        v2.contracts.edit(**target, remove_overrides=removal)
    history = v2.contracts.get_edit_history(customer_id=customer_id, contract_id=contract.id)
    assert ids(history.data) == [id]


@pytest.mark.parametrize("kind", ["commit", "credit"])
def test_balances_are_paged_and_filtered(v1, customer_id, kind):
    balances = getattr(v1.customers, f"{kind}s")
    terms = BALANCE | ({"type": "PREPAID"} if kind == "commit" else {})
    later = {"schedule_items": [{"amount": 1, "starting_at": FEB, "ending_before": MAR}]}
    january, february = (
        balances.create(
            **terms | {"access_schedule": schedule}, customer_id=customer_id, uniqueness_key=key
        ).data.id
        for key, schedule in [("jan", ACCESS), ("feb", later)]
    )
    contract = v1.contracts.create(
        customer_id=customer_id, starting_at=JAN, **{f"{kind}s": [terms, terms]}
    ).data.contract

    def listed(**filters):
        return list(balances.list(customer_id=customer_id, limit=1, **filters))

    assert [(b.id, b.uniqueness_key) for b in listed()] == [(january, "jan"), (february, "feb")]
    assert ids(listed(covering_date=FEB)) == ids(listed(starting_at=FEB)) == [february]
    assert ids(listed(effective_before=FEB)) == [january]
    assert ids(listed(**{f"{kind}_id": february})) == [february]
    everything = listed(**{f"include_contract_{kind}s": True})
    assert ids(everything) == [january, february, *ids(getattr(contract, f"{kind}s"))]
    assert everything[-1].contract.id == contract.id
    with pytest.raises(BadRequestError, match="no rating"):
        listed(include_balance=True)


def test_one_uniqueness_key_serves_one_resource_of_any_kind(v1, v2, customer_id):
    contract_id = v1.contracts.create(customer_id=customer_id, starting_at=JAN).data.id
    keyed = {"customer_id": customer_id, "uniqueness_key": "u1"}
    credit = v1.customers.credits.create(**keyed, **BALANCE).data
    for create, members in [
        (v1.customers.credits.create, BALANCE),
        (v1.customers.commits.create, BALANCE | {"type": "PREPAID"}),
        (v1.contracts.create, {"starting_at": JAN}),
        (v2.contracts.edit, {"contract_id": contract_id}),
        (v1.alerts.create, ALERT),
    ]:
        with pytest.raises(ConflictError) as refused:
            create(**keyed, **members)
        assert refused.value.body["message"] == "This uniqueness key has already been used."
        assert refused.value.body["conflicting_id"] == credit.id


def test_an_alerts_key_is_freed_only_when_asked(v1, customer_id):
    id = v1.alerts.create(**ALERT, uniqueness_key="u").data.id

    def read():
        return v1.customers.alerts.retrieve(customer_id=customer_id, alert_id=id).data.alert

    assert (read().status, read().uniqueness_key, read().threshold) == ("enabled", "u", 500)
    assert v1.alerts.archive(id=id).data.id == id
    assert (read().status, read().uniqueness_key) == ("archived", "u")
    with pytest.raises(ConflictError):
        v1.alerts.create(**ALERT, uniqueness_key="u")
    v1.alerts.archive(id=id, release_uniqueness_key=True)
    assert read().uniqueness_key is None
    assert v1.alerts.create(**ALERT, uniqueness_key="u").data.id != id


def test_an_id_of_another_customer_or_kind_is_not_found(v1, customer_id):
    other = v1.customers.create(name="Other").data.id
    contract = v1.contracts.create(customer_id=customer_id, starting_at=JAN).data.id
    alert = v1.alerts.create(**ALERT, customer_id=customer_id).data.id
    for call in [
        lambda: v1.contracts.retrieve(customer_id=other, contract_id=contract),
        lambda: v1.contracts.retrieve(customer_id=customer_id, contract_id=alert),
        lambda: v1.customers.alerts.retrieve(customer_id=other, alert_id=alert),
        lambda: v1.alerts.archive(id=contract, release_uniqueness_key=True),
        lambda: v1.alerts.create(**ALERT, customer_id="nobody"),
    ]:
        with pytest.raises(NotFoundError):
            call()


def test_what_onceward_lacks_is_a_clear_404(v1, customer_id):
    for call in [
        lambda: v1.billable_metrics.list(),
        lambda: v1.customers.invoices.list(customer_id=customer_id),
        lambda: v1.customers.update_config(customer_id=customer_id),
        lambda: v1.customers.retrieve_billing_configurations(customer_id=customer_id),
        lambda: v1.contracts.amend(customer_id=customer_id, contract_id="c", starting_at=JAN),
    ]:
        with pytest.raises(NotFoundError, match="only part of Metronome"):
            call()


def test_a_wrong_token_is_refused(shared_server):
    with sdk_at(shared_server.address, "wrong") as sdk, pytest.raises(AuthenticationError):
        sdk.v1.customers.list()


def test_a_customer_is_renamed(v1, customer_id):
    assert v1.customers.set_name(customer_id=customer_id, name="é" * 200).data.name == "é" * 160
    read = v1.customers.retrieve(customer_id=customer_id).data
    assert (read.name, read.ingest_aliases) == ("é" * 160, ["acme"])
    with pytest.raises(NotFoundError):
        v1.customers.set_name(customer_id="nobody", name="New")


def test_an_archived_contract_is_hidden_and_final_and_keeps_its_key(v1, v2, customer_id):
    owner = {"customer_id": customer_id}
    terms = owner | {"starting_at": JAN, "credits": [BALANCE]}
    id = v1.contracts.create(**terms, uniqueness_key="first").data.id
    other = v1.contracts.create(**terms).data.id
    for _ in range(2):
        assert v1.contracts.archive(**owner, contract_id=id, void_invoices=True).data.id == id

    assert ids(v2.contracts.list(**owner)) == [other]
    assert v1.contracts.retrieve(**owner, contract_id=id).data.archived_at
    assert ids(v2.contracts.list(**owner, include_archived=True)) == [id, other]
    credits = v1.customers.credits.list(**owner, include_contract_credits=True)
    assert [credit.contract.id for credit in credits] == [other]
    with pytest.raises(BadRequestError, match="archived"):
        v2.contracts.edit(**owner, contract_id=id, add_credits=[BALANCE])
    with pytest.raises(ConflictError):
        v1.contracts.create(**terms, uniqueness_key="first")
    stranger = v1.customers.create(name="Stranger").data.id
    with pytest.raises(NotFoundError):
        v1.contracts.archive(customer_id=stranger, contract_id=other, void_invoices=False)


def test_a_customers_alerts_are_listed_in_pages(v1, customer_id):
    def listed(**filters):
        return [
            each.alert.id for each in v1.customers.alerts.list(customer_id=customer_id, **filters)
        ]

    v1.alerts.create(**ALERT, customer_id=v1.customers.create(name="Other").data.id)
    for_all = v1.alerts.create(**ALERT).data.id
    archived, *own = [v1.alerts.create(**ALERT, customer_id=customer_id).data.id for _ in range(30)]
    v1.alerts.archive(id=archived)

    assert v1.customers.alerts.list(customer_id=customer_id).next_page
    assert listed() == [for_all, *own]
    assert listed(alert_statuses=["ARCHIVED", "DISABLED"]) == [archived]
