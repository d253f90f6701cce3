"""Counts in the store, on every store."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from onceward import Onceward
from onceward._core.instance import internals
from onceward._integrations.prometheus import exposition
from tests.apps.operations.support import begin, finished, unknown
from tests.support.processes import eventually

NEW, REPLAYED = ("keys", "new"), ("keys", "replayed")


def test_counts_of_many_threads_and_instances_add_up(keys_once, keys_url):
    def count(_):
        with Onceward(keys_url) as own, ThreadPoolExecutor(4) as pool:
            for _ in range(4):
                pool.submit(
                    lambda: [internals(own).meter.count("default", *NEW) for _ in range(2000)]
                )
            own.counters.flush()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, range(3)))
    assert keys_once.counters.totals() == {NEW: 24_000}
    assert keys_once.org("other").counters.totals() == {}


def test_counts_reach_the_store_by_themselves(keys_once):
    internals(keys_once).meter.count("default", *NEW, 3)
    assert eventually(keys_once.counters.totals) == {NEW: 3}


def test_history_is_by_interval_and_totals_outlive_it(keys_once, keys_clock):
    keys_clock.freeze()
    internals(keys_once).meter.count("default", *NEW, 2)
    keys_once.close()
    keys_clock.advance(120)
    internals(keys_once).meter.count("default", *REPLAYED)
    keys_once.close()

    hour = keys_once.counters.history("hour")
    assert [interval.counts for interval in hour] == [*[{}] * 57, {NEW: 2}, {}, {REPLAYED: 1}]
    assert timedelta(0) <= keys_clock.now() - hour[-1].start < timedelta(minutes=1)
    keys_clock.advance(timedelta(days=31))
    keys_once.sweep()
    assert not any(interval.counts for interval in keys_once.counters.history("month"))
    assert keys_once.counters.totals() == {NEW: 2, REPLAYED: 1}


def test_old_intervals_are_swept(once, clock):
    internals(once).meter.count("default", *NEW)
    once.close()
    clock.advance(timedelta(days=31))
    once.sweep()
    once.close()
    assert once.counters.totals(whole_store=True)["swept", "counters"] == 3


def samples(once):
    families = text_string_to_metric_families(exposition(once).decode())
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


def test_metrics_show_one_org(keys_once):
    unknown(keys_once, "lost")
    finished(keys_once, "k")
    begin(keys_once, "k")
    finished(keys_once.org("acme"), "k")
    keys_once.close()

    ours, theirs = samples(keys_once), samples(keys_once.org("acme"))
    assert ours["onceward_outcomes_total", "default", "keys", "new"] == 2
    assert ours["onceward_outcomes_total", "default", "keys", "replayed"] == 1
    assert ours["onceward_unknown_keys", "default"] == 1
    assert ours["onceward_store_seconds_bucket", "+Inf"] == ours["onceward_store_seconds_count",]
    assert ours["onceward_store_seconds_count",] >= 6
    assert theirs["onceward_outcomes_total", "acme", "keys", "new"] == 1
    assert all("acme" in labels for labels in theirs)
    assert not any("acme" in labels for labels in ours)
