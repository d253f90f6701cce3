"""Counts what happens: in memory until the counts are stored, and for the user's hook."""

import logging
import threading
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from onceward._base.forking import around_fork, notice_fork
from onceward._base.tracing import tell_span

log = logging.getLogger(__name__)

#: Stands in for the org in counts that belong to the whole store.
WHOLE_STORE = ""
#: The upper bounds, in seconds, of the histogram of store calls. One more bucket takes the rest.
LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)

#: By org, group and name. For an org, those are a mechanism and an outcome.
Counts = dict[tuple[str, str, str], int]

_LATENCY_BUCKETS = [(WHOLE_STORE, "store_calls", str(le)) for le in (*LATENCY_BOUNDS, "+Inf")]
_LATENCY_SUM = WHOLE_STORE, "store_time", "microseconds"
_MAX_LATENCIES = 1000


class Metric(NamedTuple):
    """One measurement, as `on_metric` gets it."""

    name: str
    value: float
    labels: dict[str, str]


class Meter:
    def __init__(
        self,
        on_metric: Callable[[Metric], object] | None,
        on_pending: Callable[[], object] = lambda: None,
    ) -> None:
        self._on_metric = on_metric
        self._on_pending = on_pending
        self._reset()
        around_fork(in_child=self._reset)  # The parent stores what it counted.

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counts = defaultdict(int)
        self._created: Counter[str] = Counter()
        self._latencies: list[float] = []
        #: Whether there is more to store than latencies, which storing itself would add to.
        self.pending = False

    def count(self, org: str, mechanism: str, outcome: str, times: int = 1) -> None:
        if not times:
            return
        notice_fork()
        with self._lock:
            self._counts[org, mechanism, outcome] += times
        if not self.pending:
            self.pending = True
            self._on_pending()
        if org:
            tell_span(mechanism, outcome, times)
        if self._on_metric and org:
            labels = {"org": org, "mechanism": mechanism, "outcome": outcome}
            self.emit(Metric("onceward_outcomes_total", times, labels))

    def swept(self, table: str, rows: int) -> None:
        self.count(WHOLE_STORE, "swept", table, rows)
        if rows:
            self.emit(Metric("onceward_swept_total", rows, {"table": table}))

    def store_call(self, seconds: float) -> None:
        self._latencies.append(seconds)  # This needs no lock, and sorting them in bulk is cheap.
        if len(self._latencies) > _MAX_LATENCIES:
            self._count_latencies()
        if self._on_metric:
            self.emit(Metric("onceward_store_seconds", seconds, {}))

    def take(self) -> Counts:
        """Everything counted since the last time."""
        self._count_latencies()
        with self._lock:
            counts, self._counts, self.pending = self._counts, defaultdict(int), False
            for (_, mechanism, outcome), amount in counts.items():
                if outcome == "new":
                    self._created[mechanism] += amount
        return counts

    def take_created(self) -> Counter[str]:
        """How many new records each mechanism had in the counts taken since the last time."""
        with self._lock:
            created, self._created = self._created, Counter()
        return created

    def put_back(self, counts: Counts) -> None:
        with self._lock:
            for name, amount in counts.items():
                self._counts[name] += amount
            self.pending = True

    def _count_latencies(self) -> None:
        with self._lock:
            taken = sorted(self._latencies)
            del self._latencies[: len(taken)]
            ends = [0, *(bisect_right(taken, bound) for bound in LATENCY_BOUNDS), len(taken)]
            for bucket, (start, end) in zip(_LATENCY_BUCKETS, pairwise(ends), strict=True):
                if end > start:
                    self._counts[bucket] += end - start
            if taken:
                self._counts[_LATENCY_SUM] += int(sum(taken) * 1e6)

    def emit(self, metric: Metric) -> None:
        if self._on_metric:
            try:
                self._on_metric(metric)
            except Exception:
                log.exception("The on_metric hook failed")
