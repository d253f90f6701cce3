"""Opening a store: URLs, migrations, durability, and what importing costs."""

import sqlite3
import subprocess
import sys

import psycopg
import pytest

from onceward import ConfigurationError, Onceward, StoreUnavailable
from onceward._core.instance import internals
from onceward._store.contract import Mode
from onceward._store.migrations import pending_migrations
from tests.support.counting import runs
from tests.support.processes import free_port, python


def run(once, work):
    return internals(once).store.backend.run(Mode.ALONE, work)


def test_dialects_number_their_migrations_alike():
    sqlite, postgres = (
        [number for number, _ in pending_migrations(f"onceward._store.{dialect}", 0)]
        for dialect in ("sqlite", "postgres")
    )
    assert sqlite == postgres


def test_processes_that_open_a_new_store_at_once_all_succeed(url, once):
    script = "import sys, onceward; onceward.Onceward(sys.argv[1]).customers.create('Acme')"
    for opener in [python("-c", script, url) for _ in range(6)]:
        with opener:
            assert opener.popen.wait() == 0, opener.output
    assert len(once.customers.list().items) == 6


def test_sqlite_syncs_every_commit(sqlite_url):
    with Onceward(sqlite_url) as once:
        assert run(once, lambda tx: tx.sql.value("PRAGMA synchronous")) == 2
        assert run(once, lambda tx: tx.sql.value("PRAGMA journal_mode")) == "wal"


@pytest.mark.parametrize("default", ["off", "local"])
def test_postgres_syncs_every_commit_whatever_its_default(postgres_url, default):
    with Onceward(f"{postgres_url}?options=-c%20synchronous_commit%3D{default}") as once:
        assert run(once, lambda tx: tx.sql.value("SHOW synchronous_commit")) == "on"


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("", "ONCEWARD_URL"),
        ("mysql://host/db", "postgresql://"),
        ("localhost:5432", "must be a URL"),
        ("sqlite://two-slashes.db", "sqlite:///relative.db"),
        ("sqlite:///:memory:", "outlive the process"),
        ("postgresql://user:hunter2%zz@127.0.0.1/db", "percent-encoded"),
    ],
)
def test_a_bad_url_says_what_to_write(url, advice):
    with pytest.raises(ConfigurationError, match=advice) as refusal:
        Onceward(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("scheme", "query"),
    [
        ("postgresql+psycopg", ""),
        ("postgresql+psycopg2", "?sslmode=prefer"),
        ("postgresql+asyncpg", "?prepared_statement_cache_size=0&ssl=prefer"),
        ("postgresql+asyncpg", "?ssl=prefer&prepared_statement_cache_size=0"),
        ("sqlite+aiosqlite", ""),
    ],
)
def test_a_url_written_for_sqlalchemy_names_the_same_store(request, scheme, query):
    plain = request.getfixturevalue("sqlite_url" if "sqlite" in scheme else "postgres_url")
    with Onceward(plain) as once, Onceward(f"{scheme}:{plain.partition(':')[2]}{query}") as same:
        created = same.customers.create("Acme")
        assert once.customers.get(created.id) == created


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_in_another_encoding_holds_any_text(postgres, encoding):
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
        admin.execute(
            f"CREATE DATABASE {encoding} ENCODING {encoding} LOCALE 'C' TEMPLATE template0"
        )
    url = postgres.url(encoding.lower())
    with Onceward(url) as once:
        customer = once.customers.create("東京", ingest_aliases=["東京"])
        assert once.customers.list().items == [customer]
        once.tokens.create("東京")
        assert [(type(t.id), t.name) for t in once.tokens.list()] == [(str, "東京")]
        assert runs(once, ["東京", "東京"]) == 1
    postgres.drop_database(url)


def test_an_sqlite_library_that_is_too_old_is_named(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(ConfigurationError, match=r"SQLite 3\.35 or later.* 3\.34\.1"):
        Onceward(sqlite_url)


def test_a_file_that_cannot_be_a_store_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match="Cannot create the store"):
        Onceward(f"sqlite:///{tmp_path}/no/such/folder.db").customers.list()
    (tmp_path / "notes.db").write_text("These are not the pages of a database. " * 50)
    with pytest.raises(ConfigurationError, match="not an SQLite database"):
        Onceward(f"sqlite:///{tmp_path}/notes.db").customers.list()


def test_a_server_that_is_down_is_reported_on_first_use_without_its_password():
    once = Onceward(f"postgresql://user:hunter2@127.0.0.1:{free_port()}/db")
    with pytest.raises(StoreUnavailable, match="Cannot reach") as failure:
        once.customers.list()
    assert "hunter2" not in str(failure.value)


def test_a_missing_driver_names_its_extra():
    script = "import sys, onceward; sys.modules['psycopg'] = None; onceward.Onceward(sys.argv[1])"
    command = [sys.executable, "-c", script, "postgresql://127.0.0.1/db"]
    assert "`postgres` extra" in subprocess.run(command, capture_output=True, text=True).stderr


def test_importing_loads_no_server_cli_or_driver():
    command = [sys.executable, "-c", "import sys, onceward; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, text=True).split())
    heavy = "asyncio google httpx jinja2 psycopg redis rich sqlite3 starlette typer uvicorn"
    assert "onceward._core.instance" in loaded
    assert loaded & set(heavy.split()) == set()
