"""What the state machines share. A run has two orgs of its own, and a frozen clock.

MODEL_EFFORT=20 makes twenty times as many runs.
"""

import itertools
import os
from datetime import UTC, datetime, timedelta

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from onceward._base.times import to_ms
from onceward._core.instance import internals
from onceward.testing import Clock

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
#: Texts that a careless store would confuse, cut or refuse.
AWKWARD_TEXTS = ["a", "A", "a\0", "a:b", "é😀"]

orgs = st.sampled_from([0, 0, 0, 1])
_EFFORT = int(os.environ.get("MODEL_EFFORT", "1"))
_org_numbers = itertools.count()


class StoreMachine(RuleBasedStateMachine):
    #: The jumps that the clock may make, in milliseconds.
    jumps = (1,)

    def __init__(self, once):
        super().__init__()
        self.once = once
        self.orgs = [once.org(f"org-{next(_org_numbers)}") for _ in range(2)]
        self.clock = Clock(once)
        self.now = to_ms(self.clock.now())

    @rule(data=st.data())
    def jump(self, data):
        self.advance(data.draw(st.sampled_from(self.jumps)))

    def advance(self, jump_ms):
        self.clock.advance(timedelta(milliseconds=jump_ms))
        self.now += jump_ms

    @rule(reconnect=st.booleans())
    def sweep(self, reconnect):
        """Neither may change any answer."""
        self.once.sweep()
        if reconnect:
            internals(self.once).store.backend.close()


def check(machine, once, runs=25):
    Clock(once).freeze(datetime(2027, 1, 1, tzinfo=UTC))
    effort = settings(SEEDED, max_examples=runs * _EFFORT, stateful_step_count=40)
    run_state_machine_as_test(lambda: machine(once), settings=effort)
