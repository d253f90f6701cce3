"""`onceward copy` carries everything, between any two stores."""

import os
import re
import sqlite3
from contextlib import closing
from datetime import timedelta

import psycopg
import pytest

from onceward import Onceward, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys.outcome import Outcome
from onceward._store.tables.dead_letters import LetterRow
from onceward._store.tables.rows import PAGE_ROWS, TABLES
from onceward.testing import Clock
from tests.store import copying
from tests.store.copying import DAY, WHY, copy, rows_of, run_many
from tests.store.released.application import Application
from tests.support.counting import begin
from tests.support.metronome import event

SECRETS = ["a secret of thirty-two characters"]
LARGE = os.urandom(600_000)
FULL = ["sqlite postgres", "postgres sqlite", "citus sqlite", "pgbouncer citus"]
WITH_REDIS = [
    "sqlite redis_cluster",
    "redis postgres",
    "redis_cluster sqlite",
    "redis_cluster redis",
]


def between(*pairs):
    return pytest.mark.parametrize("stores", pairs, indirect=True)


@pytest.fixture
def stores(request):
    return [request.getfixturevalue(f"{kind}_url") for kind in request.param.split()]


def columns_of(url):
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"))
        select = """SELECT substr(t.name, 10), c.name
        FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.type = 'table' AND t.name LIKE 'onceward%'"""
    else:
        connection = psycopg.connect(url)
        select = """SELECT table_name, column_name FROM information_schema.columns
        WHERE table_schema = 'onceward'"""
    with closing(connection):
        found = connection.execute(select).fetchall()
    return {("keys" if table in ("claims", "outcomes") else table, name) for table, name in found}


def test_a_copy_knows_every_table_and_column(url, once):
    """If this fails, add what is new to TABLES, and a record of it to `fill_the_rest`."""
    once.status()
    of_the_store = "clock|migrations|compatibility|seal|copy"
    made_from_chunks = r"event_ids(_\d)?|id_levels|chunks (expires_at|late_expiries)"
    stored = {
        (table, name)
        for table, name in columns_of(url)
        if not re.match(rf"({of_the_store}|{made_from_chunks})\b", f"{table} {name}")
    }
    assert stored == {(table.name, name) for table in TABLES for name in table.columns}


@between(*FULL, *WITH_REDIS)
def test_keys_in_every_state_are_answered_as_before(stores):
    source, target = stores
    with Onceward(source, encryption_keys=SECRETS) as once:
        answers = copying.fill_keys(once)
        shown = copying.keys_shown(once)
    copy(source, target, keys=SECRETS)
    with Onceward(target, encryption_keys=SECRETS) as once:
        for before, after in zip(shown, copying.keys_shown(once), strict=True):
            assert [sorted(map(repr, part)) for part in before] == [
                sorted(map(repr, part)) for part in after
            ]
            assert before[3:] == after[3:]
        assert [key.key for key in once.keys.list("done", 3)] == ["third", "second", "first"]
        application = Application(once)
        assert application.use_keys() == answers
        assert copying.checkout(once, application.effects) == "receipt"
        assert application.effects == []
        once.keys.release("killed", **WHY)
        assert len(once.changes.list("killed")) == 2
        Clock(once).advance(400 * DAY)
        once.sweep()
        assert once.keys.count("done") == once.keys.count("failed") == 0
    assert [row for row in rows_of(target)["keys"] if row[-1] and "/" not in row[1]] == []
    with pytest.raises(StoreUnavailable, match="lacks"), Onceward(target) as once:
        run_many(once, ["new"])


@between(*FULL)
@pytest.mark.parametrize("keys", [[], SECRETS], ids=["plain", "encrypted"])
def test_every_kind_of_record_arrives_and_the_store_carries_on(stores, keys):
    source, target = stores
    with Onceward(source, encryption_keys=keys) as once:
        run_many(once, ["key"])
        secret = copying.fill_the_rest(once)
        shown = copying.the_rest_shown(once)
    copied = copy(source, target, keys=keys)

    rows = rows_of(target)
    assert [name for name, found in rows.items() if not found] == []
    assert rows == rows_of(source)
    assert copied.records["events"] == 10
    with Onceward(target, encryption_keys=keys) as once:
        assert copying.the_rest_shown(once) == shown
        assert run_blocking(once.tokens.authenticate.aio(secret)).name == "app"
        assert once.events.ingest([event("e1"), event("private"), event("e4")]).accepted == 1
        assert once.customers.create("Next") == once.customers.list()[-1]
        once.events.void(["e3"], **WHY)
        once.sweep()
        assert once.changes.list()[0].action == "event.void"

        def add_letter(tx):
            tx.dead_letters.add([LetterRow("default", b"new", b"new", b"{}")], tx.now)
            return tx.dead_letters.numbers_of("default", [b"new"])

        assert run_blocking(internals(once).store.write(add_letter)) == [3]
        repository = once.jobs.repository("people")
        repository.job("greet")(lambda person: person["name"])
        with repository.worker():
            assert repository.wait("queued").payload == "Grace"


@between(*FULL)
def test_ids_expire_when_they_would_have(stores):
    source, target = stores

    def accepted(once, *ids, ahead=timedelta()):
        at = Clock(once).now() + ahead
        return once.events.ingest([event(id, timestamp=at) for id in ids]).accepted

    def remembered(once):
        return {found.transaction_id for found in once.events.search(["old", "reused", "a", "b"])}

    with Onceward(source) as once:
        Clock(once).freeze()
        accepted(once, "old", "reused")
        Clock(once).advance(34 * DAY + 1)
        accepted(once, "reused", "a")
        accepted(once, "b", ahead=timedelta(hours=20))
    copy(source, target)
    with Onceward(target) as once:
        clock = Clock(once)
        clock.advance(34 * DAY)
        assert remembered(once) == {"reused", "a", "b"}
        clock.advance(0.001)
        assert remembered(once) == {"b"}
        clock.advance(20 * 3600 - 0.001)
        assert remembered(once) == {"b"}
        clock.advance(0.001)
        assert remembered(once) == set()


@between(*FULL[:2])
def test_what_changes_behind_the_scan_is_carried_again(stores):
    source, target = stores
    with Onceward(source, event_retention=35 * DAY) as once:
        once.events.ingest([event("swept")])
        released = once.resources.create("alert", {}, uniqueness_key="passed on")
        run_many(once, ["expires"])
        once.sweep()
        with copying.stopping_at("totals marks") as report:
            copy(source, target, report=report)
        once.resources.create("alert", {}, uniqueness_key="other")
        once.resources.archive(released.id, release_uniqueness_key=True)
        once.resources.create("alert", {}, uniqueness_key="passed on")
        Clock(once).advance(36 * DAY)
        assert once.sweep()["event_chunks"] == 1
        copying.fill_the_rest(once)
    copy(source, target)
    assert rows_of(target) == rows_of(source)
    with Onceward(target) as once:
        assert once.events.ingest([event("swept", timestamp=Clock(once).now())]).accepted == 1


@between(FULL[0], *WITH_REDIS[:3])
def test_every_change_to_a_key_is_carried_again(stores):
    source, target = stores
    with Onceward(source) as once:
        run_many(once, ["expires"])
        run_blocking(begin(once, "released", lease=3600))
        once.close()
        with copying.stopping_at("tallies") as report:
            copy(source, target, report=report)
        Clock(once).advance(400 * DAY)
        once.keys.release("released", **WHY)
        once.sweep()
        copying.fill_keys(once)
        with copying.stopping_at("changes") as report:
            copy(source, target, report=report)
    with Onceward(source, encryption_keys=SECRETS) as once:
        once.rekey()
        changes = list(once.changes.list())
    copy(source, target, keys=SECRETS)
    old, new = rows_of(source), rows_of(target)
    assert (new["keys"], new["tallies"]) == (old["keys"], old["tallies"])
    with Onceward(target, encryption_keys=SECRETS) as once:
        assert list(once.changes.list()) == changes


@between(*FULL[:2], "redis sqlite")
def test_large_records_travel_a_few_at_a_time(stores):
    source, target = stores
    with Onceward(source) as once:
        for number in range(6):
            run_blocking(run_blocking(begin(once, f"{number}")).finish(Outcome(200, [], LARGE)))
    said = []
    copy(source, target, report=said.append)
    assert said[:3] == [f"Copied {count} keys so far." for count in (2, 4, 6)]


@between(*FULL[:2], "redis sqlite")
def test_an_interrupted_copy_goes_on_from_where_it_was(stores):
    source, target = stores
    keys = [f"key {n}" for n in range(2 * PAGE_ROWS + 1)]
    with Onceward(source) as once:
        run_many(once, keys)
    said = []

    def report(text):
        said.append(text)
        if len(said) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copy(source, target, report=report)
    with Onceward(target) as once:
        with pytest.raises(StoreUnavailable, match="being filled"):
            run_many(once, ["early"])
        assert copy(source, target).records["keys"] < len(keys)
        assert run_many(once, keys) == 0
        assert len({key.key for key in once.keys.list("done", 1000)}) == 1000
        assert copy(source, target).records == {}
