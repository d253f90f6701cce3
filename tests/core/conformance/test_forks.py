"""Copies of a process share no owner, connection or thread, however they were made."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from onceward import Onceward
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from tests.core.functions.children import Effects
from tests.support.processes import Process, free_port, python

ROOT = Path(__file__).parents[3]

# The parent has threads, connections and counts of its own when it forks.
COPIES = """
import asyncio, os, re, sys, time
from pathlib import Path
from tests.core.functions.children import Effects, fork_in_c

url, path, kind = sys.argv[1:]
if kind == "snapshot":  # Every copy has the same process id.
    os.getpid = lambda: 1
from onceward import Onceward

once, effects = Onceward(url), Effects(Path(path))

@once.idempotent("pay", key=str)
def pay(key):
    effects.add(key)

@once.idempotent("pay", key=str)
async def pay_async(key):
    effects.add(key)

def work():
    for key in range(25):
        pay(key) if key % 2 else asyncio.run(pay_async(key))
    if url.startswith("sqlite") and kind == "fork":  # Or others could delete the log under us.
        held = f" {os.getpid()} .*:{os.stat(once.location).st_ino} "
        assert re.search(held, Path("/proc/locks").read_text())
    once.close()

if kind == "fork":
    pay("before"), asyncio.run(pay_async("before"))
    once.counters.flush()
    time.sleep(0.05)
sys.setswitchinterval(60)  # No thread asks for the GIL during a fork.
children = [fork_in_c(work) for _ in range(4)]
sys.setswitchinterval(0.005)
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
work()
"""


@pytest.mark.parametrize("kind", ["fork", "snapshot"])
def test_copies_made_without_pythons_hooks_run_each_key_once(keys_url, tmp_path, kind):
    effects = Effects(tmp_path / "effects")
    with python("-c", COPIES, keys_url, tmp_path / "effects", kind, cwd=ROOT) as parent:
        assert parent.popen.wait(90) == 0, parent.output
    before = ["before"] if kind == "fork" else []
    assert sorted(effects.all) == sorted([*before, *map(str, range(25))])
    with Onceward(keys_url) as once:
        assert once.counters.totals()["keys", "new"] == len(effects.all)


def test_a_restored_snapshot_opens_connections_of_its_own(postgres_url, monkeypatch):
    def session():
        return internals(once).store.read(lambda tx: tx.sql.value("SELECT pg_backend_pid()"))

    monkeypatch.setattr("onceward._core.housekeeping.Housekeeper.start", lambda self: None)
    with Onceward(postgres_url) as once:
        before = run_blocking(session())
        assert run_blocking(session()) == before
        real_time = time.time
        monkeypatch.setattr(time, "time", lambda: real_time() + 60)
        assert run_blocking(session()) != before


FLASK = """
import os, threading
from pathlib import Path
from flask import Flask, request
from onceward import Onceward
from onceward.wsgi import IdempotencyMiddleware
from tests.core.functions.children import Effects

once, effects, app = Onceward(os.environ["STORE"]), Effects(Path("effects")), Flask("shop")
once.sweep()
assert threading.active_count() == 1

@app.post("/pay")
def pay():
    effects.add(request.headers["idempotency-key"])
    return "paid"

app.wsgi_app = IdempotencyMiddleware(app.wsgi_app, once=once)
"""


def test_uwsgis_workers_run_each_key_once(keys_url, tmp_path):
    def send(number):
        return httpx.post(address, headers={"idempotency-key": str(number // 4)}, timeout=60).text

    (tmp_path / "shop.py").write_text(FLASK)
    port = free_port()
    address = f"http://127.0.0.1:{port}/pay"
    with Process(
        Path(sys.executable).with_name("uwsgi"),
        *("--master", "--processes", 4, "--enable-threads", "--need-app", "--module", "shop:app"),
        *("--http-socket", f"127.0.0.1:{port}", "--home", sys.prefix, "--pythonpath", ROOT),
        env={"STORE": keys_url},
        cwd=tmp_path,
    ) as server:
        server.wait_for_port(port)
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(send, range(40))) == {"paid"}, server.output
    assert sorted(Effects(tmp_path / "effects").all) == list("0123456789")
