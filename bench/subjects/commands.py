"""Whole commands, from the start of their process to its end."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from bench.subjects import expect, key
from bench.subjects.fill import add_events, add_keys, event_texts
from onceward import Onceward

if TYPE_CHECKING:
    from bench.subjects.call import Timer


def start_up(url: str, timer: "Timer", arguments: list[str], prints: str = "") -> None:
    os.environ["ONCEWARD_URL"] = url

    def start(number: int) -> None:
        output = _python(*arguments)
        expect(f"the output has {prints!r}", prints in output, True)

    timer.threads(start)
    timer.sample["peak_mb"] = 0  # Ours would hide the command's.


def import_events(url: str, timer: "Timer", format: str, count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"events.{format}")
        _write_events(path, count)
        command = "events", "import", str(path), "--store", url, "--json"
        counts = json.loads(_time_once(timer, count, *command))
    expect("accepted and refused", (counts["accepted"], counts["refused"]), (count, 0))


def export_events(url: str, timer: "Timer", format: str, stored: int) -> None:
    lines = _time_once(timer, stored, "events", "export", "--store", url, "--format", format)
    expect("lines", lines.count("\n"), stored + (format == "csv"))
    expect("the last event is there", key(stored - 1) in lines, True)


def copy(url: str, timer: "Timer", what: str, count: int) -> None:
    """From an SQLite store of `count` events or keys."""
    add = add_events if what == "events" else add_keys
    batches = [range(start, start + 2500) for start in range(0, count, 2500)]
    with tempfile.TemporaryDirectory() as folder:
        with Onceward(source := f"sqlite:///{folder}/source.db") as once:
            expect("stored", sum(add(once, batch) for batch in batches), count)
        command = "copy", "--store", source, "--to", url, "--json"
        copied = json.loads(_time_once(timer, count, *command))
    expect("copied", copied["records"][what], count)
    timer.sample["closed_ms"] = copied["closed_seconds"] * 1000
    with Onceward(url) as once:
        expect("new when sent again", add(once, batches[-1]), 0)


def _write_events(path: Path, count: int) -> None:
    """A few at a time, since a command's peak memory is never less than its parent's."""
    with path.open("w") as file:
        if path.suffix == ".csv":
            file.write("transaction_id,customer_id,event_type,timestamp,region,tokens\n")
        for start in range(0, count, 1000):
            for line in event_texts(range(count)[start : start + 1000]):
                if path.suffix == ".csv":
                    *fields, properties = json.loads(line).values()
                    line = ",".join(map(str, [*fields, *properties.values()]))
                file.write(f"{line}\n")


def _time_once(timer: "Timer", events: int, *command: str) -> str:
    outputs = []
    timer.once_each(lambda _: outputs.append(_python("-m", "onceward", *command)), 1, events)
    timer.sample["peak_mb"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    return outputs[0]


def _python(*arguments: str) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    expect(f"exit status, after {done.stderr[-300:]!r}", done.returncode, 0)
    return done.stdout
