"""Imports a file. Every row carries its id, so running an import again stores nothing twice."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from onceward.events.batch import Batch
from onceward.events.sifting import Sifted
from onceward.transfer.cells import DecimalMark
from onceward.transfer.csv_files import read_csv
from onceward.transfer.json_files import read_document, read_lines
from onceward.transfer.rows import Refusal, Rows
from onceward.transfer.source import Source
from onceward.transfer.timestamps import DateOrder, Timestamps

Format = Literal["jsonl", "json", "csv"]


def read_file(
    source: Source,
    name: str = "",
    *,
    format: Format | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
) -> Iterator[Rows]:
    timestamps = Timestamps(timezone, date_order)
    if not source.head.strip():
        return read_lines(source, timestamps)
    match format or _format_of(name, source.head.lstrip()):
        case "csv":
            return read_csv(source, timestamps, decimal_mark)
        case "json":
            return read_document(source, timestamps)
    return read_lines(source, timestamps)


def _format_of(name: str, head: str) -> Format:
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return "csv"
    first_line = head.partition("\n")[0].rstrip()
    if head.startswith("[") or first_line == "{":
        return "json"
    if head.startswith("{") or suffix in (".jsonl", ".ndjson"):
        return "jsonl"
    return "json" if suffix == ".json" else "csv"


@dataclass
class Counts:
    accepted: int = 0
    duplicates: int = 0
    refused: int = 0

    @property
    def rows(self) -> int:
        return self.accepted + self.duplicates + self.refused

    def __str__(self) -> str:
        return (
            f"{self.accepted:,} accepted, {self.duplicates:,} duplicate, {self.refused:,} refused"
        )


class Import:
    def __init__(
        self, store: Callable[[Batch], Sifted], on_batch: Callable[[list[Refusal]], None]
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
        sifted = self._store(rows.batch) if rows.batch.events else Sifted(0, 0, {})
        late = [Refusal(rows.lines[index], cause) for index, cause in sifted.refused.items()]
        refusals = sorted(rows.refusals + late)
        self.counts.accepted += sifted.accepted
        self.counts.duplicates += sifted.duplicates
        self.counts.refused += len(refusals)
        self._on_batch(refusals)
