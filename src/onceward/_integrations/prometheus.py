"""An org's metrics in Prometheus's text format.

They are read from the store, so every worker gives the same sums, and a restart resets nothing.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import generate_latest
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from onceward._base.errors import StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.admin.counters import Totals
from onceward._core.admin.gauges import DESCRIPTIONS
from onceward._core.instance import Onceward, internals
from onceward._core.mechanism import DEFAULT_ORG, within
from onceward._core.meter import LATENCY_BOUNDS
from onceward._store.contract import Transaction

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class OncewardCollector(Collector):
    """Register it with prometheus_client to serve these metrics beside your own."""

    def __init__(self, once: Onceward) -> None:
        self._once = once

    def describe(self) -> list[Family]:
        """Nothing, so that registering does not read the store."""
        return []

    def collect(self) -> list[Family]:
        with suppress(StoreUnavailable):  # A store that takes no writes can still be read.
            self._once.counters.flush()
        return run_blocking(internals(self._once).store.read(lambda tx: list(self._families(tx))))

    def _families(self, tx: Transaction) -> Iterator[Family]:
        once = self._once
        outcomes = CounterMetricFamily(
            "onceward_outcomes",
            "Requests, by how each was answered.",
            labels=["org", "mechanism", "outcome"],
        )
        for labels, amount in within(tx, once.counters.totals).items():
            outcomes.add_metric([once.org_name, *labels], amount)
        yield outcomes
        gauges: dict[str, GaugeMetricFamily] = {}
        for name, level, named in internals(once).inspector.gauges(tx):
            family = GaugeMetricFamily(name, DESCRIPTIONS[name], labels=list(named))
            gauges.setdefault(name, family).add_metric(list(named.values()), level)
        yield from gauges.values()
        if once.org_name == DEFAULT_ORG:  # These would show one org how busy the others are.
            yield from _of_whole_store(within(tx, once.counters.totals, whole_store=True))


def exposition(once: Onceward) -> bytes:
    """The body of a reply to a scrape."""
    return generate_latest(OncewardCollector(once))


def _of_whole_store(totals: Totals) -> Iterator[Family]:
    bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
    calls = accumulate(totals.get(("store_calls", bound), 0) for bound in bounds)
    yield HistogramMetricFamily(
        "onceward_store_seconds",
        "How long a call to the store took. One call serves a group of requests.",
        buckets=list(zip(bounds, calls, strict=True)),
        sum_value=totals.get(("store_time", "microseconds"), 0) / 1e6,
    )
    swept = CounterMetricFamily("onceward_swept", "Expired records deleted.", labels=["table"])
    for (group, table), rows in totals.items():
        if group == "swept":
            swept.add_metric([table], rows)
    yield swept
