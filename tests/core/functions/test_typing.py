"""A type checker sees a guarded function as it was written."""

import subprocess
import sys

PROGRAM = """
import sqlite3
from typing import assert_type
from onceward import Onceward

once = Onceward()

@once.idempotent("charge", key=lambda id: id, lease=5, retry_on=(OSError,), ignore=("note",))
def charge(id: str, *, note: str = "") -> int:
    return 1

class Gateway:
    @once.idempotent("refund", key=lambda id: id, on_crash="rerun")
    async def refund(self, id: int) -> bytes:
        return b""

async def main() -> None:
    assert_type(charge("o1", note="n"), int)
    assert_type(await Gateway().refund(id=1), bytes)
    with once.atomic(sqlite3.connect(""), "transfer", key=1) as attempt:
        assert_type(attempt.replayed, bool)
    # Under --strict, each of these fails unless its error is found.
    charge(1)  # type: ignore[arg-type]
    await Gateway().refund()  # type: ignore[call-arg]
    once.idempotent("x", key=str, leese=1)  # type: ignore[call-arg]
"""


def test_signatures_are_kept():
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "-c", PROGRAM]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
