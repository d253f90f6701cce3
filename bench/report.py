"""Results as a Markdown table and as JSON."""

import os
import platform
import sqlite3
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from bench.rows import US, Result, Target

HEADER = (
    "| Row | Contender | Per second | Spread | p99 ms | CPU µs | Store µs | Peak MB | Result |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|---|"
)
_COLUMNS = ("p99_ms", "cpu_us", "store_cpu_us", "peak_mb")


def lines(result: Result) -> Iterator[str]:
    title = f"{result.row.name} ({result.row.unit})"
    for contender in result.row.contenders:
        name = contender.name
        if name in result.errors:
            cause = result.errors[name].splitlines()[-1].replace("|", "\\|")[:200]
            cells = [""] * (2 + len(_COLUMNS)) + [f"**FAILED**: {cause}"]
        elif figures := result.median(name):
            rates = [sample["rate"] for sample in result.samples[name]]
            spread = f"{(max(rates) - min(rates)) / figures['rate']:.0%}" if rates[1:] else ""
            cells = [number(figures["rate"]), spread]
            cells += [number(figures[c]) if figures.get(c) else "" for c in _COLUMNS]
            cells.append("; ".join(_findings(result)) if contender.group == US else "")
        else:
            continue
        yield f"| {' | '.join([title, name, *cells])} |"
        title = ""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _findings(result: Result) -> Iterator[str]:
    ours = result.fastest(US) or {}
    for target in result.row.targets:
        if (value := result.value(target)) is not None:
            yield _finding(target, value, result.met(target))
    if bare := result.fastest("bare"):
        wall, cpu = 1e6 / ours["rate"] - 1e6 / bare["rate"], ours["cpu_us"] - bare["cpu_us"]
        yield f"adds {number(wall)} µs ({number(cpu)} of CPU)"
    shown = {"rate", *_COLUMNS, *(target.figure for target in result.row.targets)}
    yield from (f"{figure} {number(ours[figure])}" for figure in ours if figure not in shown)


def _finding(target: Target, value: float, met: bool | None) -> str:
    text = f"{value:.2f}x {target.against}" if target.against else number(value)
    if target.figure != "rate":
        text = f"{target.figure} {text}"
    if met is None:
        return text
    bound = f"≤ {target.at_most}" if target.at_least is None else f"≥ {target.at_least}"
    return f"{text} ({bound}: {'met' if met else '**missed**'})"


def machine() -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "load_at_start": round(os.getloadavg()[0], 1),
    }


def document(result: Result) -> dict[str, Any]:
    return {
        "name": result.row.name,
        "unit": result.row.unit,
        "medians": {name: result.median(name) for name in result.samples},
        "targets": [
            asdict(target) | {"value": result.value(target), "met": result.met(target)}
            for target in result.row.targets
        ],
        "samples": result.samples,
        "errors": result.errors,
    }
