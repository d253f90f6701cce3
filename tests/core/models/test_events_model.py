"""Events against a list and a dictionary of expiries, at the edges of the window."""

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from onceward import InvalidInput
from onceward._base.times import from_ms
from onceward.events import IngestResult
from tests.core.models.machine import AWKWARD_TEXTS, StoreMachine, check, orgs

DAY = 86_400_000
WINDOW = 34 * DAY
offsets = st.sampled_from([0, 0, 0, -DAY, 1, DAY, DAY, -WINDOW, -WINDOW - 1, DAY + 1])


class EventsMachine(StoreMachine):
    jumps = (1, DAY, WINDOW - DAY, WINDOW, WINDOW + DAY)

    def __init__(self, once):
        super().__init__(once)
        self.feeds = [[], []]
        #: The last moment at which each id is known, and the serial number of its event.
        self.known = [{}, {}]
        self.cursors = [(None, 0), (None, 0)]
        self.sent = []

    def remembered(self, org):
        return {id: entry for id, entry in self.known[org].items() if entry[0] >= self.now}

    def send(self, org, batch):
        new, known = {}, self.remembered(org)
        for id, at, serial in batch:
            if id not in known:
                new.setdefault(id, (at, serial))
        events = [
            {
                "transaction_id": id,
                "customer_id": "acme",
                "event_type": serial,
                "timestamp": from_ms(at),
            }
            for id, at, serial in batch
        ]
        ingest = self.orgs[org].events.ingest
        if any(not -WINDOW <= at - self.now <= DAY for at, _ in new.values()):
            with pytest.raises(InvalidInput):
                ingest(events)
            return
        firsts = known | new
        conflicts = sum(firsts[id][1] != serial for id, _, serial in batch)
        assert ingest(events) == IngestResult(len(new), len(batch) - len(new), conflicts)
        for id, (at, serial) in new.items():
            assert serial not in self.feeds[org], "One event was counted twice."
            self.feeds[org].append(serial)
            self.known[org][id] = max(at, self.now) + WINDOW, serial

    @rule(
        org=orgs,
        events=st.lists(st.tuples(st.sampled_from(AWKWARD_TEXTS), offsets), min_size=1, max_size=3),
    )
    def ingest(self, org, events):
        batch = [
            (id, self.now + offset, f"{len(self.sent)}.{place}")
            for place, (id, offset) in enumerate(events)
        ]
        self.sent.append((org, batch))
        self.send(org, batch)

    @precondition(lambda self: self.sent)
    @rule(place=st.integers(0, 9))
    def resend(self, place):
        self.send(*self.sent[place % len(self.sent)])

    @rule(org=orgs, limit=st.integers(1, 4))
    def read_on(self, org, limit):
        cursor, seen = self.cursors[org]
        page = self.orgs[org].events.read(cursor, limit)
        assert [event.event_type for event in page] == self.feeds[org][seen : seen + limit]
        self.cursors[org] = page.next, seen + len(page)

    @rule(org=orgs)
    def search(self, org):
        serials = {serial for _, serial in self.remembered(org).values()}
        found = [event.event_type for event in self.orgs[org].events.search(AWKWARD_TEXTS)]
        assert found == [serial for serial in self.feeds[org] if serial in serials]


def test_events_agree_with_their_model(once):
    check(EventsMachine, once, runs=40)
