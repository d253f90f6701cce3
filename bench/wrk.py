"""Loads one server with wrk, and makes sure that every reply was a good one."""

import json
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import usage
from bench.rows import Sample
from bench.subjects import expect
from tests.support.processes import TOKEN

HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}


@dataclass(frozen=True)
class Server:
    address: str
    #: The processes under test. A proxy has its upstream among them.
    pids: Sequence[int]
    store_pid: int | None = None


@dataclass(frozen=True)
class Tally:
    #: The requests in flight at the end were sent but not answered, and may have taken effect.
    sent: int
    answered: int
    replayed: int
    sample: Sample


def load(server: Server, path: str, connections: int, seconds: float, **script: Any) -> Tally:
    """`script` is for load.lua, which says what it takes."""
    script = {"method": "POST", "body": "", "seed": random.getrandbits(31)} | script
    fields = ", ".join(f"{name} = {json.dumps(v)}" for name, v in script.items() if v is not None)
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as settings:
        settings.write(f"return {{{fields}}}")
        settings.flush()
        command = [
            *("wrk", "-t1", f"-c{connections}", f"-d{int(seconds) + 30}", "--timeout=30"),
            *(f"--header={name}: {value}" for name, value in HEADERS.items()),
            *("-s", str(Path(__file__).with_name("load.lua")), server.address + path),
            *("--", settings.name),
        ]
        before = _cpu_seconds(server)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as wrk:
            wrk.stdout.readline()
            time.sleep(seconds)
            wrk.send_signal(signal.SIGINT)  # By itself it runs only for whole seconds.
            output = wrk.stdout.read()
        cpu, store_cpu = (
            now - then for now, then in zip(_cpu_seconds(server), before, strict=True)
        )

    expect("wrk's exit status", wrk.returncode, 0)
    line, _, example = output.partition("RESULT ")[2].partition("\n")
    result = json.loads(line)
    expect(f"bad replies, such as {example.strip()!r}", result["wrong"], 0)
    expect("requests that were cut off or timed out", result["lost"], 0)
    expect("some requests were answered", result["answered"] > 0, True)
    done = result["answered"] * (script.get("events") or 1)
    sample = {
        "rate": done / result["seconds"],
        "p99_ms": result["p99_ms"],
        "cpu_us": cpu * 1e6 / done,
        "store_cpu_us": store_cpu * 1e6 / done,
        "peak_mb": max(map(usage.peak_mb, server.pids)),
    }
    return Tally(result["sent"], result["answered"], result["replayed"], sample)


def _cpu_seconds(server: Server) -> tuple[float, float]:
    return sum(map(usage.cpu_seconds, server.pids)), usage.cpu_seconds(server.store_pid)
