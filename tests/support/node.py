"""Runs the programs in tests/http/node, which use real clients from npm."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import require

FOLDER = Path(__file__).parent.parent / "http/node"


def node(*words, program=None):
    """What a program prints, as JSON. It is named first among the words, or given as text."""
    if not (FOLDER / "node_modules").exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("The clients are missing: npm install --no-package-lock --prefix tests/http/node")
    command = [require("node", "nodejs"), *(["--input-type=module"] if program else []), *words]
    done = subprocess.run(
        list(map(str, command)), input=program, cwd=FOLDER, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
