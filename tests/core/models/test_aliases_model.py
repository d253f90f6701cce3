"""Aliases against a dictionary of owners. Usage sent under one follows it as it moves."""

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from onceward import AliasTaken
from tests.core.models.machine import AWKWARD_TEXTS, StoreMachine, check, orgs

#: A number stands for the id of a customer.
aliases = st.lists(st.sampled_from([*AWKWARD_TEXTS, 0, 1]), max_size=3)
places = st.integers(0, 9)


class AliasesMachine(StoreMachine):
    def __init__(self, once):
        super().__init__(once)
        self.customers = []
        self.aliases = {}
        self.archived = set()
        usage = {"event_type": "call", "timestamp": self.clock.now()}
        self.orgs[0].events.ingest(
            {"transaction_id": name, "customer_id": name, **usage} for name in AWKWARD_TEXTS
        )

    def owners(self, org):
        ids = [id for its_org, id in self.customers if its_org == org]
        return {name: id for id in ids for name in [id, *self.aliases[id]]}

    def customer(self, place):
        return self.customers[place % len(self.customers)]

    def write(self, org, id, wanted, operation):
        """Give the customer that the operation wrote, or None if it had to be refused."""
        names = [
            name if isinstance(name, str) else self.customer(name)[1]
            for name in wanted
            if isinstance(name, str) or self.customers
        ]
        owners = self.owners(org)
        if taken := {(name, owners[name]) for name in names if owners.get(name, id) != id}:
            with pytest.raises(AliasTaken) as refusal:
                operation(names)
            assert (refusal.value.conflicting_value, refusal.value.conflicting_id) in taken
            return None
        customer = operation(names)
        self.aliases[customer.id] = list(dict.fromkeys(names))
        return customer

    @rule(org=orgs, wanted=aliases)
    def create(self, org, wanted):
        create = self.orgs[org].customers.create
        if made := self.write(org, None, wanted, lambda names: create("A", ingest_aliases=names)):
            self.customers.append((org, made.id))

    @precondition(lambda self: self.customers)
    @rule(place=places, wanted=aliases)
    def replace(self, place, wanted):
        org, id = self.customer(place)
        replace = self.orgs[org].customers.set_ingest_aliases
        self.write(org, id, wanted, lambda names: replace(id, names))

    @precondition(lambda self: self.customers)
    @rule(place=places)
    def archive(self, place):
        org, id = self.customer(place)
        self.orgs[org].customers.archive(id)
        self.archived.add(id)

    @rule(org=orgs, archived=st.booleans())
    def browse(self, org, archived):
        listed = self.orgs[org].customers.list(archived=archived).items
        assert [(customer.id, customer.ingest_aliases) for customer in listed] == [
            (id, self.aliases[id])
            for its_org, id in self.customers
            if its_org == org and (id in self.archived) == archived
        ]

    @rule()
    def read_usage(self):
        matched = [event.matched_customer_id for event in self.orgs[0].events.read()]
        assert matched == [self.owners(0).get(name) for name in AWKWARD_TEXTS]

    @invariant()
    def owners_agree(self):
        for org, once in enumerate(self.orgs):
            assert once.customers.match([*AWKWARD_TEXTS, *self.aliases]) == self.owners(org)


def test_aliases_agree_with_their_model(once):
    check(AliasesMachine, once)
