"""Waits until nothing can change what was known at a time.

A write counts from when its transaction began, so one that is still open can change the past.
"""

import time

from onceward._base.errors import InvalidInput, StoreUnavailable
from onceward._base.times import from_ms
from onceward._base.waiting import sleep
from onceward._store.store import Store

#: A caller's clock may be this far ahead of the store's.
_MAX_AHEAD_MS = 5000
#: The store ends a transaction of ours long before this.
_LONGEST_WRITE_MS = 600_000
_MAX_WAIT_SECONDS = 30
_POLL_SECONDS = 0.01


async def wait_until_final(store: Store, as_of: int) -> None:
    now = await store.read(lambda tx: tx.now)
    if as_of > now + _MAX_AHEAD_MS:
        raise InvalidInput(
            f"as_of is after the store's time of {from_ms(now):%Y-%m-%dT%H:%M:%SZ}, so its totals "
            "can still change. Ask once it has passed, or leave it out to get the totals so far."
        )
    if as_of < now - _LONGEST_WRITE_MS:
        return
    if as_of >= now:
        await sleep((as_of - now + 1) / 1000)
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    earlier = await store.write(lambda tx: tx.events.other_writers())
    while earlier:
        if time.monotonic() > deadline:
            raise StoreUnavailable("A write that began before as_of has not ended. Retry shortly.")
        await sleep(_POLL_SECONDS)
        earlier &= await store.read(lambda tx: tx.events.other_writers())
