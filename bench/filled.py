"""Stores that already hold something."""

import sys

import psycopg

from bench import in_process
from bench.rows import Sample
from bench.stage import Stage, Store

_LONGEST_FILL_SECONDS = 2 * 3600


class Filled:
    """A store that is filled when first needed, and then kept for later rounds and rows.

    `what` is a subject in `fill`.
    """

    def __init__(self, kind: str, what: str, count: int) -> None:
        self.kind, self.what, self.count = kind, what, count
        self._store: Store | None = None
        self.figures: Sample = {}

    def __call__(self, stage: Stage) -> Store:
        if self._store is None:
            if self.count >= 1_000_000:
                print(f"Filling {self.kind} with {self.count:,} {self.what}", file=sys.stderr)
            store = stage.stack.enter_context(stage.store(self.kind))
            subject, options = f"fill:{self.what}", {"count": self.count}
            fill = in_process.measure(
                subject, lambda _: store, options, False, stage, _LONGEST_FILL_SECONDS
            )
            self.figures = {"filled_a_second": fill["rate"]}
            if self.kind == "postgres":  # A store that grew over weeks owes no such work.
                with psycopg.connect(store.url, autocommit=True) as connection:
                    connection.execute("VACUUM ANALYZE")
                    connection.execute("CHECKPOINT")
            self._store = store
        return self._store
