"""Keys in each state, and the command line."""

import json
import os
import subprocess
import sys

from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys.attempt import Attempt
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest
from onceward.testing import Clock

OK = Outcome(200, [], b'{"paid":true}')
ERROR = Outcome(500, [], b'{"message":"The bank hung up."}')
HOSTILE = "<script>alert(1)</script>\x1b[2J[red]\x00\u202e\"'&🙂"

# So long that it is never renewed while a test moves the clock.
_POLICY = KeyPolicy(lease=3600, wait=0)


def begin(once, key, scope=("function", "charge")):
    """An attempt, or the outcome to replay."""
    return run_blocking(internals(once).engine.begin(KeyRequest((*scope, key), b"f" * 16), _POLICY))


def running(once, key, **scope):
    attempt = begin(once, key, **scope)
    assert isinstance(attempt, Attempt)
    return attempt


def finished(once, key, outcome=OK, **scope):
    run_blocking(running(once, key, **scope).finish(outcome))


def unknown(once, key, **scope):
    """Gives the attempt, whose owner is now as good as paused."""
    attempt = running(once, key, **scope)
    Clock(once).advance(3601)
    return attempt


def cli(url, *words, fails=False, **options):
    env = {k: v for k, v in os.environ.items() if not k.startswith("ONCEWARD_")}
    command = [sys.executable, "-m", "onceward", *map(str, words), "--store", url]
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr if fails else done.stdout


def cli_json(url, *words, **options):
    return json.loads(cli(url, *words, "--json", **options))
