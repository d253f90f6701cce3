"""A project as `startproject` makes it, with the lines that the docs add."""

import os
import subprocess
import sys

import pytest

from tests.test_docs import ROOT, blocks

[SETTINGS] = blocks(ROOT / "docs/http.md", "py")
READ_THEN_WRITE = """
import shop.wsgi
import sqlite3
from contextlib import suppress
from django.db import connection, transaction

connection.cursor().execute("CREATE TABLE ledger (cents)")
connection.cursor().execute("PRAGMA journal_mode = WAL")
with transaction.atomic():
    connection.cursor().execute("SELECT * FROM ledger").fetchall()
    # As Onceward's background thread may, at any moment.
    with suppress(sqlite3.OperationalError), sqlite3.connect("db.sqlite3", timeout=0) as other:
        other.execute("INSERT INTO ledger VALUES (1)")
    connection.cursor().execute("INSERT INTO ledger VALUES (2)")
"""
PRINT_OPTIONS = """
import shop.wsgi
from django.db import connection

print(connection.settings_dict["OPTIONS"])
"""


@pytest.fixture
def run(tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "ONCEWARD_URL"}

    def python(*words):
        return subprocess.run(
            [sys.executable, *words], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    def run(setting, program="import shop.wsgi"):
        python("-m", "django", "startproject", "shop", ".").check_returncode()
        with (tmp_path / "shop/settings.py").open("a") as settings:
            settings.write(setting)
        return python("-c", program)

    return run


def test_with_no_store_the_error_shows_the_setting(run):
    assert 'ONCEWARD = {"url": BASE_DIR / "onceward.db"}' in run(SETTINGS.splitlines()[0]).stderr


def test_a_store_of_its_own_leaves_the_database_alone(run):
    done = run(SETTINGS, PRINT_OPTIONS)
    assert done.stdout == "{}\n", done.stderr


def test_sharing_the_projects_file_does_not_fail_its_transactions(run):
    done = run(SETTINGS.replace("onceward.db", "db.sqlite3"), READ_THEN_WRITE)
    assert done.returncode == 0, done.stderr
