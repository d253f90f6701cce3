"""Whatever goes wrong inside PostgreSQL reaches callers as `StoreUnavailable`."""

import asyncio
import os
import signal
import sys

import psycopg
import pytest

from onceward import Onceward, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.housekeeping import Housekeeper
from onceward._core.instance import internals
from onceward._core.mechanism import within
from onceward._store.postgres.sql import Sql
from tests.support.counting import runs
from tests.support.postgres import Postgres
from tests.support.processes import eventually
from torture.stores import writes_failing

IS_SYNCHRONOUS = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"


@pytest.mark.skipif(sys.platform != "linux", reason="The fault needs Linux.")
@pytest.mark.parametrize("written_before", [False, True], ids=["a new page", "the log"])
def test_a_file_that_the_server_cannot_write(monkeypatch, written_before):
    monkeypatch.setattr(Housekeeper, "start", lambda self: None)  # It could borrow the connection.
    with Postgres() as server, Onceward(server.url("postgres")) as once:
        backend = run_blocking(
            internals(once).store.read(lambda tx: tx.sql.value("SELECT pg_backend_pid()"))
        )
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
        return within(tx, once.customers.create, "Acme")

    tries = []
    with Onceward(postgres_url) as once, psycopg.connect(postgres_url, autocommit=True) as watcher:
        customer = run_blocking(internals(once).store.write(create_after_a_pause))
        assert once.customers.list().items == [customer]
    assert len(tries) == 2


@pytest.mark.anyio
async def test_a_connection_lost_between_the_two_statements_of_a_claim(postgres_url, monkeypatch):
    def die_after_the_shortcut(sql, statement, *parameters):
        result = value(sql, statement, *parameters)
        if "claim_new_keys" in statement and not landed:
            landed.append(result)
            sql.close()
        return result

    monkeypatch.setattr(Housekeeper, "start", lambda self: None)  # It could borrow the connection.
    charged, landed, value = [], [], Sql.value
    with Onceward(postgres_url) as once:

        @once.idempotent("charge", key=lambda order: order)
        async def charge(order: str) -> str:
            charged.append(order)
            return order

        await charge("old")
        monkeypatch.setattr(Sql, "value", die_after_the_shortcut)
        assert await asyncio.gather(charge("old"), charge("new")) == ["old", "new"]
    assert landed == [1]
    assert charged == ["old", "new"]


@pytest.mark.parametrize("size", [10, 50_000_000], ids=["its reply", "our statement"])
def test_a_silent_server_is_given_up_on(postgres_url, size):
    def ask_a_stopped_server(tx):
        backend = tx.sql.value("SELECT pg_backend_pid()")
        tx.sql.patience_seconds = 0.2
        os.kill(backend, signal.SIGSTOP)
        try:
            tx.sql.value("SELECT length($1::bytea)", bytes(size))
        finally:
            os.kill(backend, signal.SIGCONT)

    with Onceward(postgres_url) as once:
        with pytest.raises(StoreUnavailable, match="did not answer in time"):
            run_blocking(internals(once).store.read(ask_a_stopped_server))
        assert runs(once, ["after", "after"]) == 1


def test_a_url_of_several_hosts_follows_the_primary():
    with Postgres() as first, Postgres(standby_of=first.port) as second:
        hosts = f"127.0.0.1:{second.port},127.0.0.1:{first.port}"
        with psycopg.connect(first.url("postgres"), autocommit=True) as admin:
            admin.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            admin.execute("SELECT pg_reload_conf()")
            eventually(lambda: admin.execute(IS_SYNCHRONOUS).fetchall())
        with Onceward(f"postgresql://postgres@{hosts}/postgres") as once:
            assert once.location == f"postgresql://{hosts}/postgres"
            assert runs(once, ["before"]) == 1
            first.stop()
            with pytest.raises(StoreUnavailable, match="Cannot reach"):
                runs(once, ["after"])
            second.promote()
            assert runs(once, ["before", "after"]) == 1


def test_a_connection_to_a_server_that_has_turned_read_only_is_replaced(postgres_url, monkeypatch):
    monkeypatch.setattr(Housekeeper, "start", lambda self: None)  # It could borrow the connection.
    with Onceward(postgres_url) as once:
        demote = "SET default_transaction_read_only = on"
        run_blocking(internals(once).store.read(lambda tx: tx.sql.script(demote)))
        assert runs(once, ["key", "key"]) == 1
