"""Finds a CSV file's header, and with it the delimiter and the meaning of each column."""

import csv
import io
import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from onceward.errors import InvalidInput

REQUIRED = ("transaction_id", "customer_id", "event_type", "timestamp")
#: Only an export has this column. It is not imported, since customers are matched on reading.
MATCHED = "matched_customer_id"
#: A JSON object, which keeps the types that cells do not have.
PROPERTIES = "properties"

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_OWN_COLUMNS = {name.replace("_", ""): name for name in (*REQUIRED, MATCHED, PROPERTIES)}


class Header(NamedTuple):
    delimiter: str
    #: How many lines it and the title above it take.
    lines: int
    cells: list[str]
    #: Our own columns in their usual spelling, and the properties' names.
    names: list[str]

    @property
    def padded(self) -> bool:
        """Whether the file has a space after each delimiter."""
        return all(cell.startswith(" ") for cell in self.cells[1:] if cell)


def find_header(head: str) -> Header:
    fewest_missing = list(REQUIRED)
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter)
        with suppress(csv.Error):
            for cells in islice(reader, _MAX_TITLE_ROWS):
                names = [_name_of(cell, place) for place, cell in enumerate(cells, 1)]
                if not (missing := [name for name in REQUIRED if name not in names]):
                    if not cells[names.index("timestamp")].islower():
                        names = list(map(_without_capitals, names))
                    _check_distinct(names)
                    return Header(delimiter, reader.line_num, cells, names)
                fewest_missing = min(fewest_missing, missing, key=len)
    raise InvalidInput(
        f"The file has no header with the column{'s' * (len(fewest_missing) > 1)} "
        f"{', '.join(fewest_missing)}. A CSV file needs {', '.join(REQUIRED)}. "
        "If this is not CSV, name its --format."
    )


def _name_of(cell: str, place: int) -> str:
    name = cell.strip().strip('"')
    return _OWN_COLUMNS.get(re.sub(r"[\W_]", "", name).lower(), name or f"column_{place}")


def _without_capitals(name: str) -> str:
    """Beside `Timestamp`, the capital of `Region` is only style. That of `inputTokens` is not."""
    return name.lower() if name.isupper() or name[1:].islower() or name.istitle() else name


def _check_distinct(names: list[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InvalidInput(f"The header has two columns called {name!r:.60}. Rename one.")
        seen.add(name)
