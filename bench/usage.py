"""CPU time and memory of a process and its descendants, from Linux's /proc."""

import os
import re
from contextlib import suppress
from pathlib import Path


def cpu_seconds(pid: int | None) -> float:
    """This counts descendants that have ended too, such as PostgreSQL's backends."""
    ticks = sum(int(field) for stat in _family(pid).values() for field in stat[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_mb(pid: int) -> float:
    """The most that any one of the processes has had resident."""
    peaks = [0]
    for member in _family(pid):
        with suppress(OSError):
            status = Path(f"/proc/{member}/status").read_text()
            peaks += map(int, re.findall(r"VmHWM:\s+(\d+)", status))
    return max(peaks) * 1024 / 1e6


def _family(pid: int | None) -> dict[int, list[str]]:
    """For each process, the fields of its `stat` that follow its name."""
    family = {}
    waiting = [pid] if pid else []
    for member in waiting:
        with suppress(OSError):  # It has just ended.
            family[member] = Path(f"/proc/{member}/stat").read_text().rpartition(")")[2].split()
            waiting += map(int, Path(f"/proc/{member}/task/{member}/children").read_text().split())
    return family
