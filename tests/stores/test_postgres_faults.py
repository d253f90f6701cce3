"""Whatever goes wrong inside PostgreSQL reaches callers as `StoreUnavailable`."""

import sys

import psycopg
import pytest

from onceward import Onceward, StoreUnavailable
from onceward.housekeeping import Housekeeper
from onceward.waiting import run_blocking
from tests.support.postgres import Postgres
from tests.support.processes import eventually
from torture.stores import writes_failing


@pytest.mark.skipif(sys.platform != "linux", reason="The fault needs Linux.")
@pytest.mark.parametrize("written_before", [False, True], ids=["a new page", "the log"])
def test_a_file_that_the_server_cannot_write(monkeypatch, written_before):
    monkeypatch.setattr(Housekeeper, "start", lambda self: None)  # It could borrow the connection.
    with Postgres() as server, Onceward(server.url("postgres")) as once:
        backend = run_blocking(once.store.read(lambda tx: tx.sql.value("SELECT pg_backend_pid()")))
        if written_before:
            once.customers.create("First")
        with writes_failing([backend], server.user), pytest.raises(StoreUnavailable):
            once.customers.create("Acme")


def test_a_transaction_that_the_server_ended_for_idling_runs_again(postgres_url):
    def create_after_a_pause(tx):
        tries.append(backend := tx.sql.value("SELECT pg_backend_pid()"))
        if len(tries) == 1:
            tx.sql.script("SET LOCAL idle_in_transaction_session_timeout = 1")
            alive = "SELECT 1 FROM pg_stat_activity WHERE pid = %s"
            eventually(lambda: not watcher.execute(alive, [backend]).fetchall())
        return once.customers.create.within(tx, "Acme")

    tries = []
    with Onceward(postgres_url) as once, psycopg.connect(postgres_url, autocommit=True) as watcher:
        customer = run_blocking(once.store.write(create_after_a_pause))
        assert once.customers.list().items == [customer]
    assert len(tries) == 2
