"""How an org's store stands, and what in it waits for a person."""

import msgspec
from msgspec import Struct

from onceward._base.times import DAY_MS, from_ms
from onceward._core.admin.gauges import gauges_of
from onceward._core.admin.key_listing import STATES
from onceward._core.events.dead_letters import count_letters
from onceward._core.events.totalling import advance_a_little
from onceward._core.jobs.registry import Jobs
from onceward._core.mechanism import DEFAULT_ORG, within
from onceward._core.meter import Metric
from onceward._store.contract import FullBackend, Transaction
from onceward._store.store import Store

#: Counting stops at these, so that it is as quick on a large store.
_MOST_KEYS = 100_000
_MOST_OTHERS = 100
_LIMITS = {
    **dict.fromkeys(["unknown_keys", "stored_errors", *STATES], _MOST_KEYS),
    **dict.fromkeys(["discarded_job_requests", "failed_jobs", "dead_letters"], _MOST_OTHERS),
}
#: The tables that grow with use, and from which nothing removes rows unless it is asked to.
KEPT_FOR_GOOD = (
    *("chunks", "voids", "day_totals", "event_counts", "dead_letters"),
    *("customers", "customer_names", "alias_changes", "resources", "resource_parts"),
    *("repositories", "jobs", "responses", "discards", "tokens", "changes"),
)


class Attention(Struct):
    """The fields that may be None are so on a store that holds only keys."""

    unknown_keys: int
    #: Keys whose retries get an error.
    stored_errors: int
    #: These two are of the last 24 hours.
    discarded_job_requests: int | None = None
    failed_jobs: int | None = None
    dead_letters: int | None = None
    #: After a large import, the newest events may take a few minutes to be among them.
    unmatched_events: int | None = None
    #: Duplicates that differed from their first copy, in the last 24 hours.
    conflicting_events: int | None = None
    #: Forwarders that keep failing to send their next event.
    stalled_consumers: int | None = None


class Status(Struct):
    """What `once.status()` gives. A store that holds only keys has None for the rest."""

    store: str
    schema_version: int
    org: str
    attention: Attention
    #: By state, each counted up to 100,000. `once.keys.count` counts them all.
    keys: dict[str, int]
    events_accepted: int | None = None
    jobs: dict[str, int] | None = None
    #: The rows of each table that never shrinks by itself. Past 10,000 a count is an estimate.
    #: They are of the whole store, so only the default org is told.
    rows_kept: dict[str, int] | None = None


class Inspector:
    def __init__(self, org: str, store: Store, jobs: Jobs) -> None:
        self._org = org
        self._store = store
        self._jobs = jobs
        self._holds_everything = isinstance(store.backend, FullBackend)

    async def status(self) -> Status:
        attention = await self.attention()

        def look(tx: Transaction) -> Status:
            keys: dict[str, int] = {
                state: tx.keys.count(self._org, state, _MOST_KEYS) for state in STATES
            }
            location = self._store.backend.location
            status = Status(location, tx.schema_version(), self._org, attention, keys)
            if self._holds_everything:
                status.events_accepted = tx.events.head(self._org)
                status.jobs = msgspec.structs.asdict(within(tx, self._jobs.depth))
            if self._org == DEFAULT_ORG:
                rows = {table: tx.contents.count_rows(table) for table in KEPT_FOR_GOOD}
                status.rows_kept = {table: n for table, n in rows.items() if n is not None}
            return status

        return await self._store.read(look)

    async def attention(self) -> Attention:
        def look(tx: Transaction) -> Attention:
            org = self._org
            found = Attention(
                tx.keys.count(org, "unknown", _MOST_KEYS), tx.keys.count(org, "failed", _MOST_KEYS)
            )
            if self._holds_everything:
                since = from_ms(tx.now - DAY_MS)
                discards = within(tx, self._jobs.discards, limit=_MOST_OTHERS)
                found.discarded_job_requests = sum(d.create_time > since for d in discards)
                found.failed_jobs = within(tx, self._jobs.count_failed, _MOST_OTHERS)
                found.dead_letters = count_letters(tx, org, _MOST_OTHERS)
                found.stalled_consumers = len(tx.consumers.stalls(org))
                found.conflicting_events = tx.events.conflicts.count(org, tx.now - DAY_MS)
                found.unmatched_events = tx.events.totals.count_unmatched(org, "")
            return found

        if self._holds_everything:
            await advance_a_little(self._store, self._org)
        return await self._store.read(look)

    def gauges(self, tx: Transaction) -> list[Metric]:
        return gauges_of(tx, self._org, self._jobs if self._holds_everything else None)


def counted(name: str, count: int) -> str:
    """A count of the status, for a person."""
    return f"{count:,}{'+' if count == _LIMITS.get(name) else ''}"
