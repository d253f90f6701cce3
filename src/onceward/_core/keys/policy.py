"""The options that every guard offers for its keys."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict

from onceward._base.errors import ConfigurationError
from onceward._base.times import Duration, duration_ms

OnCrash = Literal["hold", "rerun", "resume"] | Callable[..., Any]


class KeyOptions(TypedDict, total=False):
    """The options of a guarded function or request. A `Duration` is seconds or a `timedelta`."""

    #: How long a finished key is remembered.
    retention: Duration
    #: How long after its owner dies a key turns unknown.
    lease: Duration
    #: How long a duplicate waits for the first attempt.
    wait: Duration
    #: When the lease stops being renewed, so that a hung attempt surfaces.
    deadline: Duration
    on_crash: OnCrash
    #: How long after the first attempt began `on_crash` may still run the work again.
    rerun_within: Duration
    store_result: bool


class KeyPolicy:
    def __init__(
        self,
        *,
        retention: Duration = 24 * 3600,
        lease: Duration = 30,
        wait: Duration = 10,
        deadline: Duration = 3600,
        on_crash: OnCrash = "hold",
        rerun_within: Duration = 24 * 3600,
        store_result: bool = True,
    ) -> None:
        if on_crash not in ("hold", "rerun", "resume") and not callable(on_crash):
            raise ConfigurationError(
                f'on_crash must be "hold", "rerun", "resume" or a function, not {on_crash!r}.'
            )
        self.retention_ms = duration_ms("retention", retention)
        self.lease_ms = duration_ms("lease", lease)
        self.wait_ms = duration_ms("wait", wait, at_least_ms=0)
        self.deadline_ms = duration_ms("deadline", deadline)
        self.rerun_within_ms = duration_ms("rerun_within", rerun_within)
        self.takes_over_unknown = on_crash != "hold"
        self.reruns = on_crash in ("rerun", "resume")
        self.repeats_effects = on_crash == "rerun"
        self.reconcile = on_crash if callable(on_crash) else None
        self.store_result = store_result
