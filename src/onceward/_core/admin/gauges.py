"""The levels that an operator watches and alerts on."""

from onceward._core.jobs.registry import Jobs
from onceward._core.mechanism import within
from onceward._core.meter import Metric
from onceward._store.contract import Transaction
from onceward._store.tables.keys import NEWEST, KeyScan, Position

DESCRIPTIONS = {
    "onceward_unknown_keys": "Keys whose attempt stopped midway, and that wait for a person.",
    "onceward_oldest_unknown_key_seconds": "How long ago the oldest unknown key first started.",
    "onceward_running_keys": "Keys whose attempt is running.",
    "onceward_queue_depth": "Jobs that wait for a worker.",
    "onceward_running_jobs": "Jobs that a worker is running.",
    "onceward_outbox_depth": "Job responses that wait to be published.",
    "onceward_failed_jobs": "Jobs that failed in the last 24 hours, counted up to 1,000.",
    "onceward_dead_letters": "Events that were refused and are kept, counted up to 100,000.",
    "onceward_consumer_lag_events": "Events that were accepted after a named consumer's cursor.",
    "onceward_consumer_stalled": "1 while a forwarder keeps failing to send its next event.",
}
_MOST_FAILED_JOBS = 1000
_MOST_DEAD_LETTERS = 100_000
_KEYS_PER_READ = 10_000


def gauges_of(tx: Transaction, org: str, jobs: Jobs | None) -> list[Metric]:
    """`jobs` is None on a store that holds only keys."""
    levels: dict[str, float] = {
        "onceward_unknown_keys": tx.keys.count(org, "unknown"),
        "onceward_oldest_unknown_key_seconds": _oldest_unknown_ms(tx, org) / 1000,
        "onceward_running_keys": tx.keys.count(org, "running"),
    }
    of_consumers = []
    if jobs:
        depth = within(tx, jobs.depth)
        levels["onceward_queue_depth"] = depth.queued
        levels["onceward_running_jobs"] = depth.running
        levels["onceward_outbox_depth"] = depth.outbox
        levels["onceward_failed_jobs"] = within(tx, jobs.count_failed, _MOST_FAILED_JOBS)
        levels["onceward_dead_letters"] = tx.dead_letters.count(org, _MOST_DEAD_LETTERS)
        head, stalls = tx.events.head(org), dict(tx.consumers.stalls(org))
        for name, position, _ in tx.consumers.all(org):
            labels = {"org": org, "consumer": name}
            of_consumers.append(Metric("onceward_consumer_lag_events", head - position, labels))
            of_consumers.append(Metric("onceward_consumer_stalled", int(name in stalls), labels))
    return [*(Metric(name, level, {"org": org}) for name, level in levels.items()), *of_consumers]


def _oldest_unknown_ms(tx: Transaction, org: str) -> int:
    oldest = tx.now
    below: Position | None = NEWEST
    while below:
        scanned = tx.keys.browse(KeyScan(org, "unknown", _KEYS_PER_READ, below))
        oldest = min([oldest, *(row.started_at for _, row in scanned.rows)])
        below = scanned.next
    return tx.now - oldest
