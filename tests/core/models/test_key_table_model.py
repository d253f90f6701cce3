"""The key table of every store against a dictionary, with groups, stale owners and resends."""

import itertools
from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from onceward._core.instance import internals
from onceward._core.keys.request import key_id
from onceward._store.contract import Mode
from onceward._store.tables.keys import Claim, Completion, KeyRecord, KeyScan, Lease
from tests.core.models.machine import StoreMachine, check, orgs

LEASE_MS, RETENTION_MS = 1000, 2000
#: Neighbours differ in bits that a double would lose.
_owners = itertools.count(2**62)
NAMES = [("a", b"one scope"), ("a", b"another"), ("b", b""), ("c", b"\0")]
#: Counts back from the latest claim.
recent = st.integers(1, 5)


@dataclass
class Row:
    claim: Claim
    started_at: int
    ends_at: int
    outcome: bytes | None = None
    failed: bool = False


class KeyTableMachine(StoreMachine):
    jumps = (1, LEASE_MS - 1, LEASE_MS, RETENTION_MS)

    def __init__(self, once):
        super().__init__(once)
        self.rows = {}
        self.sent = []

    def table(self, work):
        return internals(self.once).store.backend.run(Mode.STATEMENTS, lambda tx: work(tx.keys))

    def present(self, id):
        row = self.rows.get(id)
        return row if row and (row.outcome is None or row.ends_at > self.now) else None

    def record(self, id):
        if row := self.present(id):
            claim, lapsed = row.claim, row.outcome is None and row.ends_at <= self.now
            return KeyRecord(
                claim.fingerprint,
                claim.credentials,
                claim.owner,
                row.outcome,
                lapsed,
                self.now - row.started_at,
                claim.details,
            )
        return None

    def held(self, claim):
        row = self.present(claim.id)
        return row if row and row.claim.owner == claim.owner else None

    def earlier(self, places):
        """Some claims that were sent, for distinct keys."""
        claims = (self.sent[-min(place, len(self.sent))] for place in places)
        return list({claim.id: claim for claim in claims}.values())

    def send(self, claims):
        expected = []
        for claim in claims:
            old = self.record(claim.id)
            if (
                old is None
                or (old.lapsed and old.owner == claim.replaces_lapsed)
                or (old.outcome is not None and old.owner == claim.replaces_done)
            ):
                started_at = self.rows[claim.id].started_at if old and old.lapsed else self.now
                self.rows[claim.id] = Row(claim, started_at, self.now + LEASE_MS)
            expected.append(True if self.held(claim) else old)
        assert self.table(lambda keys: keys.claim(claims)) == expected

    @rule(
        org=orgs,
        names=st.lists(st.sampled_from(NAMES), min_size=1, unique=True),
        replaces=st.sampled_from([None, "replaces_lapsed", "replaces_done"]),
    )
    def claim(self, org, names, replaces):
        claims, org = [], self.orgs[org].org_name
        for text, scope in names:
            id, owner = key_id(org, text, text.encode() + scope), next(_owners)
            claim = Claim(id, org, scope, b"print%d" % owner, scope[:3], owner, LEASE_MS)
            claim.details = scope[: owner % 3]
            if replaces and id in self.rows:
                setattr(claim, replaces, self.rows[id].claim.owner)
            claims.append(claim)
        self.send(claims)
        self.sent += claims

    @initialize(failed=st.booleans(), waited=st.sampled_from([0, LEASE_MS, RETENTION_MS]))
    def begin_midway(self, failed, waited):
        """Random steps alone seldom get as far as a lapsed key beside an expired one."""
        self.claim(0, NAMES[:3], None)
        self.finish([1, 3], b"first", failed)
        self.advance(waited)

    @rule(places=st.lists(recent, min_size=1))
    def resend_claims(self, places):
        self.send(self.earlier(places))

    @rule(places=st.lists(recent, min_size=1), outcome=st.binary(max_size=3), failed=st.booleans())
    def finish(self, places, outcome, failed):
        claims = self.earlier(places)
        for row in map(self.held, claims):
            if row and row.outcome is None:
                row.outcome, row.failed, row.ends_at = outcome, failed, self.now + RETENTION_MS
        completions = [Completion(c.id, c.owner, outcome, failed, RETENTION_MS) for c in claims]
        expected = [self.held(claim) is not None for claim in claims]
        assert self.table(lambda keys: keys.finish(completions)) == expected

    @rule(places=st.lists(recent, min_size=1), lease_ms=st.sampled_from([0, LEASE_MS]))
    def renew(self, places, lease_ms):
        claims = self.earlier(places)
        for row in map(self.held, claims):
            if row and row.outcome is None:
                row.ends_at = self.now + lease_ms
        self.table(lambda keys: keys.renew([Lease(c.id, c.owner, lease_ms) for c in claims]))

    @rule(
        places=st.lists(recent, min_size=1),
        waited=st.sampled_from([0, RETENTION_MS]),
    )
    def release(self, places, waited):
        self.advance(waited)
        for claim in self.earlier(places):
            self.release_one(claim)

    def release_one(self, claim):
        row = self.held(claim)
        if goes := row is not None and row.outcome is None:
            del self.rows[claim.id]
        answer = self.table(lambda k: k.release(claim.id, claim.owner))
        assert answer == goes

    @rule(org=orgs)
    def browse(self, org):
        org = self.orgs[org].org_name
        expected = {"running": set(), "unknown": set(), "done": set(), "failed": set()}
        for id, row in self.rows.items():
            if row.claim.org == org and (record := self.record(id)):
                unfinished = "unknown" if record.lapsed else "running"
                finished = "failed" if row.failed else "done"
                expected[unfinished if row.outcome is None else finished].add(id)
        scans = [KeyScan(org, state, 9) for state in expected]
        listed = self.table(lambda k: {s.state: {r.id for _, r in k.browse(s).rows} for s in scans})
        assert listed == expected
        counts = self.table(lambda keys: [keys.count(org, state) for state in expected])
        assert counts == [len(ids) for ids in expected.values()]
        prefix = key_id(org, "a", b"")[:6]
        found = {row.id for row in self.table(lambda keys: keys.find(org, prefix, 9))}
        assert found == {id for id in self.rows if id[:6] == prefix and self.present(id)}

    @invariant()
    def records_agree(self):
        stored = self.table(lambda keys: [keys.get(id) for id in self.rows])
        assert stored == [self.record(id) for id in self.rows]


def test_the_key_table_agrees_with_its_model(keys_once):
    check(KeyTableMachine, keys_once)
