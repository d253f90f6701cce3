"""How an org's store stands, and what in it waits for a person."""

from msgspec import Struct

from onceward.events.log import EventLog
from onceward.jobs.registry import Jobs
from onceward.meter import Metric
from onceward.operations.keys import Keys
from onceward.store.contract import Backend, Transaction


class Attention(Struct):
    unknown_keys: int
    #: Keys whose retries get an error.
    stored_errors: int


class Status(Struct):
    store: str
    schema_version: int
    org: str
    #: By state.
    keys: dict[str, int]
    attention: Attention
    #: None on a store that holds only keys.
    events_accepted: int | None = None


class Inspector:
    def __init__(self, keys: Keys, events: EventLog, jobs: Jobs, backend: Backend) -> None:
        self._keys = keys
        self._events = events
        self._jobs = jobs
        self._location = backend.location
        self._keys_only = backend.keys_only

    def status(self, tx: Transaction) -> Status:
        org, attention = self._keys.org, self.attention(tx)
        keys = {
            "running": tx.keys.count(org, "running"),
            "unknown": attention.unknown_keys,
            "done": tx.keys.count(org, "done"),
        }
        status = Status(self._location, tx.schema_version(), org, keys, attention)
        if not self._keys_only:
            status.events_accepted = tx.events.head(org)
        return status

    def attention(self, tx: Transaction) -> Attention:
        org = self._keys.org
        return Attention(tx.keys.count(org, "unknown"), tx.keys.count(org, "failed"))

    def gauges(self, tx: Transaction) -> list[Metric]:
        org = self._keys.org
        levels = {
            "onceward_unknown_keys": tx.keys.count(org, "unknown"),
            "onceward_running_keys": tx.keys.count(org, "running"),
        }
        return [Metric(name, level, {"org": org}) for name, level in levels.items()]
