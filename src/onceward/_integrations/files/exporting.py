"""Writes events out in feed order. Properties pass through as the bytes that were stored."""

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import IO, Literal

import msgspec

from onceward._base.errors import InvalidInput
from onceward._base.waiting import run_blocking
from onceward._core.events.scan import Scan
from onceward._core.events.selection import Selection
from onceward._core.instance import Onceward, internals
from onceward._integrations.files.cells import escaped
from onceward._integrations.files.layout import MATCHED, PROPERTIES, REQUIRED
from onceward._integrations.files.reading import needing

ExportFormat = Literal["jsonl", "csv", "parquet"]

_BY_SUFFIX: dict[str, ExportFormat] = {".csv": "csv", ".parquet": "parquet", ".pq": "parquet"}
_NOT_WRITTEN = {
    *(".xlsx", ".xlsm", ".xls", ".ods", ".tsv", ".xml", ".avro", ".orc", ".arrow", ".feather"),
    *(".zip", ".zst", ".bz2", ".xz"),
}


class _Row(msgspec.Struct, omit_defaults=True, gc=False):
    transaction_id: str
    customer_id: str
    event_type: str
    timestamp: str
    properties: msgspec.Raw = msgspec.Raw()
    #: Always set, so that an unmatched event says null.
    matched_customer_id: str | None = ""


_decode = msgspec.json.Decoder(list[_Row]).decode
_as_lines = msgspec.json.Encoder().encode_lines


def format_for(path: PurePath | None) -> ExportFormat:
    """The format that a file's name promises."""
    suffix = PurePath(path.name.lower().removesuffix(".gz")).suffix if path else ""
    if suffix in _NOT_WRITTEN:
        raise InvalidInput(
            f"An export cannot be written as {suffix}. Name a .csv file, which spreadsheets open, "
            "or a .parquet or .jsonl file. Add .gz to have it gzipped."
        )
    return _BY_SUFFIX.get(suffix, "jsonl")


class Export:
    """Events accepted after it was made are left out."""

    def __init__(self, once: Onceward, selection: Selection) -> None:
        self.count = 0
        self.position = 0
        self.scan = run_blocking(
            internals(once).store.read(lambda tx: Scan(tx, once.org_name, selection, _decode))
        )
        self._once = once

    def write(self, file: IO[bytes], format: ExportFormat, on_page: Callable[[], None]) -> None:
        pages = self._pages(on_page)
        if format == "parquet":
            with needing("parquet"):
                from onceward._integrations.files.parquet_files import write_parquet
            write_parquet(pages, file)
            return
        if format == "csv":
            # Without the mark, Excel reads the file in the local code page.
            file.write(f"\ufeff{','.join([*REQUIRED, MATCHED, PROPERTIES])}\r\n".encode())
        for rows in pages:
            file.write(_as_csv(rows) if format == "csv" else _as_lines(rows))

    def _pages(self, on_page: Callable[[], None]) -> Iterator[list[_Row]]:
        while self.position < self.scan.end:
            rows, self.position = run_blocking(
                internals(self._once).store.read(lambda tx: self.scan.page(tx, self.position))
            )
            owner_of = self._once.customers.match({row.customer_id for row in rows}).get
            for row in rows:
                row.matched_customer_id = owner_of(row.customer_id)
            self.count += len(rows)
            yield rows
            on_page()


def _as_csv(rows: list[_Row]) -> bytes:
    """By the column, which is several times as fast as the csv module."""
    if not rows:
        return b""
    # Stored JSON has no line breaks of its own, and an object cannot be taken for a formula.
    # A semicolon could start a cell in some spreadsheets, so it is written as an escape.
    packed = b"\n".join([row.properties for row in rows]).decode()
    objects = packed.replace('"', '""').replace(";", "\\u003b").split("\n")
    columns = (
        _cells([row.transaction_id for row in rows]),
        _cells([row.customer_id for row in rows]),
        _cells([row.event_type for row in rows]),
        [row.timestamp for row in rows],
        [row.matched_customer_id or "" for row in rows],
        [text and f'"{text}"' for text in objects],
    )
    return ("\r\n".join(map(",".join, zip(*columns, strict=True))) + "\r\n").encode()


def _cells(column: list[str]) -> list[str]:
    column = escaped(column)
    text = "".join(column)
    if any(special in text for special in ',;\t"\r\n'):
        return ['"{}"'.format(cell.replace('"', '""')) for cell in column]
    return column
