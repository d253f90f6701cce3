"""What contenders run on: fresh stores, the peers' environment and, if asked, a slow disk."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

import psycopg

from bench.subjects import SPEC_VARIABLE, expect
from tests.support.postgres import Postgres
from tests.support.processes import Process
from tests.support.redis import Redis

ROOT = Path(__file__).parent.parent
PEERS = ROOT / ".venv" / "peers"

#: Both environments have the same release of these, so that only the contenders differ.
_SHARED = ("hiredis", "httptools", "redis", "starlette", "uvicorn", "uvloop")


@dataclass(frozen=True)
class Store:
    url: str
    #: The store's server, if it has one.
    pid: int | None = None


class Stage:
    def __init__(
        self, seconds: float, *, slow_disk: bool = False, postgres_settings: Sequence[str] = ()
    ) -> None:
        self.seconds = seconds
        self.slow_disk = slow_disk
        self._postgres_settings = postgres_settings
        #: What is entered here lasts as long as the stage.
        self.stack = ExitStack()

    def __enter__(self) -> Self:
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        if self.slow_disk:
            self.folder.chmod(0o755)  # PostgreSQL may run as another user.
            shim = self.folder / "slow_sync.so"
            source = ROOT / "bench" / "slow_sync.c"
            subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source], check=True)
            self.stack.enter_context(patch.dict(os.environ, LD_PRELOAD=str(shim)))
        return self

    def __exit__(self, *exception: object) -> None:
        self.stack.close()

    @contextmanager
    def store(self, kind: "StoreChoice") -> Iterator[Store]:
        if not isinstance(kind, str):
            yield kind(self)
            return
        with getattr(self, f"_new_{kind}")() as store:
            if self.slow_disk and store.pid:  # The loader only warns if it cannot preload.
                maps = Path(f"/proc/{store.pid}/maps").read_text()
                expect("the store's disk is slowed", "slow_sync" in maps, True)
            yield store

    @contextmanager
    def _new_sqlite(self) -> Iterator[Store]:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Store(f"sqlite:///{folder}/bench.db")

    @contextmanager
    def _new_postgres(self) -> Iterator[Store]:
        server = self._postgres
        url = server.new_database()
        try:
            yield Store(url, int(Path(server.folder, "data/postmaster.pid").read_text().split()[0]))
        finally:  # Or its vacuum and checkpoint would fall on the next contender.
            with psycopg.connect(server.url("postgres"), autocommit=True) as connection:
                connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    @contextmanager
    def _new_redis(self) -> Iterator[Store]:
        with Redis() as server:  # With `appendfsync always`.
            yield Store(server.url, server.process.popen.pid)

    @cached_property
    def _postgres(self) -> Postgres:
        """With PostgreSQL's defaults, which have fsync and synchronous_commit on."""
        return self.stack.enter_context(Postgres(*self._postgres_settings))


#: The kind of an empty store, which goes after use, or a function that gives one that is kept.
StoreChoice = str | Callable[[Stage], Store]


def start(module: str, spec: dict[str, Any], *, is_peer: bool = False) -> Process:
    python = peers_python() if is_peer else sys.executable
    environment = {SPEC_VARIABLE: json.dumps(spec)}
    return Process(python, "-m", f"bench.subjects.{module}", env=environment, cwd=ROOT)


@cache
def peers_python() -> Path:
    """Make the peers' environment, unless it is up to date."""
    python, installed = PEERS / "bin" / "python", PEERS / "installed.txt"
    wanted = (ROOT / "bench" / "peers.txt").read_text()
    wanted += "".join(f"{name}=={version(name)}\n" for name in _SHARED)
    if not installed.exists() or installed.read_text() != wanted:
        print(f"Installing the peers in {PEERS}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        pins = [line for line in wanted.splitlines() if not line.startswith("#")]
        subprocess.run([python, "-m", "pip", "install", "-qq", *pins], check=True)
        installed.write_text(wanted)
    return python
