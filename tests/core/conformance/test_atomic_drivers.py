"""`once.atomic` against each database's own locks and settings."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy
from sqlalchemy import event, orm

from onceward import ConfigurationError, InProgress, InvalidInput, Onceward, StoreUnavailable
from onceward._store.sqlite import backend as sqlite_backend
from onceward.testing import Clock
from tests.core.functions import ledgers
from tests.core.functions.ledgers import amounts, connect
from tests.support.duplicates import waiting_duplicates
from tests.support.postgres import Postgres
from tests.support.processes import eventually, python


@pytest.fixture(autouse=True)
def table(request):
    for name in ("url", "sqlite_url", "postgres_url"):
        if name in request.fixturenames:
            return ledgers.create(request.getfixturevalue(name))
    return None


def transfer(once, connection, key="k", **options):
    with once.atomic(connection, "transfer", key=key, **options) as attempt:
        if not attempt.replayed:
            connection.execute("INSERT INTO ledger VALUES (5)")
            attempt.result = "moved"
    return attempt


def test_on_an_autocommit_connection_the_block_is_the_transaction(once, url):
    options = {"isolation_level": None} if url.startswith("sqlite") else {"autocommit": True}

    def fail():
        with once.atomic(connection, "transfer", key="k"):
            connection.execute("INSERT INTO ledger VALUES (1)")
            connection.execute("INSERT INTO missing VALUES (1)")

    with closing(connect(url, **options)) as connection:
        with pytest.raises((sqlite3.Error, psycopg.Error), match="missing"):
            fail()
        assert [transfer(once, connection).replayed for _ in range(2)] == [False, True]
        assert amounts(url) == [5]


@pytest.mark.parametrize(("end", "replayed"), [("commit", True), ("rollback", False)])
def test_a_duplicate_waits_for_the_first_transaction(once, url, end, replayed):
    def duplicate(wait):
        options = {"timeout": 0.01} if url.startswith("sqlite") else {}
        with closing(connect(url, **options)) as connection:
            attempt = transfer(once, connection, wait=wait)
            connection.commit()
            return attempt

    with closing(connect(url)) as first, ThreadPoolExecutor() as pool:
        transfer(once, first)
        with pytest.raises(InProgress):
            duplicate(0.05)
        patient = pool.submit(duplicate, 30)
        eventually(lambda: waiting_duplicates(once))
        getattr(first, end)()
        assert (patient.result().replayed, patient.result().result) == (replayed, "moved")
    assert amounts(url) == [5]


def test_blocks_nest(once, url):
    with closing(connect(url)) as connection:
        for outer in ("a", "b"):
            with once.atomic(connection, "batch", key=outer):
                transfer(once, connection)
        connection.commit()
    assert amounts(url) == [5]


def test_setting_the_result_of_a_replay_is_refused(once, url):
    def forgetful():
        with connection, once.atomic(connection, "transfer", key="k") as attempt:
            connection.execute("INSERT INTO ledger VALUES (5)")
            attempt.result = "moved"

    with closing(connect(url)) as connection:
        transfer(once, connection)
        connection.commit()
        with pytest.raises(ConfigurationError, match="replayed"):
            forgetful()
    assert amounts(url) == [5]


def test_expired_keys_are_swept_though_only_atomic_is_used(once, url):
    metrics = []
    with closing(connect(url)) as connection, Onceward(url, on_metric=metrics.append) as user:
        transfer(user, connection, retention=0.001)
        connection.commit()
        eventually(lambda: any(metric.name == "onceward_swept_total" for metric in metrics))


def test_django(url):
    with python(Path(ledgers.__file__).with_name("django_ledger.py"), url) as program:
        assert program.popen.wait() == 0, program.output
    assert amounts(url) == [1, 5, 7, 8, 9]


def test_grouped_claims_never_wait_on_an_uncommitted_one(postgres_url):
    with Onceward(postgres_url) as once, closing(connect(postgres_url)) as connection:
        guarded = once.idempotent("transfer", key=str, wait=0)(lambda key: key)
        transfer(once, connection, "held")
        with pytest.raises(InProgress):
            guarded("held")
        assert guarded("free") == "free"
        with pytest.raises(InProgress):  # After a new key, the store takes a shorter way.
            guarded("held")


def test_repeatable_read_fails_as_the_driver_does_and_its_retry_replays(postgres_url):
    with Onceward(postgres_url) as once, connect(postgres_url) as late:
        Clock(once).now()
        late.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        late.execute("SELECT 1")
        with connect(postgres_url) as first:
            transfer(once, first)
        with pytest.raises(psycopg.errors.SerializationFailure):
            transfer(once, late)
        late.rollback()
        assert transfer(once, late).replayed
    assert amounts(postgres_url) == [5]


def test_a_stale_sqlite_snapshot_is_refused_at_once(sqlite_url):
    with Onceward(sqlite_url) as once, closing(connect(sqlite_url)) as late:
        Clock(once).now()
        late.execute("BEGIN")
        late.execute("SELECT * FROM ledger").fetchall()
        with closing(connect(sqlite_url)) as first, first:
            transfer(once, first)
        with pytest.raises(StoreUnavailable, match="BEGIN IMMEDIATE"):
            transfer(once, late, wait=3600)
        late.rollback()
        assert transfer(once, late).replayed


def test_rows_written_after_a_rollback_inside_the_block_are_undone(sqlite_url):
    def start_again():
        with once.atomic(connection, "transfer", key="k"):
            connection.rollback()
            connection.execute("INSERT INTO ledger VALUES (5)")

    with Onceward(sqlite_url) as once, closing(connect(sqlite_url)) as connection:
        Clock(once).now()
        with pytest.raises(ConfigurationError, match="ended inside"):
            start_again()
        connection.commit()
    assert amounts(sqlite_url) == []


def test_the_decorator_inside_an_open_sqlite_transaction_says_why_it_cannot_run(
    sqlite_url, monkeypatch
):
    monkeypatch.setattr(sqlite_backend, "LOCK_WAIT_SECONDS", 0.1)
    ran = threading.Event()
    with Onceward(sqlite_url) as once, closing(connect(sqlite_url)) as connection:
        connection.execute("INSERT INTO ledger VALUES (1)")
        with pytest.raises(StoreUnavailable, match=r"once\.atomic"):
            once.idempotent("mail", key=lambda: "k")(ran.set)()
    assert not ran.is_set()


def test_misuse_is_named(sqlite_url):
    with Onceward(sqlite_url) as once, closing(connect(sqlite_url)) as connection:
        with pytest.raises(ConfigurationError, match=r"not sqlite3\.Cursor"):
            transfer(once, connection.cursor())
        with pytest.raises(InvalidInput, match="NoneType"):
            transfer(once, connection, None)
        with pytest.raises(InvalidInput, match="params"):
            transfer(once, connection, params=object())
        with closing(sqlite3.connect(":memory:")) as memory:  # noqa: SIM117
            with pytest.raises(ConfigurationError, match="not to the store's database"):
                transfer(once, memory)


def test_a_store_of_keys_alone_is_refused(redis_url):
    with Onceward(redis_url) as once, pytest.raises(ConfigurationError, match="cannot share"):
        transfer(once, None)


@pytest.mark.parametrize("setup", ["plain", "explicit begin", "autocommit"])
def test_a_scoped_session_on_each_kind_of_engine(once, url, setup):
    on_sqlite = url.startswith("sqlite")
    engine = sqlalchemy.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"),
        connect_args={"isolation_level": None} if on_sqlite and setup != "plain" else {},
        isolation_level="AUTOCOMMIT" if setup == "autocommit" else None,
    )
    if on_sqlite and setup == "explicit begin":
        event.listen(engine, "begin", lambda core: core.exec_driver_sql("BEGIN IMMEDIATE"))
    session = orm.scoped_session(orm.sessionmaker(engine))

    def add(amount):
        with session.begin(), once.atomic(session, "transfer", key="k") as attempt:
            if not attempt.replayed:
                session.add(ledgers.Entry(amount=amount))

    if setup == "autocommit" and not on_sqlite:
        with pytest.raises(sqlalchemy.exc.DBAPIError, match="only be used in transaction blocks"):
            add(5)
        assert amounts(url) == []
    else:
        add(5)
        add(6)
        assert amounts(url) == [5]
    session.remove()
    engine.dispose()


def test_a_restarted_server_is_still_the_same_database():
    with Postgres() as server, Onceward(url := server.new_database()) as once:
        ledgers.create(url)
        for replayed in (False, True):
            with connect(url) as connection:
                assert transfer(once, connection).replayed == replayed
            server.stop()
            server.start()
        assert amounts(url) == [5]
