"""An operator finds out what a key was, and settles one step or many keys."""

import pytest

from onceward import current
from onceward.testing import Clock
from tests.apps.operations.support import begin, cli, cli_json, finished, running, unknown
from tests.core.functions.children import crash, die


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


def test_a_held_step_is_found_by_a_note_and_settled(once, url):
    charge = once.step("charge")(lambda: "ch_1")

    @once.step("mail")
    def mail() -> int:
        die()

    @once.idempotent("checkout", key=str, on_crash="resume")
    def checkout(key):
        current().note(order="o1")
        return [charge(), mail()]

    crash(checkout, "k")
    finished(once, "other")
    Clock(once).advance(31)
    _, row = cli(url, "keys", "list", "--search", "o1").splitlines()
    assert all(words in row for words in ("unknown", "checkout", "o1"))
    shown = cli(url, "keys", "show", "k")
    assert all(words in shown for words in ("o1", '"ch_1"', "the step mail", "--step"))
    resolve = "keys", "resolve", "k", "--step", "mail", "--why", "It arrived.", "--result"
    assert "expected `int`" in cli(url, *resolve, '"sent"', fails=True)
    assert "The next retry goes on." in cli(url, *resolve, "7")
    assert checkout("k") == ["ch_1", 7]
    [change] = cli_json(url, "keys", "show", "k")["changes"]
    assert (change["details"]["step"], change["details"]["result"]) == ("mail", "7")


@pytest.mark.parametrize("command", [["release-many"], ["resolve-many", "--result", "1"]])
def test_many_keys_are_shown_before_they_are_settled(once, url, command):
    unknown(once, "early")
    since = Clock(once).now().isoformat()
    running(once, "a"), running(once, "b"), unknown(once, "c", scope=("function", "refund"))
    words = "keys", *command, "--operation", "charge", "--since", since, "--why", "An outage."
    assert "Nothing was changed. Add --yes" in cli(url, *words, input="")
    assert once.keys.count("unknown") == 4
    done = cli_json(url, *words, "--yes")
    assert sorted(change["subject"] for change in done["changes"]) == ["a", "b"]
    assert sorted(key.key for key in once.keys.list("unknown")) == ["c", "early"]
    assert once.keys.count("done") == (2 if command[0] == "resolve-many" else 0)


def test_a_callers_replies_are_erased(once, url):
    finished(once, "k", scope=("caller", "ann"))
    erase = "keys", "erase", "--why", "She asked."
    assert "either a caller or a key" in cli(url, *erase, fails=True)
    assert cli(url, *erase, "--caller", "ann") == "Erased 1 key.\n"
    assert begin(once, "k", ("caller", "ann")).body is None
