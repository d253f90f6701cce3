"""The operators' commands, run as a person runs them."""

import os
import sqlite3
import threading
from contextlib import closing

import pytest

from onceward import Onceward
from onceward._core.instance import internals
from onceward.testing import Clock
from tests.apps.operations.support import HOSTILE, begin, cli, cli_json, finished, running, unknown


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


def test_users_text_cannot_act_on_the_terminal(once, url):
    text = HOSTILE + "\x9b\x7f\n"
    unknown(once, text, scope=("caller", text))
    once.keys.resolve(text, text, who=text, why=text)
    for output in (cli(url, "keys", "list"), cli(url, "changes")):
        _, row = output.splitlines()
        assert row.isprintable()
        assert r"</script>\x1b[2J[red]\x00\u202e" in row
    assert cli(url, "keys", "list", "--json").strip().isprintable()
    assert cli_json(url, "keys", "list")[0]["key"] == text


def test_a_key_is_shown_and_released(once, url):
    running(once, "k")
    shown = cli_json(url, "keys", "show", "k")["keys"][0]
    assert (shown["state"], shown["scope"]) == ("running", "function:charge")
    assert "--force" in cli(url, "keys", "release", "k", "--why", "stuck", fails=True)
    cli(url, "keys", "release", "k", "--why", "stuck", "--who", "on call", "--force")
    shown = cli(url, "keys", "show", "k")
    assert all(words in shown for words in ("is gone", "key.release", "on call", "stuck"))
    assert "has no key 'K'" in cli(url, "keys", "show", "K", fails=True)


def test_a_result_is_json_from_an_option_or_standard_input(once, url):
    unknown(once, "k")
    resolve = "keys", "resolve", "k", "--why", "checked", "--result"
    assert "not valid JSON" in cli(url, *resolve, "paid", fails=True)
    cli(url, *resolve, "-", input='\ufeff{"amount": 0.10}\r\n')
    assert begin(once, "k").body == b'{"amount":0.10}'


def test_status_points_at_what_waits_and_sweep_deletes_what_expired(once, url):
    finished(once, "old")
    unknown(once, "lost")
    assert "keys list --state unknown" in cli(url, "status")
    assert "Nothing waits" in cli(url, "status", "--org", "other")
    Clock(once).advance(86_400)
    once.close()
    cli(url, "sweep")
    with closing(sqlite3.connect(internals(once).store.backend.location)) as file:
        assert file.execute("SELECT count(*) FROM onceward_outcomes").fetchone() == (0,)
    assert cli_json(url, "status")["keys"] == {"unknown": 1, "running": 0, "failed": 0, "done": 0}


def test_a_mistyped_store_is_not_reported_as_empty(url, tmp_path):
    assert "There is no store at" in cli(url, "status", fails=True)
    assert list(tmp_path.iterdir()) == []


def test_tokens(once, url):
    secret = cli(url, "tokens", "create", "--org", "acme", "--name", "ci").strip()
    token = once.tokens.authenticate(secret)
    listing = cli(url, "tokens", "list", "--all-orgs")
    assert token.id in listing
    assert secret not in listing
    cli(url, "tokens", "revoke", token.id, "--org", "acme")
    assert once.tokens.authenticate(secret) is None


def test_a_backup_under_traffic_is_whole_and_replaces_nothing(once, url, tmp_path):
    finished(once, "0")
    stop = threading.Event()

    def traffic():
        for number in range(1, 5000):
            finished(once, str(number))
            if stop.wait(0.001):
                return

    writer = threading.Thread(target=traffic)
    writer.start()
    copy = tmp_path / "copy?#.sqlite"
    try:
        cli(url, "backup", copy)
    finally:
        stop.set()
        writer.join()
    assert "replaces nothing" in cli(url, "backup", copy, fails=True)
    with Onceward(f"sqlite:///{copy.rename(tmp_path / 'restored.db')}") as restored:
        keys = {int(key.key) for key in restored.keys.list(limit=10_000)}
    assert keys == set(range(max(keys) + 1))


def test_only_their_owner_can_read_the_sqlite_files(once, tmp_path):
    usual = os.umask(0)
    try:
        finished(once, "k")
        once.backup(tmp_path / "copy.db")
    finally:
        os.umask(usual)
    modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    names = "onceward.db", "onceward.db-wal", "onceward.db-shm", "copy.db"
    assert modes == dict.fromkeys(names, 0o600)


def test_keys_status_and_changes_work_on_redis(redis_url):
    with Onceward(redis_url) as once:
        unknown(once, "k")
    assert cli_json(redis_url, "status")["attention"]["unknown_keys"] == 1
    cli(redis_url, "keys", "resolve", "k", "--result", "7", "--why", "checked")
    shown = cli_json(redis_url, "keys", "show", "k")
    assert (shown["keys"][0]["outcome"]["body"], shown["changes"][0]["why"]) == ("7", "checked")
    assert "Redis" in cli(redis_url, "tokens", "create", fails=True)
    assert "Only an SQLite store" in cli(redis_url, "backup", "copy.db", fails=True)
