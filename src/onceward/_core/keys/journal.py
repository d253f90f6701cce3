"""The steps of one piece of work, and the place of each.

A step is a key of its own, kept apart from the org's other keys. Its place is its name and the
number of its call. It does not expire until the work's key is finished, and then expires with that.
"""

import threading
import time
from collections import defaultdict
from itertools import chain

from msgspec import Struct

from onceward._base import waiting
from onceward._base.errors import ConfigurationError, KeyReused
from onceward._base.fingerprint import digest
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import DIGEST_BYTES, decode_label
from onceward._store.contract import Transaction
from onceward._store.store import Store
from onceward._store.tables.keys import STEPS_PREFIX_BYTES, KeyRow

MAX_STEPS = 10_000
#: Joins the place of a step to the names of the steps inside it.
INSIDE = " > "
#: How long a step waits for a concurrent one to take the place that is in its way.
_PATIENCE_SECONDS = 3.0
_POLL_SECONDS = 0.005


class Place(Struct, frozen=True):
    name: str
    #: From 1, among the calls with that name.
    number: int

    def __str__(self) -> str:
        return self.name if self.number == 1 else f"{self.name}#{self.number}"


def steps_org(org: str) -> str:
    return f"{org}/steps"  # No org's own name has a slash.


def steps_prefix(work_id: bytes) -> bytes:
    return work_id[:1] + digest("steps", work_id)[: STEPS_PREFIX_BYTES - 1]


def read_steps(tx: Transaction, org: str, work_id: bytes) -> list[KeyRow]:
    return tx.keys.find(steps_org(org), steps_prefix(work_id), 2 * MAX_STEPS)


def place_of(row: KeyRow) -> Place:
    _, name, number = decode_label(row.label)
    return Place(name, int(number))


class Journal:
    """Concurrent steps may come in another order each time, so arguments tell them apart."""

    def __init__(
        self, store: Store, org: str, work_id: bytes, policy: KeyPolicy, *, resumed: bool
    ) -> None:
        self.org = steps_org(org)
        self.prefix = steps_prefix(work_id)
        #: The work's own.
        self.policy = policy
        #: The attempts at steps that have not ended.
        self.running: set[object] = set()
        self.calls = 0
        self._read = (lambda tx: read_steps(tx, org, work_id)) if resumed else None
        self._store = store
        self._lock = threading.Lock()
        #: Places that belong to a call with this name and fingerprint, should it come.
        self._kept: dict[tuple[str, bytes], list[Place]] = defaultdict(list)
        #: Where an earlier attempt has a step that this one has not called yet.
        self._unmet: set[Place] = set()
        #: Where a step may have taken effect, in an earlier attempt and in this one.
        self._earlier: set[Place] = set()
        self._used: set[Place] = set()
        self._last_number: dict[str, int] = defaultdict(int)
        self._moved_at = 0.0

    def id_of(self, place: Place) -> bytes:
        return self.prefix + digest(place.name, place.number)[: DIGEST_BYTES - STEPS_PREFIX_BYTES]

    async def take(self, name: str, fingerprint: bytes) -> Place:
        """The place for a call. Raises `KeyReused` if an earlier attempt had another call there."""
        await self._recall()
        if self.calls >= MAX_STEPS:
            raise ConfigurationError(
                f"One piece of work may call {MAX_STEPS:,} steps. Give each item a key of its own."
            )
        self._moved_at = time.monotonic()
        patience = min(self.policy.wait_ms / 1000, _PATIENCE_SECONDS)
        while not (place := self._try_to_take(name, fingerprint)):
            await waiting.sleep(_POLL_SECONDS)
            if self._has_running_besides(name):
                self._moved_at = time.monotonic()
            elif time.monotonic() > self._moved_at + patience:
                raise KeyReused(
                    f"The step {name!r} has other arguments than in an earlier attempt at this "
                    "work, so it did not run. Compute whatever may change inside a step, or leave "
                    "it out with ignore=."
                )
        return place

    def give_back(self, place: Place, fingerprint: bytes) -> None:
        """Nothing happened there, so a repeat of that call takes the same place."""
        with self._lock:
            self._used.discard(place)
            self._kept[place.name, fingerprint].append(place)

    async def has_effects(self, inside: str) -> bool:
        """Whether any step whose name opens like this may have taken effect, in any attempt."""
        await self._recall()
        with self._lock:
            return any(place.name.startswith(inside) for place in chain(self._earlier, self._used))

    async def drain(self) -> bool:
        """Wait for steps that outlive their work, as under a `gather` that failed."""
        deadline = time.monotonic() + self.policy.wait_ms / 1000
        while self.running and time.monotonic() < deadline:
            await waiting.sleep(_POLL_SECONDS)
        return not self.running

    def _has_running_besides(self, name: str) -> bool:
        """A step that this one is inside cannot end before it."""
        return len(self.running) > name.count(INSIDE)

    def _try_to_take(self, name: str, fingerprint: bytes) -> Place | None:
        with self._lock:
            if kept := self._kept.get((name, fingerprint)):
                place = kept.pop()
                self._unmet.discard(place)
            else:
                place = Place(name, self._last_number[name] + 1)
                while place in self._earlier and place not in self._unmet:
                    place = Place(name, place.number + 1)
                if place in self._unmet:
                    return None
                self._last_number[name] = place.number
            self._used.add(place)
            self.calls += 1
            return place

    async def _recall(self) -> None:
        if read := self._read:
            earlier = {place_of(row): row.fingerprint for row in await self._store.read(read)}
            with self._lock:
                if self._read is read:
                    self._unmet, self._earlier = set(earlier), set(earlier)
                    for place in sorted(earlier, key=lambda place: -place.number):
                        self._kept[place.name, earlier[place]].append(place)
                    self._read = None
