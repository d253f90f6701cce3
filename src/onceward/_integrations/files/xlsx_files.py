"""Events from one sheet of an Excel workbook, a row at a time."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import IO, Any
from zipfile import ZipFile

import openpyxl

from onceward._base.errors import InvalidInput, OncewardError
from onceward._integrations.files.numbers import DecimalMark, Numbers
from onceward._integrations.files.rows import Parsed, Refusal
from onceward._integrations.files.sheet import Header, events_below, likeliest_header
from onceward._integrations.files.source import BLOCK_CHARS

_BATCH_ROWS = 5000
#: Excel keeps and shows this many digits. Any more are the noise of binary fractions.
_DIGITS = 15
_FORMULA = re.compile(rb"f>(?<=[/:]f>)")
#: XlsxWriter says this, and saves 0 as every formula's value. openpyxl assumes it of any file.
_NOT_COMPUTED = re.compile(rb'fullCalcOnLoad="(1|true)"')


def read_workbook(
    file: IO[bytes], sources: Mapping[str, str], mark: DecimalMark | None, sheet: str | None
) -> Iterator[Parsed]:
    numbers = Numbers(mark, may_group_with_points=True)
    with _named_faults(), ExitStack() as stack:
        book = stack.enter_context(_opened(file, values=True))
        sheet, header = _find_sheet(book, sheet, sources)
        formulas = _Formulas(stack, file, sheet)
        below = islice(_rows_of(book[sheet]), header.line, None)
        while batch := list(islice(below, _BATCH_ROWS)):
            rows, lines, refusals = [], [], []
            for line, cells in batch:
                row = list(map(_value_of, cells))
                if cause := _error_in(cells) or formulas.without_value(line, cells):
                    refusals.append(Refusal(line, cause))
                else:
                    rows.append(row)
                    lines.append(line)
            parsed = events_below(header, rows, lines, numbers)
            parsed.refusals.extend(refusals)
            yield parsed


@contextmanager
def _named_faults() -> Iterator[None]:
    try:
        with warnings.catch_warnings():  # They are about what would be lost if we saved the file.
            warnings.filterwarnings("ignore", module="openpyxl")
            yield
    except OncewardError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile or the XML parser raises.
        raise InvalidInput(
            f"The file cannot be read as an .xlsx workbook: {error}. "
            "If it is a zip archive or another kind of workbook, unpack it or save it as CSV."
        ) from None


def _opened(file: IO[bytes], *, values: bool) -> closing[Any]:
    return closing(openpyxl.load_workbook(file, read_only=True, data_only=values))


def _rows_of(sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    sheet.reset_dimensions()  # Some programs state too small a size, which would hide rows.
    return enumerate(sheet.iter_rows(), 1)


def _find_sheet(book: Any, name: str | None, sources: Mapping[str, str]) -> tuple[str, Header]:
    names = [sheet.title for sheet in book.worksheets]
    if name is not None and name not in names:
        raise InvalidInput(f"The workbook has no sheet {name!r}. It has {', '.join(names)}.")
    headers = {
        title: likeliest_header(
            ((line, list(map(_value_of, cells))) for line, cells in _rows_of(book[title])), sources
        )
        for title in ([name] if name else names)
    }
    if len(usable := [title for title in headers if headers[title].layout.is_complete]) > 1:
        raise InvalidInput(
            f"The sheets {', '.join(usable)} all hold events. Import each with --sheet NAME."
        )
    name = min(headers, key=lambda title: headers[title].rank)
    headers[name].layout.check_header()
    return name, headers[name]


def _value_of(cell: Any) -> object:
    value = cell.value
    if isinstance(value, str | bool):
        return value
    if isinstance(value, int | float):
        if isinstance(value, float) or abs(value) >= 10**_DIGITS:
            return Decimal(f"{value:.{_DIGITS}g}")
        # A format such as 000 is how an id comes to be shown as 007.
        zeros = cell.number_format
        return str(value).zfill(len(zeros)) if zeros[:2] == "00" and not zeros.strip("0") else value
    if isinstance(value, datetime | date | time):
        return value.isoformat()
    return str(value) if isinstance(value, timedelta) else ""


def _error_in(cells: tuple[Any, ...]) -> str | None:
    for cell in cells:
        if cell.data_type == "e":
            return f"The cell {cell.coordinate} holds the error {cell.value}."
    return None


class _Formulas:
    """A formula that no spreadsheet has computed looks like a value. A second reading shows it."""

    def __init__(self, stack: ExitStack, file: IO[bytes], sheet: str) -> None:
        def rows() -> Iterator[tuple[int, tuple[Any, ...]]]:
            yield from _rows_of(stack.enter_context(_opened(file, values=False))[sheet])

        self._rows = rows()
        self._placeholders: tuple[int | None, ...] = ()
        if _mentions(file, _FORMULA):
            self._placeholders = (None, 0) if _mentions(file, _NOT_COMPUTED) else (None,)

    def without_value(self, line: int, cells: tuple[Any, ...]) -> str | None:
        # A cell that the file leaves out altogether has no coordinate.
        suspects = self._placeholders and [
            place
            for place, cell in enumerate(cells)
            if cell.value in self._placeholders
            and cell.data_type == "n"
            and hasattr(cell, "coordinate")
        ]
        if suspects:
            written = next(row for number, row in self._rows if number == line)
            for cell in (written[place] for place in suspects):
                if cell.data_type == "f":
                    return (
                        f"The formula in {cell.coordinate} has no saved value. "
                        "Open the file in a spreadsheet, and save it again."
                    )
        return None


def _mentions(file: IO[bytes], pattern: re.Pattern[bytes]) -> bool:
    """A search of the workbook's XML, which is far quicker than parsing it."""
    with ZipFile(file) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".xml")):
            with archive.open(name) as part:
                tail = b""
                while block := part.read(BLOCK_CHARS):
                    if pattern.search(tail + block):
                        return True
                    tail = block[-100:]
    return False
