"""For tests: move a store's clock instead of sleeping."""

from datetime import datetime

from onceward._base.times import Duration, duration_ms, from_ms, to_ms
from onceward._base.waiting import run_blocking
from onceward._core.instance import Onceward, internals
from onceward._store.contract import Transaction


class Clock:
    """The clock of a store. Every process that uses the store sees it move."""

    def __init__(self, once: Onceward) -> None:
        self._store = internals(once).store

    def now(self) -> datetime:
        """The store's time."""
        return from_ms(run_blocking(self._store.read(lambda tx: tx.now)))

    def freeze(self, moment: datetime | None = None) -> datetime:
        """Hold the clock at a moment, by default the present one."""
        at = to_ms(moment or self.now())
        run_blocking(self._store.write(lambda tx: tx.set_clock(0, at)))
        return from_ms(at)

    def advance(self, duration: Duration) -> None:
        """Jump ahead. A frozen clock stays frozen."""
        jump = duration_ms("duration", duration, at_least_ms=0)

        def move(tx: Transaction) -> None:
            offset, frozen_at = tx.clock_setting()
            tx.set_clock(offset + jump, None if frozen_at is None else frozen_at + jump)

        run_blocking(self._store.write(move))
