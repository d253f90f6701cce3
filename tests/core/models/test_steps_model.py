"""Work in steps: what each retry runs, after any faults, delays and verdicts of an operator."""

from dataclasses import dataclass, field

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from onceward import OutcomeUnknown, PreviousAttemptFailed
from tests.core.models.machine import StoreMachine, check

HOUR_MS = 3_600_000
RERUN_WITHIN_MS, RETENTION_MS = 5 * HOUR_MS, 7 * HOUR_MS
#: In the order of the calls: each step's place, and its `on_crash`.
STEPS = {"charge": "rerun", "mail": "hold", "charge#2": "rerun"}


class Killed(BaseException):
    pass


FAULTS = {"before": Killed, "inside": Killed, "refused": ConnectionRefusedError, "bug": ValueError}
faults = st.tuples(st.sampled_from([*STEPS]), st.sampled_from([*FAULTS]))


@dataclass
class Work:
    began_at: int
    state: str = "stopped"
    ends_at: int | None = None
    #: A step's result, or "unknown" or "failed".
    steps: dict[str, int | str] = field(default_factory=dict)


class StepsMachine(StoreMachine):
    jumps = (1, 2 * HOUR_MS, RERUN_WITHIN_MS - 1, RETENTION_MS)

    def __init__(self, once):
        super().__init__(once)
        org = self.orgs[0]
        self.keys, self.work, self.calls = org.keys, None, 0

        def step(place: str) -> int:
            self.ran.append(place)
            self.meet(place, "inside", "refused", "bug")
            return self.calls

        steps = {
            name: org.step(name, on_crash=STEPS[name], retry_on=ConnectionRefusedError)(step)
            for name in ("charge", "mail")
        }
        times = {"retention": RETENTION_MS / 1000, "rerun_within": RERUN_WITHIN_MS / 1000}

        @org.idempotent("checkout", key=str, on_crash="resume", wait=0, **times)
        def checkout(key: str) -> list[int]:
            results = []
            for place in STEPS:
                self.meet(place, "before")
                results.append(steps[place.partition("#")[0]](place))
            return results

        self.checkout = checkout

    def meet(self, place, *kinds):
        if self.fault and self.fault[0] == place and self.fault[1] in kinds:
            raise FAULTS[self.fault[1]]

    def advance(self, jump_ms):
        super().advance(jump_ms)
        if self.work and self.work.ends_at and self.work.ends_at <= self.now:
            self.work = None

    def expected(self, runs):
        """The call's result or error. The steps that it is to run are added to `runs`."""
        work = self.work = self.work or Work(self.now)
        if work.state == "failed":
            return PreviousAttemptFailed
        if work.state == "done":
            return [work.steps[place] for place in STEPS]
        if work.state == "released":
            work.state, work.began_at = "stopped", self.now
        if work.steps.get("mail") == "unknown" or self.now - work.began_at >= RERUN_WITHIN_MS:
            return OutcomeUnknown
        for place in STEPS:
            kind = self.fault[1] if self.fault and self.fault[0] == place else None
            if kind == "before":
                return Killed
            if isinstance(work.steps.get(place), int):
                continue
            runs.append(place)
            if kind == "inside":
                work.steps[place] = "unknown"
            elif kind == "bug":
                work.steps[place] = work.state = "failed"
                work.ends_at = self.now + RETENTION_MS
            elif kind == "refused" and not work.steps:
                self.work = None
            if kind:
                return FAULTS[kind]
            work.steps[place] = self.calls
        work.state, work.ends_at = "done", self.now + RETENTION_MS
        return [work.steps[place] for place in STEPS]

    @rule(attempts=st.lists(faults | faults | st.none(), min_size=1, max_size=3))
    def call(self, attempts):
        for self.fault in attempts:
            self.ran, runs = [], []
            self.calls += 1
            expected = self.expected(runs)
            try:
                answer = self.checkout("k")
            except (*FAULTS.values(), OutcomeUnknown, PreviousAttemptFailed) as error:
                answer = type(error)
            self.once._renewer.flush()
            assert (answer, self.ran) == (expected, runs)
            shown = {step.name: step.state for key in self.keys.find("k") for step in key.steps}
            steps = self.work.steps if self.work else {}
            assert shown == {at: "done" if isinstance(s, int) else s for at, s in steps.items()}

    @precondition(lambda self: self.work and "unknown" in self.work.steps.values())
    @rule(took_effect=st.booleans())
    def settle_step(self, took_effect):
        [place] = [place for place, state in self.work.steps.items() if state == "unknown"]
        if took_effect:
            self.keys.resolve("k", -1, step=place, why="Checked.")
            self.work.steps[place] = -1
        else:
            self.keys.release("k", step=place, why="Checked.")
            del self.work.steps[place]
        self.work.state = "released"

    @precondition(lambda self: self.work and self.work.state in ("stopped", "failed"))
    @rule(forget_steps=st.booleans())
    def release(self, forget_steps):
        self.keys.release("k", why="Checked.", forget_steps=forget_steps)
        done = {place: s for place, s in self.work.steps.items() if isinstance(s, int)}
        self.work = None if forget_steps else Work(self.now, "released", steps=done)


def test_steps_agree_with_their_model(keys_once):
    check(StepsMachine, keys_once, runs=15)
