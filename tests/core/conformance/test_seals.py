"""A sealed store refuses every process, including those that were already connected."""

import sqlite3
import threading
from contextlib import closing

import psycopg
import pytest

from onceward import Onceward, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.keys.outcome import Outcome
from onceward._store.contract import Mode, Seal
from onceward._store.tables.keys import KeyScan
from onceward._store.urls import open_backend
from tests.support.counting import begin, runs
from tests.support.metronome import event
from tests.support.processes import eventually

NOTE = "This store's contents have moved to 'another'."


def mover_of(url):
    return closing(open_backend(url, past_seal=True))


def refused():
    return pytest.raises(StoreUnavailable, match=NOTE)


def test_a_draining_store_takes_outcomes_but_no_new_key(keys_url, keys_once):
    running = run_blocking(begin(keys_once, "running"))
    with mover_of(keys_url) as mover:
        mover.seal(Seal(NOTE, draining=True))
        assert mover.current_seal() == Seal(NOTE, draining=True)
    with refused():
        runs(keys_once, ["new"])
    run_blocking(running.finish(Outcome(200, [], b"running")))
    assert keys_once.keys.get("running").state == "done"


def test_a_sealed_store_refuses_old_and_new_connections_until_it_is_opened(keys_url, keys_once):
    runs(keys_once, ["done"])
    with mover_of(keys_url) as mover, Onceward(keys_url) as newcomer:
        mover.seal(Seal(NOTE, draining=True))
        mover.seal(Seal(NOTE))
        for once in (keys_once, newcomer):
            for key in ("new", "done"):
                with refused():
                    runs(once, [key])
        with refused():
            newcomer.keys.find("done")
        assert mover.current_seal() == Seal(NOTE)
        mover.seal(None)
        assert mover.current_seal() is None
        assert runs(keys_once, ["done", "new"]) == 1
        assert runs(newcomer, ["done", "new"]) == 0


def test_the_mover_reads_and_writes_through_the_seal(keys_url, keys_once):
    run_blocking(begin(keys_once, "running"))
    with mover_of(keys_url) as mover:
        mover.seal(Seal(NOTE))
        scan = KeyScan("default", "running", 10)
        [(_, row)] = mover.run(Mode.READ, lambda tx: tx.keys.browse(scan)).rows
        assert mover.run(Mode.STATEMENTS, lambda tx: tx.keys.release(row.id, row.owner))
        with refused():
            runs(keys_once, ["running"])
        mover.seal(None)
    assert runs(keys_once, ["running"]) == 1


def test_no_kind_of_record_is_written_or_read(url, once):
    repository = once.jobs.repository("people")
    uses = [
        lambda: once.events.ingest([event("e1")]),
        lambda: once.customers.create("Acme"),
        lambda: once.resources.create("grant", {}),
        lambda: once.tokens.create("app"),
        lambda: repository.submit("greet", "j1", {}),
        lambda: once.customers.list(),
    ]
    once.customers.list()
    with mover_of(url) as mover:
        mover.seal(Seal(NOTE))
    for use in uses:
        with refused():
            use()


def connect(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///")))
    return closing(psycopg.connect(url))


def test_sealing_waits_for_a_users_transaction_and_stops_the_next(url, once, monkeypatch):
    with connect(url) as connection, mover_of(url) as mover:
        with once.atomic(connection, "pay", key="before") as attempt:
            assert not attempt.replayed
        sealing = threading.Thread(target=mover.seal, args=[Seal(NOTE)])
        if url.startswith("sqlite"):  # It shows nobody who waits, so let one wait in vain.
            with monkeypatch.context() as patch:
                patch.setattr("onceward._store.sqlite.backend.LOCK_WAIT_SECONDS", 0.05)
                with pytest.raises(StoreUnavailable, match="lock"):
                    mover.seal(Seal(NOTE))
        sealing.start()
        if url.startswith("postgres"):
            blocked = "SELECT FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            eventually(lambda: connection.execute(blocked).rowcount)
        connection.commit()
        sealing.join()
        assert mover.run(Mode.READ, lambda tx: tx.keys.count("default", "done")) == 1
        with (
            pytest.raises((StoreUnavailable, sqlite3.Error, psycopg.Error), match=NOTE),
            once.atomic(connection, "pay", key="after"),
        ):
            pytest.fail("The work began.")
