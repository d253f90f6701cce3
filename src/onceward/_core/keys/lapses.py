"""A lease that ran out while the store was away says nothing about its owner."""

import time
from collections.abc import Iterable

from msgspec import Struct

from onceward._base import waiting
from onceward._base.errors import InProgress
from onceward._core.keys.commands import RENEW
from onceward._core.keys.details import decode_details, encode_details
from onceward._core.keys.renewer import RENEWALS_PER_LEASE
from onceward._core.keys.warnings import warn_unknown
from onceward._store.contract import Mode, Transaction
from onceward._store.store import MAX_SILENCE_SECONDS, Command, Store
from onceward._store.tables.keys import Claim, KeyScan, Lease

_SHORTEST_CHANCE_SECONDS = 0.5
#: As long as an owner waits for a reply, before it tries a new connection.
_LONGEST_CHANCE_SECONDS = 10.0
_PROBE_SECONDS = 0.1
_MOST_WATCHED = 1000
_LOST = "Its process died, hung or lost the store, so its lease ran out."


async def let_owner_renew(store: Store, claim: Claim) -> None:
    """Return once the store has taken writes for long enough that a live owner has renewed.

    `claim` is our own, for the same key. A process that has been using the store knows at once.
    """
    if await store.read(lambda tx: tx.clock_setting()) != (0, None):
        return  # A test has moved the clock, to make the lease lapse.
    renewal = claim.lease_ms / 1000 / RENEWALS_PER_LEASE
    chance = min(max(renewal, _SHORTEST_CHANCE_SECONDS), _LONGEST_CHANCE_SECONDS)
    began = time.monotonic()
    # An outage that is long enough for a short lease may have fallen between two of our calls.
    not_before = began if 2 * renewal <= MAX_SILENCE_SECONDS else float("-inf")
    while time.monotonic() < began + 2 * _LONGEST_CHANCE_SECONDS:
        # We do not hold the key, so this changes nothing. But it takes the way that a renewal does.
        await store.submit(RENEW, [Lease(claim.id, claim.owner, 0)])
        if time.monotonic() - max(store.steady_since, not_before) >= chance:
            return
        record = await store.read(lambda tx: tx.keys.get(claim.id))
        if record is None or not record.lapsed:
            return
        await waiting.sleep(_PROBE_SECONDS)
    raise InProgress(
        "The store has been failing, so the first attempt with this idempotency key may still be "
        "running. Retry shortly with the same key."
    )


class Lapse(Struct, frozen=True):
    org: str
    id: bytes
    label: bytes
    owner: int


async def declare_lost(store: Store, lapse: Lapse) -> None:
    """Give the key its cause. Whoever does that warns of it, and nobody need wait for it again."""
    if details := await store.submit(_DECLARE, lapse):
        warn_unknown(lapse.org, lapse.label, decode_details(details))


def _declare(tx: Transaction, lapses: list[Lapse]) -> list[bytes | None]:
    declared: list[bytes | None] = []
    for lapse in lapses:
        record = tx.keys.get(lapse.id)
        stored = None
        if record and record.lapsed and not (details := decode_details(record.details)).cause:
            details.cause = _LOST
            stored = encode_details(details)
        declared.append(stored if stored and tx.keys.amend(lapse.id, lapse.owner, stored) else None)
    return declared


_DECLARE = Command(_declare, Mode.STATEMENTS)


class LapseWatch:
    """Finds the keys of dead processes that no client comes back for, so that the log has them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: set[Lapse] = set()
        self._seen_at = 0.0

    def look(self, orgs: Iterable[str]) -> None:
        """A key is declared lost if it was lapsed at the last look too, with no outage between."""
        lapses = waiting.run_blocking(self._store.read(lambda tx: _undeclared(tx, orgs)))
        if self._store.steady_since <= self._seen_at:
            for lapse in lapses & self._seen:
                waiting.run_blocking(declare_lost(self._store, lapse))
        self._seen, self._seen_at = lapses, time.monotonic()


def _undeclared(tx: Transaction, orgs: Iterable[str]) -> set[Lapse]:
    return {
        Lapse(org, row.id, row.label, row.owner)
        for org in orgs
        for _, row in tx.keys.browse(KeyScan(org, "unknown", _MOST_WATCHED)).rows
        if not decode_details(row.details).cause
    }
