import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from onceward.pubsub import Names
from tests.support.pubsub import pubsub_server

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def pubsub_address(tmp_path_factory):
    with pubsub_server(tmp_path_factory.mktemp("pubsub")) as address:
        yield address


@pytest.fixture
def names(pubsub_address, monkeypatch):
    """A fresh project. Google's client, here and in child processes, goes to the test server."""
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", pubsub_address)
    return Names(f"project-{uuid.uuid4().hex}")


@pytest.fixture
def cli():
    """Run a command from the project's root, where `examples` can be imported."""

    def run(*arguments, cwd=ROOT):
        env = {k: v for k, v in os.environ.items() if not k.startswith("ONCEWARD_")}
        command = [sys.executable, "-m", "onceward", *arguments]
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=90)

    return run
