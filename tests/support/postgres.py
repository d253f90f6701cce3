"""A PostgreSQL server of our own, in a temporary folder."""

import glob
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.processes import free_port, require


def bin_folders():
    """POSTGRES_BIN names the folder of another installation's programs."""
    return sorted(
        glob.glob(os.environ.get("POSTGRES_BIN", "/usr/lib/postgresql/*/bin")), reverse=True
    )


class Postgres:
    """With `standby_of`, it is a standby of the primary on that port."""

    def __init__(self, *settings, standby_of=None):
        folders = bin_folders()
        self._bin = Path(require("initdb", "postgresql", os.pathsep.join(folders))).resolve().parent
        self.folder = tempfile.mkdtemp(prefix="onceward-postgres-")
        self.port = free_port()
        self._settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=''", *settings]
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        if standby_of:
            self.follow(standby_of)
        else:
            self._run(
                "initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8"
            )
            self.start()

    def start(self):
        options = " ".join(f"-c {setting}" for setting in [f"port={self.port}", *self._settings])
        self._run("pg_ctl", "start", "--wait", "-l", f"{self.folder}/log", "-o", options)

    def stop(self):
        """Stop as a crash would, with no checkpoint."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def follow(self, port):
        """Start as a standby, from a fresh copy of the primary on that port."""
        shutil.rmtree(f"{self.folder}/data", ignore_errors=True)
        primary = "--host=127.0.0.1", f"--port={port}", "--username=postgres"
        self._run(
            "pg_basebackup", *primary, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"
        )
        self.start()

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments):
        command = [self._bin / program, *arguments, "-D", f"{self.folder}/data"]
        env = os.environ | {"HOME": self.folder}  # A server that connects to others looks there.
        done = subprocess.run(
            command, user=self.user, cwd="/", env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if os.path.exists(f"{self.folder}/data/postmaster.pid"):
            self.stop()
        shutil.rmtree(self.folder)
