"""Makes events of a file's rows, a column at a time, and by the row only to name a fault."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import compress, repeat
from typing import Any

from onceward._base import jsontext
from onceward._base.errors import InvalidInput
from onceward._core.events.model import MAX_ID_LENGTH, MAX_NAME_LENGTH, Event
from onceward._core.mechanism import check_text
from onceward._integrations.files.cells import unescaped
from onceward._integrations.files.layout import PROPERTIES, Column, Layout
from onceward._integrations.files.numbers import Numbers
from onceward._integrations.files.rows import Parsed, Refusal

_Properties = dict[str, Any] | None

_object = jsontext.Reader[Any](_Properties)  # type: ignore[arg-type]

#: What Excel makes of a long numeric id. Many different ids would become the same one.
_ROUNDED_ID = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+")
#: A whole number with a fraction's form has been a float, which keeps no more digits than this.
_FLOAT_DIGITS = 15
_SPACE_FOR_T = re.compile(r"(?<=^[0-9]{4}-[0-9]{2}-[0-9]{2}) (?=[0-9])")


class Table:
    """Some rows of a file. A cell holds any JSON value, and None if it is empty."""

    def __init__(
        self,
        layout: Layout,
        columns: Sequence[Column],
        lines: Sequence[int],
        numbers: Numbers | None = None,
    ) -> None:
        """`numbers` is given for a spreadsheet, whose text people have typed and is tidied."""
        self._layout = layout
        self._columns = columns
        self._lines = lines
        self._numbers = numbers
        self._is_typed = numbers is not None and not layout.is_export
        #: Why a row is refused, by its index.
        self._faults: dict[int, str] = {}

    def events(self) -> Parsed:
        if not self._lines:
            return Parsed([], [], [])
        ids = self._names("transaction_id", MAX_ID_LENGTH)
        customers = self._names("customer_id", MAX_NAME_LENGTH)
        types = self._names("event_type", MAX_NAME_LENGTH)
        events = list(map(Event, ids, customers, types, self._timestamps(), self._properties()))
        if not self._faults:
            return Parsed(events, self._lines, [])
        sound = [index not in self._faults for index in range(len(events))]
        refusals = [Refusal(self._lines[index], cause) for index, cause in self._faults.items()]
        return Parsed(list(compress(events, sound)), list(compress(self._lines, sound)), refusals)

    def _field(self, name: str) -> Column:
        return self._layout.fields[name].of(self._columns, len(self._lines))

    def _texts(self, name: str) -> Sequence[str]:
        column = self._field(name)
        if set(map(type, column)) != {str}:
            column = [self._text(name, index, cell) for index, cell in enumerate(column)]
        return list(map(str.strip, column)) if self._is_typed else column

    def _text(self, name: str, index: int, cell: object) -> str:
        if cell is None or type(cell) in (str, int):
            return "" if cell is None else str(cell)
        if not isinstance(cell, Decimal):
            cause = f"{name} must be text or a number, not {jsontext.encode(cell).decode():.60}."
        elif name == "timestamp":
            return f"{cell:f}"
        elif cell.adjusted() < _FLOAT_DIGITS:
            return str(int(cell) if cell == int(cell) else cell)
        else:
            cause = f"The {name} {cell} may have been rounded. Save that column as text."
        self._faults.setdefault(index, cause)
        return ""

    def _names(self, name: str, max_length: int) -> Sequence[str]:
        column = self._texts(name)
        if self._numbers and self._layout.is_export:
            column = unescaped(column)
        if not all(column) or max(map(len, column)) > max_length:
            for index, cell in enumerate(column):
                try:
                    check_text(name, cell, max_length)
                except InvalidInput as fault:
                    self._faults.setdefault(index, str(fault) if cell else f"{name} is empty.")
        if self._is_typed and "E+" in "".join(column):
            for index, cell in enumerate(column):
                if _ROUNDED_ID.fullmatch(cell):
                    self._faults.setdefault(
                        index,
                        f"A spreadsheet has rounded the {name} to {cell}. "
                        "Load that column as text, and save the file again.",
                    )
        return column

    def _timestamps(self) -> Sequence[str]:
        column = self._texts("timestamp")
        if self._is_typed and " " in "".join(column):
            return [_SPACE_FOR_T.sub("T", cell) for cell in column]
        return column

    def _properties(self) -> Sequence[_Properties]:
        given = self._objects() if PROPERTIES in self._layout.fields else [None] * len(self._lines)
        if not self._layout.properties:
            return given
        names = [name for name, _ in self._layout.properties]
        columns = [
            self._values(name, pick.of(self._columns, len(self._lines)))
            for name, pick in self._layout.properties
        ]
        rows = map(zip, repeat(names), zip(*columns, strict=True))
        if len(set(names)) == len(names) and not any(given):
            if all(map(all, columns)):
                return list(map(dict, rows))
            return [{name: cell for name, cell in row if cell is not None} or None for row in rows]
        return [self._merged(index, given[index], row) for index, row in enumerate(rows)]

    def _values(self, name: str, column: Column) -> Column:
        if self._numbers is None:
            return column
        cells = [(cell.strip() or None) if type(cell) is str else cell for cell in column]
        return self._numbers.plain(name, cells, self._lines)

    def _merged(self, index: int, given: _Properties, row: "zip[tuple[str, Any]]") -> _Properties:
        merged = dict(given or {})
        for name, cell in row:
            if cell is None:
                continue
            if merged.get(name) is None:
                merged[name] = cell
            elif str(merged[name]) != str(cell):
                cause = f"The row gives the property {name!r:.60} two different values."
                self._faults.setdefault(index, cause)
        return merged or given

    def _objects(self) -> Sequence[_Properties]:
        column = self._field(PROPERTIES)
        if set(map(type, column)) <= {dict, type(None)}:
            return column
        texts = [
            (cell.strip().encode() or b"null") if type(cell) is str else jsontext.encode(cell)
            for cell in column
        ]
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
