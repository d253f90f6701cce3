"""A lease that ran out while the store was away says nothing about its owner."""

import time

from onceward import waiting
from onceward.errors import InProgress
from onceward.keys.keeper import RENEWALS_PER_LEASE
from onceward.keys.steps import RENEW
from onceward.store.store import MAX_SILENCE_SECONDS, Store
from onceward.store.tables.keys import Claim, Lease

_SHORTEST_CHANCE_SECONDS = 0.5
#: As long as an owner waits for a reply, before it tries a new connection.
_LONGEST_CHANCE_SECONDS = 10.0
_PROBE_SECONDS = 0.1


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
