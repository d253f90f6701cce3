"""The store's contract for keys, call by call."""

import pytest

from onceward._core.instance import internals
from onceward._store.contract import Mode
from onceward._store.tables.keys import Claim, Completion, KeyRecord, KeyScan, Lease

A, B = b"aaaaaa" + b"\x00" * 10, b"bbbbbb" + b"\xff" * 10


class Table:
    """Runs each call on its own, as a command would."""

    def __init__(self, backend):
        self._backend = backend

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._backend.run(
            Mode.STATEMENTS, lambda tx: getattr(tx.keys, name)(*args, **kwargs)
        )


@pytest.fixture
def keys(keys_once, keys_clock):
    keys_clock.freeze()
    return Table(internals(keys_once).store.backend)


def claim(id, owner, org="acme", **replaces):
    return Claim(id, org, b"label\x00", b"print%d" % owner, b"", owner, 30_000, **replaces)


def done(id, owner, outcome=b"\x00\xffresult", failed=False):
    return Completion(id, owner, outcome, failed, 60_000)


def test_a_claim_wins_once_and_is_safe_to_resend(keys):
    owner = 2**62 + 1
    assert keys.claim([claim(A, owner)]) == [True]
    assert keys.claim([claim(B, 2), claim(A, owner)]) == [True, True]
    assert keys.claim([claim(A, 3)]) == [KeyRecord(b"print%d" % owner, b"", owner, None, False)]


def test_a_held_key_is_seen_among_new_ones(keys):
    ids = [bytes([number]) * 16 for number in range(4)]
    assert keys.claim([claim(ids[0], 1)]) == keys.claim([claim(ids[1], 2)]) == [True]
    before, held, after = keys.claim([claim(ids[2], 3), claim(ids[1], 4), claim(ids[3], 5)])
    assert (before, held.owner, after) == (True, 2, True)
    assert [keys.get(id).owner for id in ids] == [1, 2, 3, 5]


def test_ids_that_share_a_prefix_are_namesakes_finished_or_not(keys):
    other = A[:6] + b"\xff" * 10
    keys.claim([claim(A, 1, details=b"kept"), claim(B, 2)])
    assert keys.namesakes([A, B]) == [False, False]
    keys.claim([claim(other, 3)])
    assert keys.namesakes([A, B, other]) == [True, False, True]
    keys.finish([done(A, 1), done(B, 2)])
    assert keys.namesakes([B, other]) == [False, True]
    keys.release(other, 3)
    assert keys.namesakes([A]) == [False]


def test_only_the_owner_finishes_and_never_twice(keys):
    keys.claim([claim(A, 1), claim(B, 2)])
    assert keys.finish([done(B, 2), done(A, 9)]) == [True, False]
    assert keys.finish([done(B, 2, b"other")]) == [True]
    assert keys.get(B).outcome == b"\x00\xffresult"
    assert keys.get(A).outcome is None


def test_a_lease_lapses_unless_its_owner_renews_it(keys, keys_clock):
    keys.claim([claim(A, 1), claim(B, 2)])
    keys_clock.advance(29.999)
    assert not keys.get(B).lapsed
    keys.renew([Lease(A, 1, 30_000), Lease(B, 9, 30_000)])
    keys_clock.advance(0.001)
    assert [keys.get(id).lapsed for id in (A, B)] == [False, True]
    keys.renew([Lease(A, 1, 0)])
    assert keys.get(A).lapsed


def test_a_paused_owner_may_still_finish_and_then_cannot_be_replaced(keys, keys_clock):
    keys.claim([claim(A, 1)])
    keys_clock.advance(31)
    assert keys.finish([done(A, 1)]) == [True]
    [record] = keys.claim([claim(A, 2, replaces_lapsed=1)])
    assert (record.owner, record.lapsed) == (1, False)


def test_a_takeover_needs_a_lapsed_lease_and_fences_the_old_owner(keys, keys_clock):
    keys.claim([claim(A, 1)])
    assert keys.claim([claim(A, 2, replaces_lapsed=1)])[0].owner == 1
    keys_clock.advance(31)
    assert keys.claim([claim(A, 2, replaces_done=1)])[0].owner == 1
    assert keys.claim([claim(A, 2, replaces_lapsed=1)]) == [True]
    assert keys.claim([claim(A, 3, replaces_lapsed=1)])[0].owner == 2
    keys.renew([Lease(A, 1, 0)])
    assert keys.finish([done(A, 1)]) == [False]
    assert not keys.release(A, 1)
    assert keys.get(A) == KeyRecord(b"print2", b"", 2, None, False, age_ms=31_000)


def test_a_done_key_is_taken_over_only_from_the_owner_that_was_seen(keys):
    keys.claim([claim(A, 1)])
    keys.finish([done(A, 1, failed=True)])
    assert keys.claim([claim(A, 2, replaces_done=7)])[0].owner == 1
    assert keys.claim([claim(A, 2, replaces_done=1)]) == [True]
    assert keys.get(A).outcome is None
    assert [keys.count("acme", state) for state in ("running", "done", "failed")] == [1, 0, 0]


def test_details_stay_with_a_key_until_it_is_replaced(keys, keys_clock):
    keys.claim([claim(A, 1, details=b"\x00first")])
    assert keys.claim([claim(A, 2, details=b"second")])[0].details == b"\x00first"
    assert [keys.amend(A, 1, b"noted"), keys.amend(A, 2, b"not its own")] == [True, False]
    keys.finish([done(A, 1)])
    assert not keys.amend(A, 1, b"too late")
    assert [row.details for row in keys.find("acme", A[:6], 10)] == [b"noted"]
    assert keys.claim([claim(A, 3, replaces_done=1)]) == [True]
    assert keys.get(A).details == b""


def test_release_spares_a_done_key(keys):
    keys.claim([claim(A, 1), claim(B, 2)])
    keys.finish([done(B, 2)])
    assert [keys.release(A, 1), keys.release(A, 1), keys.release(B, 2)] == [True, False, False]
    freed, kept = keys.claim([claim(A, 3), claim(B, 4)])
    assert (freed, kept.owner) == (True, 2)


def test_retention_counts_from_the_end_and_expired_is_absent(keys, keys_clock):
    keys.claim([claim(A, 1), claim(B, 2)])
    keys_clock.advance(1000)
    keys.finish([done(A, 1)])
    keys_clock.advance(59.999)
    assert keys.claim([claim(A, 3)])[0].owner == 1
    keys_clock.advance(0.001)
    assert keys.get(A) is None
    assert keys.find("acme", A[:6], 10) == []
    assert keys.claim([claim(A, 3)]) == [True]
    assert keys.get(B).lapsed


def test_sweeping_takes_expired_keys_of_every_org_in_batches(keys, keys_once, keys_clock):
    keys_once.close()  # Stops the background sweep, which would take some of them.
    ids = [bytes([n]) * 16 for n in range(1, 251)]
    keys.claim([claim(id, id[0], org=f"org{id[0] % 3}") for id in ids])
    keys.finish([done(id, id[0]) for id in ids[1:]])
    assert keys.sweep(100) == 0
    keys_clock.advance(10**7)
    keys_once.close()
    assert [keys.sweep(100) for _ in range(4)] == [100, 100, 49, 0]
    assert keys.get(ids[0]).lapsed


def test_operators_list_and_find_keys_within_one_org(keys, keys_clock):
    twin, failed, other = A[:6] + b"\xff" * 10, b"c" * 16, b"d" * 16
    keys.claim([claim(A, 1), claim(B, 2), claim(failed, 3), claim(other, 4, org="other")])
    keys.finish([done(B, 2)])
    keys_clock.advance(31)
    keys.finish([done(failed, 3, failed=True)])
    keys.claim([claim(twin, 5)])
    for state, ids in {
        "running": [twin],
        "unknown": [A],
        "done": [B],
        "failed": [failed],
    }.items():
        assert [row.id for _, row in keys.browse(KeyScan("acme", state, 10)).rows] == ids
        assert keys.count("acme", state) == len(ids)
    assert {row.id: row.lapsed for row in keys.find("acme", A[:6], 10)} == {A: True, twin: False}
    assert keys.find("other", A[:6], 10) == []
    [(_, row)] = keys.browse(KeyScan("acme", "failed", 1)).rows
    assert (row.label, row.owner, row.failed) == (b"label\x00", 3, True)
    assert (row.finished_at - row.started_at, row.expires_at - row.finished_at) == (31_000, 60_000)
