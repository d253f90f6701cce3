"""Uniqueness keys against a dictionary: one holder in an org, across kinds, for good."""

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from onceward import InvalidInput, UniquenessKeyUsed
from tests.core.models.machine import AWKWARD_TEXTS, StoreMachine, check, orgs

KINDS = ["alert", "credit"]


class UniquenessMachine(StoreMachine):
    jumps = (1, 400 * 86_400_000)

    def __init__(self, once):
        super().__init__(once)
        self.created = []
        self.holders = {}

    @rule(org=orgs, kind=st.sampled_from(KINDS), key=st.sampled_from([*AWKWARD_TEXTS, None]))
    def create(self, org, kind, key):
        create = self.orgs[org].resources.create
        if holder := self.holders.get((org, key)):
            with pytest.raises(UniquenessKeyUsed) as refusal:
                create(kind, {}, uniqueness_key=key)
            assert refusal.value.conflicting_id == holder
            return
        id = create(kind, {}, uniqueness_key=key).id
        self.created.append((org, kind, id))
        if key:
            self.holders[org, key] = id

    @precondition(lambda self: self.created)
    @rule(place=st.integers(0, 9), release=st.booleans())
    def archive(self, place, release):
        org, kind, id = self.created[place % len(self.created)]
        archive = self.orgs[org].resources.archive
        if release and kind != "alert":
            with pytest.raises(InvalidInput):
                archive(id, release_uniqueness_key=True)
            return
        assert archive(id, release_uniqueness_key=release).archived_at
        if release:
            self.holders = {key: holder for key, holder in self.holders.items() if holder != id}

    @rule(org=orgs)
    def look(self, org):
        resources = self.orgs[org].resources
        for key in AWKWARD_TEXTS:
            found = resources.find(key)
            assert (found and found.id) == self.holders.get((org, key))
        for kind in KINDS:
            expected = [id for *place, id in self.created if place == [org, kind]]
            assert [resource.id for resource in resources.list(kind).items] == expected


def test_uniqueness_keys_agree_with_their_model(once):
    check(UniquenessMachine, once)
