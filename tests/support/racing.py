"""Run one function in several processes at once, on one store."""

import json
from contextlib import ExitStack
from pathlib import Path

from tests.support.processes import eventually, python

_RACER = """
import json, pathlib, runpy, sys, time
from concurrent.futures import ThreadPoolExecutor
from onceward import Onceward

file, name, url, folder, racer, rounds = sys.argv[1:]
move, folder = runpy.run_path(file)[name], pathlib.Path(folder)
with Onceward(url) as once, ThreadPoolExecutor(4) as threads:
    once.customers.list()
    (folder / f"{racer}.ready").touch()
    while not (folder / "go").exists():
        time.sleep(0.001)
    results = list(threads.map(lambda round: move(once, int(racer), round), range(int(rounds))))
(folder / f"{racer}.json").write_text(json.dumps(results))
"""


def race(move, url, folder, racers=4, rounds=50):
    """Each racer calls `move(once, racer, round)`. Gives the results of each round."""
    with ExitStack() as stack:
        arguments = move.__code__.co_filename, move.__name__, url, folder
        root = Path(__file__).parents[2]
        processes = [
            stack.enter_context(python("-c", _RACER, *arguments, racer, rounds, cwd=root))
            for racer in range(racers)
        ]
        eventually(lambda: len(list(folder.glob("*.ready"))) == racers, 90)
        (folder / "go").touch()
        for process in processes:
            assert process.popen.wait(120) == 0, process.output
    results = (json.loads((folder / f"{racer}.json").read_text()) for racer in range(racers))
    return list(zip(*results, strict=True))
