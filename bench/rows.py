"""A row is one piece of work, those who contend at it, and what we aim for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from bench.stage import Stage

#: Figures by name. Each sample has `rate`, `cpu_us`, `store_cpu_us` and `peak_mb`; most `p99_ms`.
Sample = dict[str, float]

US = "Onceward"


@dataclass(frozen=True)
class Contender:
    name: str
    #: Starts it afresh, times it and checks its answers.
    measure: Callable[[Stage], Sample]
    #: We are compared with the fastest of each group.
    group: str = US
    is_peer: bool = False


@dataclass(frozen=True)
class Target:
    """A bound on one of our figures, or with `against` on its ratio to that group's."""

    against: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    figure: str = "rate"


@dataclass(frozen=True)
class Row:
    name: str
    #: What the rate counts.
    unit: str
    contenders: Sequence[Contender]
    targets: Sequence[Target] = ()


@dataclass
class Result:
    row: Row
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def median(self, name: str) -> Sample | None:
        """One wrong round voids a contender's other rounds."""
        if name in self.errors or not (samples := self.samples.get(name)):
            return None
        figures = {figure: median(s[figure] for s in samples) for figure in samples[0]}
        return figures | {"peak_mb": max(sample["peak_mb"] for sample in samples)}

    def fastest(self, group: str) -> Sample | None:
        """None if any of the group failed, since that one might have been the fastest."""
        names = [c.name for c in self.row.contenders if c.group == group]
        medians = [sample for name in names if (sample := self.median(name))]
        if not medians or len(medians) < len(names):
            return None
        return max(medians, key=lambda sample: sample["rate"])

    def value(self, target: Target) -> float | None:
        if not (ours := self.fastest(US)):
            return None
        if target.against is None:
            return ours[target.figure]
        theirs = self.fastest(target.against)
        return ours[target.figure] / theirs[target.figure] if theirs else None

    def met(self, target: Target) -> bool | None:
        if (value := self.value(target)) is None:
            return None
        if target.at_least is not None:
            return value >= target.at_least
        return None if target.at_most is None else value <= target.at_most


def run(row: Row, stage: Stage, rounds: int, only_us: bool = False) -> Result:
    """Contenders take turns, so that a slow minute on the machine is shared among them."""
    result = Result(row)
    for _ in range(rounds):
        for contender in row.contenders:
            if contender.name in result.errors or (only_us and contender.is_peer):
                continue
            try:
                sample = contender.measure(stage)
            except Exception as error:
                lines = [*getattr(error, "__notes__", ()), f"{type(error).__name__}: {error}"]
                result.errors[contender.name] = "\n".join(lines).strip()
            else:
                result.samples.setdefault(contender.name, []).append(sample)
    return result
