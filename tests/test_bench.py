"""The benchmark harness runs a row of ours, and gives no figure for wrong answers."""

import json
from functools import partial
from xml.etree import ElementTree

import pytest

from bench import launch, over_http, report, rows
from bench.__main__ import main
from bench.stage import Stage
from tests.support.processes import require


@pytest.fixture(autouse=True)
def wrk():
    require("wrk", "wrk")


def test_a_row_of_ours_is_timed_and_reported(tmp_path, capsys):
    results, chart = tmp_path / "bench.json", tmp_path / "bench.svg"
    options = ["--rows", "asgi/replay/sqlite", "--only-us", "--seconds=1", "--rounds=1"]

    assert main([*options, f"--json={results}", f"--chart={chart}"]) == 0

    (row,) = json.loads(results.read_text())["rows"]
    assert list(row["medians"]) == ["Onceward"]
    rate = report.number(row["medians"]["Onceward"]["rate"])
    assert f"| asgi/replay/sqlite (requests) | Onceward | {rate} |" in capsys.readouterr().out
    assert rate in ElementTree.parse(chart).getroot().itertext()


@pytest.mark.parametrize("replays", [False, True])
def test_an_application_that_runs_a_retry_again_gets_no_figure(replays):
    unguarded = partial(launch.app, "apps:starlette")
    contender = over_http.contender(unguarded, "sqlite", over_http.Keyed(replays, connections=2))

    with Stage(seconds=1) as stage:
        result = rows.run(rows.Row("row", "requests", [contender]), stage, rounds=1)

    assert result.errors["Onceward"].splitlines()[-1].startswith("WrongAnswer")
    assert "replay" in result.errors["Onceward"]
    assert result.median("Onceward") is None
    assert "FAILED" in next(report.lines(result))
