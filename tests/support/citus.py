"""A Citus cluster of our own, where the extension is installed: a coordinator and two workers."""

import subprocess
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

import psycopg
import pytest

from onceward._store.urls import open_backend
from tests.support.postgres import Postgres, bin_folders
from tests.support.processes import eventually


@cache
def is_installed():
    for folder in bin_folders()[:1]:
        shared = subprocess.check_output([f"{folder}/pg_config", "--sharedir"], text=True)
        return Path(shared.strip(), "extension/citus.control").exists()
    return False


class Citus(ExitStack):
    def __init__(self, *settings):
        if not is_installed():
            pytest.skip("The Citus extension is not installed.")
        super().__init__()
        settings = "shared_preload_libraries=citus", "wal_level=logical", *settings
        try:
            self.nodes = [self.enter_context(Postgres(*settings)) for _ in range(3)]
            self.coordinator, *self.workers = self.nodes
            self.url = self.coordinator.url("postgres")
            for node in self.nodes:
                _run(node.url("postgres"), "CREATE EXTENSION citus")
            self.run(f"SELECT citus_set_coordinator_host('127.0.0.1', {self.coordinator.port})")
            for worker in self.workers:
                self.run(f"SELECT citus_add_node('127.0.0.1', {worker.port})")
        except BaseException:
            self.close()
            raise

    def run(self, statement):
        return _run(self.url, statement)

    def distribute(self):
        with closing(open_backend(self.url)) as backend:
            return backend.distribute(None, lambda moved: None)

    def in_doubt(self):
        """The transactions that workers have prepared, and not yet been told to end."""
        query = "SELECT gid FROM pg_prepared_xacts"
        return [row for worker in self.workers for row in _run(worker.url("postgres"), query)]

    def empty(self):
        """Quicker than a new database, which every node would have to set up."""
        self.run(
            """SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()
            AND backend_type = 'client backend'"""
        )
        self.run("DROP SCHEMA IF EXISTS onceward CASCADE")
        for (table,) in self.run("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
            self.run(f"DROP TABLE IF EXISTS {table} CASCADE")


@contextmanager
def commits_held(nodes):
    """Each writes a commit or a prepare to its disk, and then waits for an absent standby."""

    def set_standbys(names):
        for url in [node.url("postgres") for node in nodes]:
            _run(url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
            _run(url, "SELECT pg_reload_conf()")
            eventually(lambda url=url: _run(url, "SHOW synchronous_standby_names") == [(names,)])

    set_standbys("absent")
    try:
        yield
    finally:
        set_standbys("")


def is_holding_a_commit(node):
    return _run(node.url("postgres"), "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")


def _run(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
