"""Encrypted keys, and the rotation of encryption keys, on every store."""

import sqlite3
from contextlib import closing

import pytest

from onceward import ConfigurationError, Onceward, WrongEncryptionKey, current
from onceward._core.instance import internals
from tests.apps.operations.support import cli

OLD, NEW, OTHER = (letter * 32 for letter in "abc")


class Shop:
    """One process's view of an application."""

    def __init__(self, url, keys, runs):
        self.once = Onceward(url, encryption_keys=keys)

        @self.once.idempotent("charge", key=lambda order: order)
        def charge(order: str) -> str:
            runs.append(order)
            current().note(order=order)
            return f"receipt for {order}"

        self.charge = charge

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.once.close()


@pytest.fixture
def runs():
    return []


@pytest.fixture
def shop(keys_url, runs):
    return lambda *keys: Shop(keys_url, list(keys), runs)


def test_an_existing_store_is_encrypted_and_its_key_replaced_without_a_second_run(shop, runs):
    orders = [f"o{n}" for n in range(250)]
    with shop() as plain:
        receipts = [plain.charge(order) for order in orders[:-1]]
    with shop(OLD) as first:
        receipts += [first.charge(orders[-1])]
        assert [sum(first.once.rekey().values()) for _ in range(2)] == [len(orders) - 1, 0]
    with shop(NEW, OLD) as second:
        assert second.charge("o0") == receipts[0]
        assert sum(second.once.rekey(who="ada", why="Yearly.").values()) == len(orders)
        assert (second.once.changes.list()[0].action, second.once.changes.list()[0].who) == (
            "store.rekey",
            "ada",
        )
    with shop(NEW) as third:
        assert [third.charge(order) for order in orders] == receipts
        assert third.once.keys.get("o7").notes == {"order": "o7"}
    assert runs == orders


@pytest.mark.parametrize("keys", [[], [OTHER]], ids=["missing", "wrong"])
def test_a_process_without_the_key_runs_nothing(shop, runs, keys):
    with shop(OLD) as right:
        right.charge("done")
    with shop(*keys) as process:
        for order in ("done", "new"):
            with pytest.raises(WrongEncryptionKey, match="ONCEWARD_ENCRYPTION_KEYS"):
                process.charge(order)
    assert runs == ["done"]


@pytest.mark.parametrize("keys", [[], [OLD]], ids=["unencrypted", "older"])
def test_a_process_that_started_earlier_is_refused_only_what_it_cannot_read(shop, runs, keys):
    with shop(*keys) as earlier, shop(NEW, *keys) as later:
        earlier.charge("before")
        later.charge("after")
        with pytest.raises(WrongEncryptionKey):
            earlier.charge("after")
        assert earlier.charge("before") == later.charge("before")
    assert runs == ["before", "after"]


def test_looking_at_a_store_with_a_key_does_not_lock_others_out(shop):
    with shop(OLD) as looker:
        looker.once.status()
        looker.once.sweep()
    with shop() as plain:
        assert plain.charge("o1")


def test_a_record_is_refused_in_the_place_of_another(sqlite_url, runs):
    with Shop(sqlite_url, [OLD], runs) as shop:
        shop.charge("a"), shop.charge("b")
        with closing(sqlite3.connect(shop.once.location)) as connection, connection:
            connection.execute(
                "UPDATE onceward_outcomes SET outcome = "
                "(SELECT outcome FROM onceward_outcomes WHERE rowid = 1)"
            )
        with pytest.raises(WrongEncryptionKey, match="altered"):
            shop.charge("b")
        assert (shop.charge("a"), runs) == ("receipt for a", ["a", "b"])


def test_rekeying_does_not_undo_a_change_that_overtakes_it(postgres_url, runs, monkeypatch):
    with Shop(postgres_url, [OLD], runs) as old:
        old.charge("o1")
    with (
        Shop(postgres_url, [NEW, OLD], runs) as shop,
        Shop(postgres_url, [NEW, OLD], runs) as other,
    ):
        cipher = internals(shop.once).store.cipher

        def erase_first(stored, place, decrypt=cipher.decrypt):
            other.once.keys.erase(key="o1", why="Asked.")
            return decrypt(stored, place)

        monkeypatch.setattr(cipher, "decrypt", erase_first)
        shop.once.rekey()
        assert other.once.keys.get("o1").notes == {}


def test_keys_come_from_the_environment_and_a_lost_one_can_be_given_up(
    sqlite_url, runs, monkeypatch
):
    monkeypatch.setenv("ONCEWARD_ENCRYPTION_KEYS", f"{NEW}, {OLD}\n")
    with Shop(sqlite_url, None, runs) as shop:
        shop.charge("o1")
    with Shop(sqlite_url, [f"{NEW}\n"], runs) as shop:
        shop.charge("o1")
        [key_id] = internals(shop.once).store.cipher.key_ids
    assert key_id in cli(sqlite_url, "status", fails=True)
    cli(sqlite_url, "rekey", "--forget-key", key_id)
    assert "no key to encrypt with" in cli(sqlite_url, "rekey", fails=True)
    with Shop(sqlite_url, [], runs) as shop, pytest.raises(WrongEncryptionKey):
        shop.charge("o2"), shop.charge("o1")
    assert runs == ["o1", "o2"]


@pytest.mark.parametrize("keys", [["short"], [NEW, ""], NEW, [NEW.encode()]])
def test_a_key_must_be_a_long_text_in_a_list(sqlite_url, keys):
    with pytest.raises(ConfigurationError) as refusal:
        Onceward(sqlite_url, encryption_keys=keys)
    assert NEW not in str(refusal.value)
