"""What CSV files and workbooks share: a header somewhere near the top, and untidy rows below."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from onceward._integrations.files.layout import REQUIRED, Layout
from onceward._integrations.files.numbers import Numbers
from onceward._integrations.files.rows import Parsed, Refusal
from onceward._integrations.files.table import Table

_MAX_TITLE_ROWS = 50
_BLANKS = " \t\ufeff\x1a\xa0"


class Header(NamedTuple):
    layout: Layout
    cells: Sequence[str]
    #: The last line that it takes.
    line: int

    @property
    def rank(self) -> tuple[int, int]:
        """Lower for a row that is more likely the header."""
        absent = sum(field not in self.layout.fields for field in REQUIRED)
        return absent, -sum(map(bool, self.cells)) if absent else 0


def likeliest_header(
    rows: Iterable[tuple[int, Sequence[Any]]], sources: Mapping[str, str]
) -> Header:
    """The first row that names the fields, or else the one that comes closest."""
    best = Header(Layout([], sources, typed=True), [], 0)
    for line, row in islice(rows, _MAX_TITLE_ROWS):
        cells = list(map(str, row))
        names = [cell.strip().strip('"') for cell in cells]
        header = Header(Layout(names, sources, typed=True), cells, line)
        if header.layout.is_complete:
            return header
        best = min(best, header, key=lambda each: each.rank)
    return best


def events_below(
    header: Header, rows: list[list[Any]], lines: list[int], numbers: Numbers
) -> Parsed:
    """An empty cell is "" in these rows."""
    refusals: list[Refusal] = []
    if set(map(len, rows)) != {len(header.cells)} or not _all_hold_events(header, rows):
        rows, lines, refusals = _tidied(header, rows, lines)
    parsed = Table(header.layout, list(zip(*rows, strict=True)), lines, numbers).events()
    parsed.refusals.extend(refusals)
    return parsed


def _all_hold_events(header: Header, rows: list[list[Any]]) -> bool:
    """An empty row or a second header would show in any one column."""
    place = header.layout.fields["event_type"].place or 0
    cells = {str(cell).strip(_BLANKS) for cell in {row[place] for row in rows}}
    return cells.isdisjoint(["", header.cells[place].strip(_BLANKS)])


def _tidied(
    header: Header, rows: list[list[Any]], lines: list[int]
) -> tuple[list[list[Any]], list[int], list[Refusal]]:
    width = len(header.cells)
    heading = _joined(header.cells)
    kept, kept_lines, refusals = [], [], []
    for row, line in zip(rows, lines, strict=True):
        if _joined(row) in ("", heading):
            continue
        if _joined(row[width:]):
            cause = f"The row has {len(row)} cells and the header has {width}."
            refusals.append(Refusal(line, f"{cause} Quote cells that hold a delimiter."))
        else:  # Spreadsheets may leave off the empty cells at the end of a row.
            kept.append(row if len(row) == width else (row + [""] * width)[:width])
            kept_lines.append(line)
    return kept, kept_lines, refusals


def _joined(cells: Sequence[Any]) -> str:
    return "".join(map(str, cells)).strip(_BLANKS)
