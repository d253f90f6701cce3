import os

import httpx
import pytest
from typer.testing import CliRunner

from onceward import Onceward
from onceward._apps.cli import app
from onceward._integrations.files import remote
from tests.integrations.usage.vendor import receiving
from tests.support.processes import serve


@pytest.fixture
def events_cli(monkeypatch):
    """Runs `onceward events ...` in this process. An error of ours is raised as it is."""
    for name in [name for name in os.environ if name.startswith("ONCEWARD_")]:
        monkeypatch.delenv(name)

    def run(*words, **options):
        words = ["events", *map(str, words)]
        return CliRunner().invoke(app, words, catch_exceptions=False, **options)

    return run


@pytest.fixture
def vendor():
    with receiving() as vendor:
        yield vendor


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote.BACKOFF, "pause", lambda failures, reply: 0.01)


@pytest.fixture
def local(sqlite_url):
    with Onceward(sqlite_url) as once:
        yield once


@pytest.fixture(scope="session")
def usage_server(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('usage')}/onceward.db"
    with serve(url) as server, Onceward(url) as server.once:
        server.url = url
        yield server


class Tenant:
    """An org of its own on the shared server."""

    def __init__(self, server):
        self.server = server
        self.once = server.once.org(os.urandom(8).hex())
        self.token = self.once.tokens.create("test")[1]
        self.http = httpx.Client(
            base_url=server.address, headers={"authorization": f"Bearer {self.token}"}, timeout=60
        )


@pytest.fixture
def tenant(usage_server):
    tenant = Tenant(usage_server)
    with tenant.http:
        yield tenant
