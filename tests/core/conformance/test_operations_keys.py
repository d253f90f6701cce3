"""Finding keys and settling them by hand, on every store."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

import pytest

from onceward import Conflict, InvalidInput, NotFound, Onceward, OutcomeUnknown
from onceward._base.waiting import run_blocking
from onceward._core.keys.outcome import MAX_RESULT_BYTES
from tests.apps.operations.support import ERROR, HOSTILE, OK, begin, finished, running, unknown

ALICE, BOB = ("caller", "alice"), ("caller", "bob")


def test_lists_put_what_needs_a_person_first(keys_once, keys_clock):
    unknown(keys_once, "lost")
    finished(keys_once, "paid")
    keys_clock.advance(1)
    finished(keys_once, "broke", ERROR)
    running(keys_once, "busy")

    def listed(*arguments, **options):
        return [(key.key, key.state) for key in keys_once.keys.list(*arguments, **options)]

    everything = [("lost", "unknown"), ("busy", "running"), ("broke", "failed"), ("paid", "done")]
    assert listed() == everything
    assert listed(limit=3) == everything[:3]
    assert listed("failed") == [("broke", "failed")]
    assert keys_once.keys.get("paid").outcome == OK
    assert keys_once.org("other").keys.list() == []
    status = keys_once.status()
    assert status.keys == {"running": 1, "unknown": 1, "failed": 1, "done": 1}
    assert (status.attention.unknown_keys, status.attention.stored_errors) == (1, 1)


def test_a_resolved_key_replays_its_result_exactly_and_is_on_record(keys_once, keys_clock):
    unknown(keys_once, HOSTILE, scope=ALICE)
    started = keys_once.keys.get(HOSTILE).started_at.isoformat()
    result = {"amount": Decimal("0.10"), "id": 2**70}
    change = keys_once.keys.resolve(HOSTILE, result, status=201, who="on call", why=HOSTILE)

    keys_clock.advance(timedelta(days=300))
    replay = begin(keys_once, HOSTILE, ALICE)
    assert (replay.status, replay.body) == (201, b'{"amount":0.10,"id":%d}' % 2**70)
    assert dict(replay.headers)[b"content-length"] == b"%d" % len(replay.body)
    assert keys_once.changes.list() == keys_once.changes.list(HOSTILE) == [change]
    assert (change.action, change.who, change.why) == ("key.resolve", "on call", HOSTILE)
    was = {"scope": "caller:alice", "was": "unknown", "started": started}
    assert (
        change.details.items() >= {**was, "status": "201", "result": replay.body.decode()}.items()
    )
    assert keys_once.changes.list("another") == keys_once.org("other").changes.list() == []


def test_a_paused_owner_cannot_undo_either_verdict(keys_once):
    first, second = unknown(keys_once, "resolved"), unknown(keys_once, "released")
    keys_once.keys.resolve("resolved", "by hand", why="checked")
    keys_once.keys.release("released", why="checked")
    run_blocking(first.finish(OK))
    run_blocking(second.finish(OK))
    assert begin(keys_once, "resolved").body == b'"by hand"'
    assert keys_once.keys.find("released") == []
    running(keys_once, "released")


@pytest.mark.parametrize("prepare", [running, finished])
def test_a_running_or_successful_key_needs_force(keys_once, prepare):
    prepare(keys_once, "k")
    with pytest.raises(Conflict, match="--force"):
        keys_once.keys.release("k", why="impatient")
    with pytest.raises(Conflict, match="--force"):
        keys_once.keys.resolve("k", 1, why="impatient")
    assert keys_once.changes.list() == []
    keys_once.keys.release("k", why="sure", force=True)
    running(keys_once, "k")


def test_a_stored_error_can_be_replaced_or_released(keys_once):
    finished(keys_once, "a", ERROR)
    finished(keys_once, "b", ERROR)
    keys_once.keys.resolve("a", None, why="It did go through.")
    keys_once.keys.release("b", why="It never left.")
    assert begin(keys_once, "a").body == b"null"
    assert keys_once.keys.count("failed") == 0
    assert [change.subject for change in keys_once.changes.list()] == ["b", "a"]


def test_a_key_that_changed_since_the_look_is_left_alone(keys_once):
    paused = unknown(keys_once, "k")
    seen = keys_once.keys.get("k")
    run_blocking(paused.finish(ERROR))
    with pytest.raises(Conflict, match="has changed"):
        keys_once.keys.release("k", why="stale", if_version=seen.version, force=True)
    assert begin(keys_once, "k") == ERROR


def test_one_of_many_racing_operators_wins(keys_once, keys_url):
    unknown(keys_once, "k")
    version = keys_once.keys.get("k").version

    def resolve(number):
        with Onceward(keys_url) as own, suppress(Conflict):
            return own.keys.resolve("k", number, why=str(number), if_version=version)

    with ThreadPoolExecutor(6) as pool:
        [winner] = filter(None, pool.map(resolve, range(6)))
    assert keys_once.changes.list() == [winner]
    assert begin(keys_once, "k").body == winner.why.encode()


def test_a_text_in_several_scopes_must_be_told_apart(keys_once):
    unknown(keys_once, "k", scope=ALICE)
    finished(keys_once, "k", scope=BOB)
    assert [key.scope for key in keys_once.keys.find("k")] == ["caller:alice", "caller:bob"]
    with pytest.raises(InvalidInput, match="'caller:alice', 'caller:bob'"):
        keys_once.keys.release("k", why="which?")
    with pytest.raises(NotFound, match="not in the scope"):
        keys_once.keys.release("k", why="which?", scope="caller:eve")
    with pytest.raises(NotFound):
        keys_once.org("other").keys.release("k", why="not mine", scope="caller:alice")
    keys_once.keys.release("k", why="hers", scope="caller:alice")
    assert keys_once.keys.get("k").scope == "caller:bob"


def test_bad_input_changes_nothing(keys_once):
    unknown(keys_once, "k")
    for result, options in [
        (1, {"why": " "}),
        (1, {"who": ""}),
        (1, {"status": 99}),
        (1, {"status": 201}),
        (1, {"status": 204}),
        (float("nan"), {}),
        (object(), {}),
        ("x" * MAX_RESULT_BYTES, {}),
    ]:
        with pytest.raises(InvalidInput):
            keys_once.keys.resolve("k", result, **{"why": "checked", **options})
    with pytest.raises(OutcomeUnknown):
        begin(keys_once, "k")
    assert keys_once.changes.list() == []


def test_a_change_that_cannot_be_recorded_is_not_made(once, monkeypatch):
    unknown(once, "k")
    before = once.keys.get("k")
    monkeypatch.setattr("onceward._core.audit.record", lambda *arguments, **details: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        once.keys.release("k", why="checked")
    assert once.keys.get("k") == before


def test_tokens_are_made_and_revoked_on_record(once):
    token, secret = once.org("acme").tokens.create("ci", who="root", why="deploys")
    assert once.tokens.authenticate(secret) == token
    with pytest.raises(NotFound):
        once.tokens.revoke(token.id)
    once.org("acme").tokens.revoke(token.id, why="leaked")
    assert once.tokens.authenticate(secret) is None
    changes = once.org("acme").changes.list(token.id)
    assert [(c.action, c.why) for c in changes] == [
        ("token.revoke", "leaked"),
        ("token.create", "deploys"),
    ]


@pytest.mark.anyio
async def test_a_refused_change_does_not_repeat_those_made_beside_it(keys_once):
    for key in "ab":
        await asyncio.to_thread(unknown, keys_once, key)
    releases = (keys_once.keys.release.aio(key, why="Nothing ran") for key in ("a", "b", "typo"))
    *changes, refused = await asyncio.gather(*releases, return_exceptions=True)
    assert isinstance(refused, NotFound)
    assert [getattr(change, "subject", change) for change in changes] == ["a", "b"]
