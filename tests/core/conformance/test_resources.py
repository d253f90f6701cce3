"""Resources and their uniqueness keys, on every store."""

import asyncio
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest

from onceward._base.errors import InvalidInput, NotFound, UniquenessKeyUsed
from tests.support.racing import race


@pytest.fixture
def resources(once):
    return once.resources


def test_a_resource_reads_back_with_any_text_and_number(resources):
    data = {"\0": ["🙂", None, 2**70 + 1, Decimal("0.10000000000000000000001")]}
    made = resources.create("kind\0🙂", data, uniqueness_key="key\0 שלם", parent="p\0")
    assert made.data == data
    assert resources.get(made.id) == resources.find("key\0 שלם") == made
    assert resources.list("kind\0🙂", parent="p\0").items == [made]
    assert resources.find("key") is None


def test_a_retry_is_refused_with_the_id_of_the_first(resources):
    first = resources.create("credit", {"amount": 5}, uniqueness_key="u1")
    with pytest.raises(UniquenessKeyUsed) as refused:
        resources.create("credit", {"amount": 5}, uniqueness_key="u1")
    assert str(refused.value) == "This uniqueness key has already been used."
    assert (refused.value.conflicting_id, refused.value.conflicting_value) == (first.id, "u1")
    assert resources.list("credit").items == [resources.find("u1")] == [first]


def test_a_key_spans_the_kinds_and_parents_of_one_org(once, resources):
    ours = resources.create("credit", {}, uniqueness_key="welcome", parent="a")
    for kind, parent in [("credit", "b"), ("refund", "a")]:
        with pytest.raises(UniquenessKeyUsed):
            resources.create(kind, {}, uniqueness_key="welcome", parent=parent)
    assert resources.create("credit", {}, uniqueness_key="Welcome").id != ours.id

    other = once.org("other").resources
    theirs = other.create("credit", {}, uniqueness_key="welcome", parent="a")
    assert other.list("credit", parent="a").items == [other.find("welcome")] == [theirs]
    with pytest.raises(NotFound):
        other.archive(ours.id)


def test_a_key_outlasts_archiving_and_sweeps(once, resources, clock):
    id = resources.create("contract", {}, uniqueness_key="u").id
    with pytest.raises(InvalidInput, match="Only an alert"):
        resources.archive(id, release_uniqueness_key=True)
    assert resources.get(id).archived_at is None
    assert resources.archive(id).archived_at
    clock.advance(timedelta(days=3650))
    once.sweep()
    with pytest.raises(UniquenessKeyUsed):
        resources.create("contract", {}, uniqueness_key="u")


def test_a_repeated_release_does_not_free_the_next_holders_key(resources):
    old = resources.create("alert", {}, uniqueness_key="u").id
    archived_at = resources.archive(old).archived_at
    released = resources.archive(old, release_uniqueness_key=True)
    assert (released.uniqueness_key, released.archived_at) == (None, archived_at)
    new = resources.create("alert", {}, uniqueness_key="u")
    resources.archive(old, release_uniqueness_key=True)
    assert resources.find("u") == new


def test_lists_are_paged_by_kind_and_parent(resources):
    made = [resources.create("note", {"n": n}, parent="p") for n in range(4)]
    orphan = resources.create("note", {})
    resources.create("other", {}, parent="p")
    first = resources.list("note", parent="p", limit=2)
    second = resources.list("note", parent="p", limit=2, after=first.next)
    assert (first.items + second.items, second.next) == (made, None)
    assert resources.list("note").items == [orphan]


def test_bad_input_names_the_cause_and_uses_no_key(resources):
    loop = {}
    loop["self"] = loop
    for kind, data, key, cause in [
        ("", {}, "u", "kind must have"),
        ("note", [], "u", "Expected `object`"),
        ("note", {"n": float("inf")}, "u", "infinity"),
        ("note", {"n": Decimal("NaN")}, "u", "JSON"),
        ("note", {"n": object()}, "u", "cannot be written as JSON"),
        ("note", loop, "u", "cannot be written as JSON"),
        ("note", {}, "", "uniqueness_key must have"),
        ("note", {}, "u" * 129, "uniqueness_key must have"),
        ("note", {}, 7, "uniqueness_key must be a string"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            resources.create(kind, data, uniqueness_key=key)
    assert (resources.find("u"), resources.list("note").items) == (None, [])
    for id in (str(uuid4()), "\0"):
        with pytest.raises(NotFound):
            resources.get(id)


@pytest.mark.anyio
async def test_async_callers_with_one_key_make_one_resource(resources):
    creations = (resources.create.aio("credit", {"n": n}, uniqueness_key="u") for n in range(20))
    results = await asyncio.gather(*creations, return_exceptions=True)
    [winner] = (await resources.list.aio("credit")).items
    assert {r.conflicting_id for r in results if r != winner} == {winner.id}
    assert await resources.find.aio("u") == winner


def create_with_a_shared_key(once, racer, round):
    try:
        return True, once.resources.create(f"kind{racer}", {}, uniqueness_key=str(round)).id
    except UniquenessKeyUsed as used:
        return False, used.conflicting_id


def test_processes_that_race_for_a_key_make_one_resource(url, resources, tmp_path):
    for round, results in enumerate(race(create_with_a_shared_key, url, tmp_path)):
        assert sum(won for won, _ in results) == 1
        assert {id for _, id in results} == {resources.find(str(round)).id}
    assert sum(len(resources.list(f"kind{racer}").items) for racer in range(4)) == 50


def create_or_release(once, racer, round):
    try:
        return once.resources.create("alert", {}, uniqueness_key="u").id
    except UniquenessKeyUsed as used:
        once.resources.archive(used.conflicting_id, release_uniqueness_key=True)


def test_racing_releases_never_leave_two_holders(url, resources, tmp_path):
    made = {id for results in race(create_or_release, url, tmp_path) for id in results if id}
    alerts = resources.list("alert", limit=1000).items
    assert len(made) > 1
    assert {alert.id for alert in alerts} == made
    holders = [alert for alert in alerts if alert.uniqueness_key or not alert.archived_at]
    assert holders == list(filter(None, [resources.find("u")]))
