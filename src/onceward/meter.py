"""Counts what happens, for the user's hook."""

import logging
from collections.abc import Callable
from typing import NamedTuple

log = logging.getLogger(__name__)


class Metric(NamedTuple):
    name: str
    value: float
    labels: dict[str, str]


class Meter:
    def __init__(self, on_metric: Callable[[Metric], object] | None) -> None:
        self._on_metric = on_metric

    def count(self, org: str, mechanism: str, outcome: str, times: int = 1) -> None:
        if self._on_metric and times:
            labels = {"org": org, "mechanism": mechanism, "outcome": outcome}
            self._emit(Metric("onceward_outcomes_total", times, labels))

    def swept(self, table: str, rows: int) -> None:
        if self._on_metric and rows:
            self._emit(Metric("onceward_swept_total", rows, {"table": table}))

    def store_call(self, seconds: float) -> None:
        if self._on_metric:
            self._emit(Metric("onceward_store_seconds", seconds, {}))

    def _emit(self, metric: Metric) -> None:
        assert self._on_metric
        try:
            self._on_metric(metric)
        except Exception:
            log.exception("The on_metric hook failed")
