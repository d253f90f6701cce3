"""Before 3.51.3, SQLite can be corrupted by a checkpoint that races a commit. None of ours can."""

import os
import sqlite3
from contextlib import closing

from onceward import Onceward
from onceward._core.instance import internals
from onceward._store.contract import Mode
from onceward._store.sqlite import backend
from onceward._store.sqlite.sql import Sql
from tests.support.processes import eventually

MEGABYTE = 2**20


def test_every_checkpoint_is_made_while_no_other_connection_can_write(sqlite_url, monkeypatch):
    def probing(sql, statement, *parameters):
        if "wal_checkpoint" in statement:
            try:
                rival.execute("BEGIN IMMEDIATE").execute("ROLLBACK")
                rival_answers.append("it could write")
            except sqlite3.OperationalError as error:
                rival_answers.append(error.sqlite_errorname)
        return rows(sql, statement, *parameters)

    def write(statement):
        return internals(once).store.backend.run(Mode.ALONE, lambda tx: tx.sql.value(statement))

    rival_answers, rows, log_sizes = [], Sql.rows, []
    monkeypatch.setattr(Sql, "rows", probing)
    monkeypatch.setattr(backend, "_LOG_CHECK_SECONDS", 0)
    with Onceward(sqlite_url) as once, closing(sqlite3.connect(once.location, timeout=0)) as rival:
        assert write("PRAGMA wal_autocheckpoint") == 0
        write("CREATE TABLE filler (bytes BLOB)")
        for _ in range(30):
            write(f"INSERT INTO filler VALUES (zeroblob({MEGABYTE}))")
            log_sizes.append(os.path.getsize(f"{once.location}-wal"))
    assert rival_answers == ["SQLITE_BUSY"] * 3
    assert max(log_sizes) < 10 * MEGABYTE


def test_a_users_connection_leaves_its_checkpoints_to_us(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 2))
    with Onceward(sqlite_url) as once:
        once.status()
        with closing(sqlite3.connect(once.location, timeout=30)) as theirs:
            with theirs, once.atomic(theirs, "fill", key="k"):
                theirs.execute(f"CREATE TABLE filler AS SELECT zeroblob({20 * MEGABYTE})")
            assert theirs.execute("PRAGMA wal_autocheckpoint").fetchone() == (250_000,)
            eventually(lambda: os.path.getsize(once.location) > 20 * MEGABYTE)
