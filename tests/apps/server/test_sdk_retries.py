"""The SDK retries lost replies against two servers on one store, and each write lands once."""

from concurrent.futures import ThreadPoolExecutor

from metronome import APIConnectionError, ConflictError

from tests.support.lossy import LossyRelay
from tests.support.metronome import JAN, event, sdk_at
from tests.support.processes import TOKEN, serve

ACCOUNTS = 24


def persistently(call, **members):
    """The SDK gives up after three tries, and its user then tries again."""
    for _ in range(20):
        try:
            return call(**members)
        except APIConnectionError:
            continue
    raise AssertionError("no reply came through")


def created(call, **members):
    try:
        return persistently(call, **members).data.id
    except ConflictError as conflict:
        return conflict.body["conflicting_id"]


def onboard(v1, number):
    """Even numbers rely on aliases and uniqueness keys, and odd ones on Idempotency-Key."""
    name = f"account-{number}"
    if number % 2:
        customer, contract = (
            {"extra_headers": {"Idempotency-Key": f"{name}/{step}"}} for step in (1, 2)
        )
    else:
        customer, contract = {"ingest_aliases": [name]}, {"uniqueness_key": name}
    id = created(v1.customers.create, name=name, **customer)
    contract_id = created(v1.contracts.create, customer_id=id, starting_at=JAN, **contract)
    for start in (0, 5):
        usage = [event(f"{name}/{n}", id) for n in range(start, start + 10)]
        persistently(v1.usage.ingest, usage=usage)
    return id, contract_id


def test_each_event_customer_and_contract_exists_once(url, once):
    with (
        serve(url) as first,
        serve(url) as second,
        LossyRelay([first.address, second.address], loss=0.4) as relay,
        sdk_at(relay.address, TOKEN) as sdk,
        ThreadPoolExecutor(ACCOUNTS) as threads,
    ):
        contracts = dict(threads.map(lambda number: onboard(sdk.v1, number), range(ACCOUNTS)))

    assert len({upstream for upstream, _ in relay.lost}) == 2
    assert len({path for _, path in relay.lost}) == 3
    customers = once.customers.list().items
    assert sorted(c.name for c in customers) == sorted(f"account-{n}" for n in range(ACCOUNTS))
    for customer in customers:
        stored = once.resources.list("contract", parent=customer.id).items
        assert [contract.id for contract in stored] == [contracts[customer.id]]
    assert sorted(e.transaction_id for e in once.events.read()) == sorted(
        f"account-{number}/{n}" for number in range(ACCOUNTS) for n in range(15)
    )
