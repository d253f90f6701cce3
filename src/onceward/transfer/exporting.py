"""Writes events out in feed order. Properties pass through as the bytes that were stored."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from onceward.events.scan import Scan, Selection
from onceward.instance import Onceward
from onceward.transfer.cells import escaped
from onceward.transfer.csv_header import MATCHED, PROPERTIES, REQUIRED
from onceward.waiting import run_blocking

ExportFormat = Literal["jsonl", "csv"]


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


class Export:
    """The file's bytes, a page at a time. Events accepted after it was made are left out."""

    def __init__(self, once: Onceward, selection: Selection, format: ExportFormat) -> None:
        self.count = 0
        self.position = 0
        self.scan: Scan[_Row] = once.events.scan(selection, _decode)
        self._once = once
        self._format = format

    def __iter__(self) -> Iterator[bytes]:
        if self._format == "csv":
            # Without the mark, Excel reads the file in the local code page.
            yield f"\ufeff{','.join([*REQUIRED, MATCHED, PROPERTIES])}\r\n".encode()
        while self.position < self.scan.end:
            rows, self.position = run_blocking(
                self._once.store.read(lambda tx: self.scan.page(tx, self.position))
            )
            owner_of = self._once.customers.match({row.customer_id for row in rows}).get
            for row in rows:
                row.matched_customer_id = owner_of(row.customer_id)
            self.count += len(rows)
            yield _as_csv(rows) if self._format == "csv" else _as_lines(rows)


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
