"""Processes of two releases share a store during a rolling upgrade."""

import sqlite3
import threading
from contextlib import closing, contextmanager

import psycopg
import pytest

from onceward import ConfigurationError, Onceward
from onceward._store import migrations
from onceward._store.postgres import schema as postgres_schema
from onceward._store.sqlite import schema as sqlite_schema
from tests.support.counting import runs
from tests.support.processes import eventually
from tests.support.redis import Redis

NEXT = migrations.newest_version("onceward._store.sqlite") + 1


@pytest.fixture
def next_release(url, tmp_path, monkeypatch):
    """Within it, Onceward has one more migration, which adds a column."""

    @contextmanager
    def installed(oldest_compatible):
        table = "onceward_claims" if url.startswith("sqlite") else "onceward.keys"
        script = tmp_path / "next.sql"
        added = "note text" if url.startswith("postgres") else "note AS (1)"
        script.write_text(f"ALTER TABLE {table} ADD COLUMN {added};\n")
        with monkeypatch.context() as patch:
            files = migrations._files
            patch.setattr(migrations, "_files", lambda package: files(package) | {NEXT: script})
            for schema in (sqlite_schema, postgres_schema):
                patch.setattr(schema, "OLDEST_COMPATIBLE", oldest_compatible)
            with Onceward(url) as newer:
                yield newer

    return installed


def test_an_additive_migration_locks_no_process_out(url, once, next_release):
    runs(once, ["before"])
    with next_release(oldest_compatible=NEXT - 1) as newer:
        assert runs(newer, ["before", "newer"]) == 1
    with Onceward(url) as restarted:
        assert restarted.status().schema_version == NEXT
        assert runs(restarted, ["before", "newer", "restarted"]) == 1
        connect = sqlite3.connect if url.startswith("sqlite") else psycopg.connect
        with closing(connect(url.removeprefix("sqlite:///"))) as connection:
            with restarted.atomic(connection, "pay", key="k") as attempt:
                assert not attempt.replayed
            connection.commit()
    assert runs(once, ["newer", "restarted", "after"]) == 1


def test_a_store_that_needs_a_newer_release_is_refused(url, next_release):
    with next_release(oldest_compatible=NEXT) as newer:
        runs(newer, ["newer"])
    with Onceward(url) as older, pytest.raises(ConfigurationError, match="newer release"):
        runs(older, ["older"])


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_callers_do_not_queue_behind_a_migration_that_waits_for_a_backup(url, once, next_release):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND mode = 'AccessExclusiveLock'"
    runs(once, ["before"])
    with psycopg.connect(url) as backup, next_release(oldest_compatible=NEXT - 1) as newer:
        backup.execute("SELECT count(*) FROM onceward.keys")
        upgrade = threading.Thread(target=runs, args=[newer, ["newer"]])
        upgrade.start()
        eventually(lambda: backup.execute(waiting).fetchall())
        assert runs(once, ["during"]) == 1
        backup.commit()
        upgrade.join()
    assert runs(once, ["newer"]) == 0


def test_redis_is_used_for_as_long_as_a_newer_format_allows():
    with Redis() as server:
        server.client.set("onceward:{format}:version", "3 1 2")
        with Onceward(server.url) as once:
            assert runs(once, ["key", "key"]) == 1
        assert server.client.get("onceward:{format}:version") == b"3 1 2"
        server.client.set("onceward:{format}:version", "3 1 3")
        with Onceward(server.url) as once, pytest.raises(ConfigurationError, match="newer release"):
            runs(once, ["key"])
