"""A copy never leaves two stores open, and refuses what would lose or mix records."""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing

import pytest

from onceward import ConfigurationError, Onceward, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.admin import copy_rows, copying
from onceward._core.admin.copying import Copy, cancel
from onceward._core.keys.outcome import Outcome
from onceward._store.contract import Seal
from onceward._store.sqlite.rows import SqliteRows
from tests.apps.operations.support import cli
from tests.store.copying import copy, opened, run_many, stopping_at
from tests.support.counting import begin, ran
from tests.support.metronome import event


@pytest.fixture
def target(tmp_path):
    return f"sqlite:///{tmp_path}/target.db"


def change(url, statement):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        connection.executescript(statement)


def test_running_work_ends_before_the_source_closes_and_nothing_new_starts(
    keys_url, keys_once, target
):
    running = run_blocking(begin(keys_once, "slow"))

    def report(text):
        if text.startswith("Waiting"):
            with pytest.raises(StoreUnavailable, match=r"has moved to .*target\.db"):
                run_many(keys_once, ["new"])
            run_blocking(running.finish(Outcome(200, [], b"slow")))

    assert copy(keys_url, target, report=report).abandoned == 0
    with pytest.raises(StoreUnavailable, match="has moved"):
        run_many(keys_once, ["new"])
    with Onceward(target) as once:
        assert [run_many(once, [key]) for key in ("slow", "new")] == [0, 1]


def test_running_work_goes_through_its_steps_meanwhile(keys_url, keys_once):
    @keys_once.step("mail")
    async def mail(number: int) -> int:
        return number

    @keys_once.idempotent("checkout", key=lambda: "cart")
    async def checkout() -> list[int]:
        with opened(keys_url) as source:
            source.seal(Seal("Moved.", draining=True))
        return await asyncio.gather(*(call(n) for n in range(20) for call in (mail, new_key)))

    async def new_key(number):
        with pytest.raises(StoreUnavailable, match="Moved"):
            await ran(keys_once, f"new {number}")
        return number

    assert asyncio.run(checkout()) == sorted([*range(20)] * 2)


def test_a_running_job_ends_and_the_next_waits_for_the_target(url, once, target):
    repository = once.jobs.repository("people")
    started, may_end = threading.Event(), threading.Event()
    repository.job("slow")(lambda payload: started.set() or may_end.wait(30))
    for id in ("first", "second"):
        repository.submit("slow", id, {})
    with repository.worker(concurrency=1):
        assert started.wait(30)
        copy(url, target, report=lambda text: text.startswith("Waiting") and may_end.set())
    with Onceward(target) as moved:
        jobs = [moved.jobs.repository("people").get(id) for id in ("first", "second")]
    assert [job.status for job in jobs] == ["completed", "enqueued"]


def test_work_that_does_not_end_opens_the_source_again_unless_forced(keys_url, keys_once, target):
    run_blocking(begin(keys_once, "slow", lease=3600))
    with pytest.raises(copy_rows.CopyFailed, match="1 keys or jobs were still running"):
        copy(keys_url, target, wait=0)
    assert run_many(keys_once, ["later"]) == 1
    assert copy(keys_url, target, wait=0, force=True).abandoned == 1
    with Onceward(target) as once:
        assert [once.keys.get(key).state for key in ("slow", "later")] == ["running", "done"]


def test_a_copy_killed_in_its_last_pass_can_be_cancelled(keys_url, keys_once, target):
    run_many(keys_once, ["first"])
    with stopping_at("keys") as report:
        copy(keys_url, target, report=report)
    with opened(keys_url) as source:
        source.seal(Seal("Moved."))
        cancel(source)
    assert run_many(keys_once, ["first", "unnoted"]) == 1
    with pytest.raises(ConfigurationError, match="already holds keys"):
        copy(keys_url, target)
    with opened(target) as unfinished, pytest.raises(ConfigurationError, match="unfinished copy"):
        cancel(unfinished)


def test_a_copy_killed_between_closing_and_opening_only_opens(url, once, target, monkeypatch):
    run_many(once, ["first"])
    with monkeypatch.context() as patch, stopping_at("") as stop:
        patch.setattr(Copy, "_open_target", lambda copy: stop(""))
        copy(url, target)
    with opened(url) as source, pytest.raises(ConfigurationError, match="stays closed"):
        cancel(source)
    with pytest.raises(ConfigurationError, match="stays closed"):
        copy(url, target.replace("target.db", "another.db"))
    assert copy(url, target).records == {}
    with Onceward(target) as moved:
        assert run_many(moved, ["first", "second"]) == 1


@pytest.mark.parametrize("second", ["target.db", "another.db"])
def test_a_second_run_takes_over_and_the_first_opens_nothing(keys_url, keys_once, target, second):
    run_many(keys_once, ["first"])
    other = target.replace("target.db", second)
    with pytest.raises(copy_rows.CopyFailed, match="taken over"):
        copy(keys_url, target, report=lambda text: copy(keys_url, other))
    with pytest.raises(StoreUnavailable, match=second):
        run_many(keys_once, ["second"])
    with Onceward(other) as once:
        assert run_many(once, ["first", "second"]) == 1


def test_a_target_in_use_is_refused_and_left_open(sqlite_url, keys_url, keys_once, target):
    run_many(keys_once, ["theirs"])
    with pytest.raises(ConfigurationError, match="already holds keys"):
        copy(target, keys_url)
    assert run_many(keys_once, ["theirs", "new"]) == 1


@pytest.mark.parametrize("arrives", ["before", "meanwhile"])
def test_redis_takes_a_store_with_events_only_if_keys_are_enough(url, once, redis_url, arrives):
    def ingest(text):
        if text == "before" or " keys so far" in text:
            once.events.ingest([event("e1")])

    run_many(once, ["first"])
    ingest(arrives)
    with pytest.raises(ConfigurationError, match=r"also has feeds, events.*--keys-only"):
        copy(url, redis_url, report=ingest)
    assert run_many(once, ["second"]) == 1
    copy(url, redis_url, keys_only=True)
    with Onceward(redis_url) as moved:
        assert run_many(moved, ["first", "second"]) == 0


def test_a_row_that_arrives_altered_stops_the_copy(url, once, target, monkeypatch):
    once.customers.create("Acme")
    put = SqliteRows.put

    def cut_short(self, table, keys, rows):
        put(self, table, keys, [(*row[:-1], b"") for row in rows])

    monkeypatch.setattr(SqliteRows, "put", cut_short)
    with pytest.raises(copy_rows.CopyFailed, match="did not give back"):
        copy(url, target)
    assert once.customers.create("Still open")


def test_rows_that_the_target_has_lost_stop_the_copy(url, once, target):
    run_many(once, ["first"])
    once.customers.create("Acme")
    with stopping_at("customers") as report:
        copy(url, target, report=report)
    with opened(target) as store:
        store.seal(None)
    change(target, "DELETE FROM onceward_outcomes")
    with pytest.raises(copy_rows.CopyFailed, match="1 rows of keys and the target 0"):
        copy(url, target)
    assert run_many(once, ["first", "second"]) == 1


def test_a_target_restored_from_before_a_change_is_refused(url, once, target, tmp_path):
    def report(text):
        if "customers" in text and not backup.exists():
            with opened(target) as store:
                store.back_up(backup)
            once.customers.set_name(acme.id, "Renamed")

    acme, backup = once.customers.create("Acme"), tmp_path / "backup.db"
    run_blocking(begin(once, "slow", lease=3600))
    with pytest.raises(copy_rows.CopyFailed, match="still running"):
        copy(url, target, wait=0, report=report)
    with pytest.raises(copy_rows.CopyFailed, match="has lost some"):
        copy(url, str(backup))


def test_a_missing_encryption_key_is_refused(keys_url, target):
    with Onceward(keys_url, encryption_keys=["k" * 32]) as once:
        run_many(once, ["first"])
    with pytest.raises(StoreUnavailable, match="ONCEWARD_ENCRYPTION_KEYS"):
        copy(keys_url, target)


@pytest.mark.parametrize("skew_ms", [-600_000, 600_000])
def test_clocks_that_differ_are_refused(sqlite_url, target, monkeypatch, skew_ms):
    def now(store):
        return real(store) + skew_ms * store.location.endswith("target.db")

    real = copying._now
    monkeypatch.setattr(copying, "_now", now)
    with pytest.raises(ConfigurationError, match="clocks differ"):
        copy(sqlite_url, target)


def test_the_command(sqlite_url, postgres_url, tmp_path):
    def refusal(*words):
        return cli(sqlite_url, "copy", *words, fails=True)

    assert "There is no store" in refusal("--to", postgres_url)
    with Onceward(sqlite_url) as once:
        run_many(once, ["first"])
    assert "--to" in refusal()
    assert "same store" in refusal("--to", sqlite_url)
    change(
        sqlite_url,
        "INSERT INTO onceward_migrations VALUES (999); "
        "INSERT INTO onceward_compatibility VALUES (999, 1)",
    )
    assert "newer release" in refusal("--to", postgres_url)
    change(sqlite_url, "DELETE FROM onceward_migrations WHERE version = 999")
    cli(sqlite_url, "copy", "--cancel")
    assert (
        json.loads(cli(sqlite_url, "copy", "--to", postgres_url, "--json"))["records"]["keys"] == 1
    )
    assert "is closed. Use postgresql://" in cli(sqlite_url, "copy", "--to", postgres_url)
    assert "has moved to postgresql://" in cli(sqlite_url, "keys", "list", fails=True)
