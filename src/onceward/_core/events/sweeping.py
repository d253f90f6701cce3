"""What the events of every org need from time to time: adding up, and deleting."""

from functools import partial

from onceward._base.times import MINUTE_MS
from onceward._core.events.dead_letters import find_settled
from onceward._core.events.totalling import Totaller
from onceward._store.contract import Transaction
from onceward._store.store import Store

#: Few enough that live traffic hardly waits behind them.
_CHUNKS = 8
#: A writer judges an event's age when it begins. Its id must not be swept before that writer ends.
_GRACE_MS = 5 * MINUTE_MS


class EventSweeper:
    def __init__(self, store: Store, retention_ms: int | None) -> None:
        self.totaller = Totaller(store)
        self._store = store
        self._retention_ms = retention_ms
        self._letters_seen = ("", 0)

    async def sweep_some(self) -> dict[str, int]:
        """Says how many chunks lost their ids, and how many were deleted."""
        write, retention_ms = self._store.write, self._retention_ms
        await self._sweep_letters()
        swept = {
            "event_id_chunks": await write(
                lambda tx: tx.events.sweep_ids(tx.now - _GRACE_MS, _CHUNKS)
            )
        }
        if retention_ms:
            swept["event_chunks"] = await write(
                lambda tx: tx.events.sweep_events(tx.now - retention_ms, _CHUNKS)
            )
        return swept

    async def _sweep_letters(self) -> None:
        def delete(tx: Transaction) -> None:
            for org, numbers in settled.items():
                tx.dead_letters.delete(org, numbers)

        look = partial(find_settled, after=self._letters_seen)
        settled, self._letters_seen = await self._store.read(look)
        if settled:
            await self._store.write(delete)
