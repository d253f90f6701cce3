"""Customers and their ingest aliases, on every store."""

import asyncio
from decimal import Decimal
from uuid import uuid4

import pytest

from onceward._base.errors import AliasTaken, InvalidInput, NotFound
from tests.support.racing import race


@pytest.fixture
def customers(once):
    return once.customers


def test_a_customer_reads_back_with_any_text(customers, clock):
    now = clock.freeze()
    aliases = ["a\0b", "a", "A", "a ", "🙂" * 128, "שלום", "\u00e9", "e\u0301"]
    details = {"rate": Decimal("0.10000000000000000000001"), "big": 2**70}
    made = customers.create(
        "N\0🙂", ingest_aliases=aliases, custom_fields={"\0": ""}, details=details
    )
    assert customers.get(made.id) == made
    assert (made.ingest_aliases, made.details, made.created_at) == (aliases, details, now)
    names = [*aliases, made.id]
    assert customers.match([*names, "a\0", "nobody"]) == dict.fromkeys(names, made.id)


@pytest.mark.parametrize("archived", [False, True])
def test_another_customers_alias_or_id_is_refused_and_nothing_is_made(customers, archived):
    first = customers.create("A", ingest_aliases=["a"])
    if archived:
        customers.archive(first.id)
    for taken in ("a", first.id):
        with pytest.raises(AliasTaken) as refused:
            customers.create("B", ingest_aliases=["free", taken])
        assert (refused.value.conflicting_id, refused.value.conflicting_value) == (first.id, taken)
    assert [customer.name for customer in customers.list().items] == ([] if archived else ["A"])
    assert customers.match(["free"]) == {}


def test_an_alias_moves_by_removing_it_first(customers):
    old = customers.create("Old", ingest_aliases=["moved", "kept"]).id
    new = customers.create("New", ingest_aliases=["own"])
    with pytest.raises(AliasTaken):
        customers.set_ingest_aliases(new.id, ["extra", "moved"])
    assert customers.get(new.id) == new
    assert customers.match(["own", "extra"]) == {"own": new.id}

    customers.archive(old)
    customers.set_ingest_aliases(old, ["kept"])
    customers.set_ingest_aliases(new.id, ["moved", "moved"])
    assert customers.match(["moved", "kept", "own"]) == {"moved": new.id, "kept": old}
    assert customers.get(new.id).ingest_aliases == ["moved"]


def test_a_customer_keeps_its_id_when_it_drops_that_as_an_alias(customers):
    id = customers.create("A").id
    customers.set_ingest_aliases(id, [id])
    customers.set_ingest_aliases(id, [])
    assert customers.match([id]) == {id: id}


def test_archiving_again_changes_nothing(customers, clock):
    id = customers.create("A").id
    archived = customers.archive(id)
    clock.advance(60)
    assert customers.archive(id) == archived
    assert customers.list(archived=True).items == [archived]


def test_lists_are_paged_and_filtered(customers):
    made = [customers.create(str(n), ingest_aliases=[f"a{n}"]) for n in range(4)]
    first = customers.list(limit=2)
    second = customers.list(limit=2, after=first.next)
    assert (first.items + second.items, second.next) == (made, None)
    assert customers.list(ids=[made[3].id, "\0", made[0].id]).items == [made[0], made[3]]
    assert customers.list(ids=[c.id for c in made], after=first.next, limit=1).items == [made[2]]
    assert customers.list(ingest_alias="a2").items == [made[2]]
    assert customers.list(ingest_alias="a2", ids=[made[1].id]).items == []
    assert customers.list(ids=[]).items == []


def test_2000_aliases_are_replaced_whole(customers):
    names = [str(n) for n in range(3000)]
    id = customers.create("A", ingest_aliases=names[:2000]).id
    customers.set_ingest_aliases(id, names[1000:])
    assert customers.match(names) == dict.fromkeys(names[1000:], id)


def test_bad_input_names_the_cause(customers):
    for call, cause in [
        (lambda: customers.create(""), "name must have 1 to"),
        (lambda: customers.create(None), "name must be a string"),
        (lambda: customers.create("A", ingest_aliases="acme"), "must be a list"),
        (lambda: customers.create("A", ingest_aliases=["a", "b" * 129]), r"ingest_aliases\[1\]"),
        (lambda: customers.create("A", ingest_aliases=["\ud800"]), "surrogate"),
        (lambda: customers.create("A", ingest_aliases=["a"] * 2001), "2,000"),
        (lambda: customers.create("A", custom_fields={"n": 1}), "Expected `str`"),
        (lambda: customers.create("A", details={"n": float("nan")}), "NaN"),
        (lambda: customers.list(after="x"), "cursor"),
        (lambda: customers.list(limit=0), "limit"),
        (lambda: customers.list(ids="an-id"), "Pass a list"),
        (lambda: customers.match("acme"), "Pass a list"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            call()
    assert customers.list().items == []
    for id in (str(uuid4()), "\0", "\ud800"):
        with pytest.raises(NotFound):
            customers.archive(id)


def test_orgs_have_their_own_customers_and_aliases(once):
    ours = once.customers.create("Ours", ingest_aliases=["a"])
    other = once.org("other").customers
    theirs = other.create("Theirs", ingest_aliases=["a", ours.id])
    assert other.list().items == [theirs]
    assert once.customers.match(["a"]) == {"a": ours.id}
    with pytest.raises(NotFound):
        other.get(ours.id)


@pytest.mark.anyio
async def test_async_callers_who_want_one_alias_make_one_customer(customers):
    creations = (customers.create.aio(f"C{n}", ingest_aliases=["a", f"own{n}"]) for n in range(20))
    results = await asyncio.gather(*creations, return_exceptions=True)
    [winner] = (await customers.list.aio()).items
    assert {r.conflicting_id for r in results if r != winner} == {winner.id}
    assert len(await customers.match.aio([f"own{n}" for n in range(20)])) == 1


def create_with_shared_aliases(once, racer, round):
    aliases = [f"{round}/{n}" for n in range(5)]
    try:
        once.customers.create(str(racer), ingest_aliases=aliases[racer:] + aliases[:racer])
    except AliasTaken as taken:
        return False, taken.conflicting_id
    return True, once.customers.match(aliases)[aliases[0]]


def test_processes_that_race_for_aliases_make_one_customer(url, customers, tmp_path):
    rounds = race(create_with_shared_aliases, url, tmp_path)
    for results in rounds:
        assert sum(won for won, _ in results) == 1
        assert len({id for _, id in results}) == 1
    assert {c.id for c in customers.list().items} == {results[0][1] for results in rounds}


def shuffle_aliases(once, racer, round):
    customer = once.customers.list().items[round % 3]
    try:
        wanted = [str((racer + round) % 8), str(racer * round % 8)]
        return bool(once.customers.set_ingest_aliases(customer.id, wanted))
    except AliasTaken:
        return False


def test_racing_replacements_leave_each_alias_with_the_customer_that_lists_it(
    url, customers, tmp_path
):
    for _ in range(3):
        customers.create("C")
    assert any(map(any, race(shuffle_aliases, url, tmp_path)))
    listed = [(alias, c.id) for c in customers.list().items for alias in c.ingest_aliases]
    assert sorted(listed) == sorted(customers.match([str(n) for n in range(8)]).items())


def test_a_search_pages_through_names_and_aliases_of_its_own_org(once, customers):
    once.org("other").customers.create("Acme")
    wanted = [customers.create("ACME Corp"), customers.create("B", ingest_aliases=["x-acme"])]
    customers.create("C", custom_fields={"parent": "Acme"})
    wanted.append(customers.archive(customers.create("Old Acme").id))
    first = customers.search("acme", limit=2)
    rest = customers.search("acme", after=first.next, limit=2)
    assert ([*first, *rest], rest.next) == (wanted, None)
