"""The object that everything hangs from."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from onceward._base.errors import ConfigurationError
from onceward._base.times import Duration, duration_ms
from onceward._base.waiting import off_the_loop, operation, run_blocking
from onceward._core.admin.backup import back_up
from onceward._core.admin.counters import Counters
from onceward._core.admin.keys import Keys
from onceward._core.admin.rekeying import REKEYED, rekey
from onceward._core.admin.status import Inspector, Status
from onceward._core.admin.sweeping import Sweeper
from onceward._core.audit import Changes
from onceward._core.customers import Customers
from onceward._core.events.log import EventLog
from onceward._core.housekeeping import Chore, Housekeeper
from onceward._core.jobs.registry import Jobs
from onceward._core.keys.atomic import Atomic
from onceward._core.keys.decorator import Idempotent, StepDecorator
from onceward._core.keys.engine import KeyEngine
from onceward._core.keys.lapses import LapseWatch
from onceward._core.keys.renewer import LeaseRenewer
from onceward._core.mechanism import DEFAULT_ORG, check_org
from onceward._core.meter import Meter, Metric
from onceward._core.resources import Resources
from onceward._core.tokens import Tokens
from onceward._store.cipher import cipher_for
from onceward._store.store import Store
from onceward._store.urls import open_backend

DEFAULT_URL = "sqlite:///onceward.db"

_SWEEP_EVERY_SECONDS = 10
_GAUGES_EVERY_SECONDS = 15


class Internals(NamedTuple):
    """For Onceward's own adapters and programs."""

    store: Store
    engine: KeyEngine
    meter: Meter
    inspector: Inspector


class Onceward:
    """One store, as one org sees it. It connects on first use, and survives `fork`."""

    #: The org that this object acts for.
    org_name: str
    #: The decorator that makes a function run once for each key.
    idempotent: Idempotent
    #: The decorator that makes a function one step of guarded work.
    step: StepDecorator
    #: Commits a key in your own database transaction.
    atomic: Atomic
    keys: Keys
    events: EventLog
    customers: Customers
    resources: Resources
    jobs: Jobs
    tokens: Tokens
    changes: Changes
    counters: Counters

    def __init__(
        self,
        url: str | None = None,
        *,
        encryption_keys: Sequence[str] | None = None,
        event_retention: Duration | None = None,
        on_metric: Callable[[Metric], object] | None = None,
    ) -> None:
        """Open the store at `url`, or else the one that `ONCEWARD_URL` names.

        The first of `encryption_keys`, or else of `ONCEWARD_ENCRYPTION_KEYS`, encrypts what is
        stored. The others only decrypt.
        """
        url = os.environ.get("ONCEWARD_URL", "") if url is None else url
        if not url or not isinstance(url, str):
            raise ConfigurationError(
                f'Name the store: Onceward("{DEFAULT_URL}"), or set ONCEWARD_URL.'
            )
        retention_ms = (
            None if event_retention is None else duration_ms("event_retention", event_retention)
        )
        self._housekeeper = Housekeeper()
        self._closed = False
        self._meter = Meter(on_metric, on_pending=self._housekeeper.start)
        backend = open_backend(url, cipher_for(encryption_keys))
        self._store = Store(backend, on_commit=self._after_store_call)
        self._sweeper = Sweeper(self._store, self._meter, retention_ms)
        self._housekeeper.chores += [
            Chore(self._store_counts, every_seconds=0, runs_last=True),
            Chore(self._sweeper.pass_over_expired, _SWEEP_EVERY_SECONDS),
            Chore(self._sweeper.pass_over_jobs, every_seconds=0),
            Chore(self._sweeper.pass_over_totals, every_seconds=0),
            Chore(self._watch_lapses, _SWEEP_EVERY_SECONDS),
            *([Chore(self._report_gauges, _GAUGES_EVERY_SECONDS)] if on_metric else []),
        ]
        self._lapses = LapseWatch(self._store)
        self._renewer = LeaseRenewer(self._store, on_idle=self._stay_closed)
        self._orgs: dict[str, Onceward] = {DEFAULT_ORG: self}
        self._bind(DEFAULT_ORG)

    def _bind(self, org: str) -> None:
        shared = org, self._store, self._meter
        self.org_name = org
        engine = KeyEngine(*shared, self._renewer)
        self.idempotent = Idempotent(engine)
        self.step = StepDecorator(engine)
        self.atomic = Atomic(engine, self._store.backend, self._housekeeper.start)
        self.jobs = Jobs(*shared, engine)
        self.events = EventLog(*shared)
        self.customers = Customers(*shared)
        self.resources = Resources(*shared)
        self.tokens = Tokens(*shared)
        self.keys = Keys(*shared)
        self.changes = Changes(*shared)
        self.counters = Counters(*shared)
        inspector = Inspector(org, self._store, self.jobs)
        self._internals = Internals(self._store, engine, self._meter, inspector)

    @property
    def location(self) -> str:
        """Where the store is, never with a password."""
        return self._store.backend.location

    def org(self, name: str) -> "Onceward":
        """The same store as another org sees it. Orgs see nothing of each other."""
        if name not in self._orgs:
            self._orgs.setdefault(name, view_as(self, check_org(name)))
        return self._orgs[name]

    @operation
    async def sweep(self) -> dict[str, int]:
        """Delete everything that has expired, in every org. This also happens by itself."""
        return await self._sweeper.sweep_all()

    @operation
    async def status(self) -> Status:
        """The store's place and version, this org's counts, and what waits for a person."""
        return await self._internals.inspector.status()

    @operation
    async def rekey(self, *, why: str = REKEYED, who: str | None = None) -> dict[str, int]:
        """Put every org's records under the first encryption key. Gives each table's count."""
        return await rekey(self._store, self._meter, who, why)

    def backup(self, destination: str | os.PathLike[str]) -> Path:
        """Copy an SQLite store, with all of its orgs, to a new file. It may be in use."""
        return back_up(self._store, destination)

    @operation
    async def close(self) -> None:
        """Send what is owed, and let go of threads and connections. Later use opens new ones."""
        await off_the_loop(self._close)

    def _close(self) -> None:
        self._renewer.flush()
        self._housekeeper.stop()
        self._orgs[DEFAULT_ORG]._closed = True  # The store reports to that one.
        self._store.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close.aio()

    def _after_store_call(self, seconds: float) -> None:
        # What is resent after `close` is no new use, and must not bring the chores back for good.
        if not (self._closed and self._renewer.has_backlog):
            self._closed = False
            self._housekeeper.start()
        self._meter.store_call(seconds)

    def _stay_closed(self) -> None:
        if self._closed:
            self._store.backend.close()

    def _store_counts(self) -> None:
        if self._meter.pending:
            self.counters.flush()

    def _watch_lapses(self) -> None:
        self._lapses.look([*self._orgs])

    def _report_gauges(self) -> None:
        for view in list(self._orgs.values()):
            for gauge in run_blocking(self._store.read(view._internals.inspector.gauges)):
                self._meter.emit(gauge)


def internals(once: Onceward) -> Internals:
    return once._internals


def view_as(once: Onceward, name: str) -> Onceward:
    """The store as an org sees it. The name is not checked, so it can be one that no user has."""
    view = object.__new__(Onceward)
    # What is private is shared by every org. What is public is bound to one.
    vars(view).update({field: part for field, part in vars(once).items() if field[0] == "_"})
    view._bind(name)
    return view
