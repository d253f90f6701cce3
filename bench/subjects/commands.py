"""Whole commands, from the start of their process to its end."""

import subprocess
import sys
from typing import TYPE_CHECKING

from bench.subjects import expect

if TYPE_CHECKING:
    from bench.subjects.call import Timer


def start_up(url: str, timer: "Timer", arguments: list[str], prints: str = "") -> None:
    def start(number: int) -> None:
        output = _python(*(argument.format(url=url) for argument in arguments))
        expect(f"the output has {prints!r}", prints in output, True)

    timer.threads(start)
    timer.sample["peak_mb"] = 0  # Ours would hide the command's.


def _python(*arguments: str) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    expect(f"exit status, after {done.stderr[-300:]!r}", done.returncode, 0)
    return done.stdout
