"""The example's checkout, killed at every line of its own and around every call to the store."""

import itertools
import runpy
import signal
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

from onceward import OutcomeUnknown
from onceward._core.instance import internals
from onceward.testing import Clock
from tests.core.functions.children import die, exit_code, start


def check_out_and_die(shop, order, moment):
    def tick(*_):
        if threading.current_thread() is threading.main_thread() and next(moments) == moment:
            die()
        return tick

    def run_between_ticks(mode, work):
        tick()
        result = run(mode, work)
        tick()
        return result

    moments, backend = itertools.count(), internals(shop["once"]).store.backend
    run, backend.run = backend.run, run_between_ticks
    file = shop["bank_charge"].__code__.co_filename
    sys.settrace(lambda frame, *_: tick if frame.f_code.co_filename == file else None)
    shop["checkout"](order)


def test_each_effect_happens_once_wherever_it_is_killed(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mail.txt").touch()
    shop = runpy.run_path(str(pytestconfig.rootpath / "examples/checkout.py"))
    held = []
    with shop["once"] as once:
        for moment in itertools.count():
            order = shop["Order"](f"o{moment}", f"{moment}.@example.com", 1000 + moment)
            if exit_code(start(check_out_and_die, shop, order, moment)) != -signal.SIGKILL:
                break
            Clock(once).advance(31)
            try:
                shop["checkout"](order)
            except OutcomeUnknown:
                steps = {step.name: step.state for step in once.keys.get(order.id).steps}
                assert steps == {"order": "done", "charge": "done", "mail": "unknown"}
                held.append(was_sent := order.email in Path("mail.txt").read_text().split())
                if was_sent:
                    once.keys.resolve(order.id, None, step="mail", why="The server's log has it.")
                else:
                    once.keys.release(order.id, step="mail", why="The server's log lacks it.")
            assert shop["checkout"](order) == shop["checkout"](order)
            with closing(sqlite3.connect("shop.db")) as db:
                [(rows,)] = db.execute("SELECT count(*) FROM orders WHERE id = ?", [order.id])
            charges = Path("bank.txt").read_text().split().count(str(order.cents))
            mails = Path("mail.txt").read_text().split().count(order.email)
            assert (rows, charges, mails) == (1, 1, 1), moment
    assert set(held) == {True, False}
    assert moment > 3 * len(held)
