"""Events from CSV. The work is done a column at a time, and by the row only to name a fault."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, islice, repeat
from typing import Any

from onceward import jsontext
from onceward.errors import InvalidInput
from onceward.events.batch import MAX_BATCH
from onceward.events.model import MAX_ID_LENGTH, MAX_NAME_LENGTH, Event
from onceward.mechanism import check_text
from onceward.transfer.cells import DecimalMark, unescaped, with_plain_numbers
from onceward.transfer.csv_header import MATCHED, PROPERTIES, Header, find_header
from onceward.transfer.rows import Refusal, Rows, rows_of
from onceward.transfer.source import MAX_ROW_CHARS, Source
from onceward.transfer.timestamps import Timestamps

_object = jsontext.Reader[Any](dict[str, Any] | None)  # type: ignore[arg-type]

#: What Excel makes of a long numeric id. Many different ids would become the same one.
_ROUNDED_ID = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+")
_SPACE_FOR_T = re.compile(r"(?<=^[0-9]{4}-[0-9]{2}-[0-9]{2}) (?=[0-9])")


def read_csv(source: Source, timestamps: Timestamps, mark: DecimalMark | None) -> Iterator[Rows]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    header = find_header(source.head)
    blocks = source.blocks(whole_lines=True)
    text = chain.from_iterable(io.StringIO(block, newline="") for block in blocks)
    reader = csv.reader(
        islice(text, header.lines, None),
        delimiter=header.delimiter,
        skipinitialspace=header.padded,
        strict=True,
    )
    first = header.lines + 1
    line, more = first, True
    while more:
        rows, lines, refusals = [], [], []
        block = max(source.blocks_read, 1)
        try:
            for row in reader:
                rows.append(row)
                lines.append(line)
                line = first + reader.line_num
                if source.blocks_read > block or len(rows) == MAX_BATCH:
                    break
            else:
                more = False
        except csv.Error as error:
            start, line = line, first + reader.line_num
            extent = f" It runs to line {line - 1}, all of which is left out." * (line - start > 1)
            refusals.append(Refusal(start, f"A quote in the row is out of place: {error}.{extent}"))
        yield rows_of(*_Table(header, rows, lines, refusals).events(mark), timestamps)


class _Table:
    """Some rows of the file."""

    def __init__(
        self, header: Header, rows: list[list[str]], lines: list[int], refusals: list[Refusal]
    ) -> None:
        self._header = header
        self._refusals = refusals
        #: Why a row is refused, by its index.
        self._faults: dict[int, str] = {}
        if set(map(len, rows)) != {len(header.names)} or not self._all_hold_events(rows):
            rows, lines = self._tidied(rows, lines)
        self._lines = lines
        self._columns: dict[str, Sequence[str]] = dict(
            zip(header.names, zip(*rows, strict=True), strict=False)
        )
        self._exported = self._columns.pop(MATCHED, None) is not None

    def events(self, mark: DecimalMark | None) -> tuple[list[Event], list[int], list[Refusal]]:
        if not self._lines:
            return [], [], self._refusals
        ids = self._names("transaction_id", MAX_ID_LENGTH)
        customers = self._names("customer_id", MAX_NAME_LENGTH)
        types = self._names("event_type", MAX_NAME_LENGTH)
        timestamps = self._timestamps()
        events = list(map(Event, ids, customers, types, timestamps, self._properties(mark)))
        lines = self._lines
        if faults := self._faults:
            self._refusals += [Refusal(lines[index], cause) for index, cause in faults.items()]
            sound = [index not in faults for index in range(len(lines))]
            events, lines = list(compress(events, sound)), list(compress(lines, sound))
        return events, lines, self._refusals

    def _all_hold_events(self, rows: list[list[str]]) -> bool:
        """An empty row or a second header would show in any one required column."""
        place = self._header.names.index("event_type")
        types = {kind.strip() for kind in {row[place] for row in rows}}
        return types.isdisjoint(["", self._header.cells[place].strip()])

    def _tidied(self, rows: list[list[str]], lines: list[int]) -> tuple[list[list[str]], list[int]]:
        width = len(self._header.names)
        heading = "".join(self._header.cells).strip()
        kept, kept_lines = [], []
        for row, line in zip(rows, lines, strict=True):
            if "".join(row).strip(" \t\ufeff\x1a\xa0") in ("", heading):
                continue
            if len(row) > width and "".join(row[width:]).strip():
                cause = f"The row has {len(row)} cells and the header has {width}."
                self._refusals.append(Refusal(line, f"{cause} Quote cells that hold a delimiter."))
            else:  # Spreadsheets may leave off the empty cells at the end of a row.
                kept.append(row if len(row) == width else (row + [""] * width)[:width])
                kept_lines.append(line)
        return kept, kept_lines

    def _names(self, name: str, max_length: int) -> Sequence[str]:
        column = self._columns.pop(name)
        column = unescaped(column) if self._exported else list(map(str.strip, column))
        if not all(column) or max(map(len, column)) > max_length:
            for index, cell in enumerate(column):
                try:
                    check_text(name, cell, max_length)
                except InvalidInput as fault:
                    self._faults.setdefault(index, str(fault) if cell else f"{name} is empty.")
        if not self._exported and "E+" in "".join(column):
            for index, cell in enumerate(column):
                if _ROUNDED_ID.fullmatch(cell):
                    self._faults.setdefault(
                        index,
                        f"A spreadsheet has rounded the {name} to {cell}. "
                        "Load that column as text, and save the file again.",
                    )
        return column

    def _timestamps(self) -> Sequence[str]:
        column = self._columns.pop("timestamp")
        if self._exported or " " not in "".join(column):
            return column
        return [_SPACE_FOR_T.sub("T", cell.strip()) for cell in column]

    def _properties(self, mark: DecimalMark | None) -> Sequence[dict[str, Any] | None]:
        given = self._objects() if PROPERTIES in self._columns else None
        if not self._columns:
            return given or [None] * len(self._lines)
        names = list(self._columns)
        columns = [
            with_plain_numbers(list(map(str.strip, column)), self._lines, mark)
            for column in self._columns.values()
        ]
        properties: list[dict[str, Any] | None]
        cells = map(zip, repeat(names), zip(*columns, strict=True))
        if all(map(all, columns)):
            properties = list(map(dict, cells))
        else:  # An empty cell is a property that the event does not have.
            properties = [{name: cell for name, cell in row if cell} or None for row in cells]
        if given:
            return [
                (packed or {}) | own if own else packed
                for packed, own in zip(given, properties, strict=True)
            ]
        return properties

    def _objects(self) -> list[dict[str, Any] | None]:
        texts = [cell.strip().encode() or b"null" for cell in self._columns.pop(PROPERTIES)]
        with suppress(ValueError):
            jsontext.check_depth(b"[[%b]]" % b"".join(texts))  # As deep as they are in a batch.
            return list(map(_object.trusted, texts))
        objects = []
        for index, text in enumerate(texts):
            try:
                jsontext.check_depth(b"[[%b]]" % text)
                objects.append(_object.parse(text))
            except InvalidInput as fault:
                objects.append(None)
                self._faults.setdefault(index, f"properties must be a JSON object. {fault}")
        return objects
