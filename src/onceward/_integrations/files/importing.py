"""Imports a file. Every row carries its id, so running an import again stores nothing twice."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from onceward._core.events.batch import Batch
from onceward._core.events.partial import PartialResult
from onceward._integrations.files.rows import Refusal, Rows


@dataclass
class Counts:
    accepted: int = 0
    duplicates: int = 0
    refused: int = 0
    #: A part of the duplicates.
    conflicts: int = 0

    @property
    def rows(self) -> int:
        return self.accepted + self.duplicates + self.refused

    def __str__(self) -> str:
        return (
            f"{self.accepted:,} accepted, {self.duplicates:,} duplicate, {self.refused:,} refused"
        )


class Import:
    def __init__(
        self, store: Callable[[Batch], PartialResult], on_batch: Callable[[list[Refusal]], None]
    ) -> None:
        """`on_batch` is told of each batch once it is durable, with its refusals in line order."""
        self.counts = Counts()
        self._store = store
        self._on_batch = on_batch

    def run(self, batches: Iterator[Rows]) -> None:
        # The next batch is parsed while this one commits. Only one commits at a time, so the first
        # copy of an id in the file is the one that wins.
        committing: Future[None] | None = None
        with ThreadPoolExecutor(1, "onceward-import") as committer:
            try:
                for rows in batches:
                    if committing:
                        committing.result()
                    committing = committer.submit(self._commit, rows)
            finally:
                if committing:
                    committing.result()

    def _commit(self, rows: Rows) -> None:
        result = self._store(rows.batch) if rows.batch.events else PartialResult(0, 0)
        late = [Refusal(rows.lines[index], cause) for index, cause in result.refused.items()]
        refusals = sorted(rows.refusals + late)
        self.counts.accepted += result.accepted
        self.counts.duplicates += result.duplicates
        self.counts.conflicts += result.conflicts
        self.counts.refused += len(refusals)
        self._on_batch(refusals)
