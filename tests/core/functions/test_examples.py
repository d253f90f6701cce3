import json
import runpy
import subprocess
import sys

import pytest

from onceward.testing import Clock
from tests.core.functions.children import crash, die


@pytest.fixture
def examples(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pytestconfig.rootpath / "examples"


def run(*command, input=""):
    done = subprocess.run([sys.executable, *command], input=input, capture_output=True, text=True)
    return done.stdout + done.stderr


def payout(id, amount="9.90"):
    return json.dumps({"id": id, "account": "alice", "amount": amount})


def test_the_ledger(examples):
    def transfer(key, cents):
        return run(examples / "ledger.py", key, "alice", "bob", cents)

    assert transfer("t1", "250") == transfer("t1", "250") == "transfer 1 of 1\n"
    assert "different request" in transfer("t1", "251")
    assert transfer("t2", "250") == "transfer 2 of 2\n"


def test_the_consumer(examples, tmp_path):
    messages = [payout("p1"), payout("p1"), payout("p1", "1"), "{", payout("p2")]
    first, again, changed, broken, other = run(
        examples / "consumer.py", input="\n".join(messages)
    ).splitlines()
    assert first == again != other
    assert (changed, broken) == ("dead-letter KeyReused", "dead-letter DecodeError")
    assert len((tmp_path / "bank.txt").read_text().splitlines()) == 2


@pytest.mark.parametrize("paid", [False, True])
def test_the_consumer_pays_once_whenever_it_dies(examples, tmp_path, paid):
    consumer = runpy.run_path(str(examples / "consumer.py"))
    bank = consumer["bank"]

    def consume_and_die():
        pay = bank.pay
        bank.pay = lambda *arguments: (paid and pay(*arguments), die())
        consumer["handle"](payout("p1"))

    crash(consume_and_die)
    with consumer["once"] as once:
        Clock(once).advance(31)
        reference = consumer["handle"](payout("p1")).removeprefix("ack ")
    assert (tmp_path / "bank.txt").read_text() == f"{reference} alice 9.90\n"
