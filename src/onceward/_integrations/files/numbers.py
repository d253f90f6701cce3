"""Numbers in local spellings, rewritten so that totals can add them up."""

import re
from collections.abc import Sequence
from typing import Literal
from unicodedata import normalize

from onceward._base.errors import InvalidInput
from onceward._integrations.files.layout import Column

DecimalMark = Literal["point", "comma"]

_SPACES = " \u00a0\u2009\u202f'\u2019"
_SIGN = "[-\u2212]?"
_GROUPED = "[1-9][0-9]{{0,2}}(?:[{}][0-9]{{3}})+"
_IP_ADDRESS = r"(?:(?:1[0-9]{2}|2[0-5][0-9]|[0-9]{1,2})(?:\.|$)){4}$"

_SPACED = re.compile(rf"{_SIGN}(?:{_GROUPED.format(_SPACES)}|[0-9]+)(?:\.[0-9]+)?")
_WITH_POINT = re.compile(rf"\+?{_SIGN}{_GROUPED.format(',')}(?:\.[0-9]+)?")
_WITH_COMMA = re.compile(
    rf"(?!{_IP_ADDRESS})(?:\+(?=.*,))?{_SIGN}(?:{_GROUPED.format(f'.{_SPACES}')}|[0-9]+)"
    r"(?:,[0-9]+(?:[eE][+-]?[0-9]+)?)?"
)
#: Cells, one on each line, that might be any of those and are not plain already.
_UNUSUAL = re.compile(
    rf"^(?=.*[,\u2212{_SPACES}]|.*\.[0-9]{{3}}$)[-+\u22120-9.,eE{_SPACES}]+$", re.MULTILINE
)
#: A point here cannot be grouping thousands.
_SURELY_A_FRACTION = re.compile(
    r"^-?(?:(?:0|[0-9]{4,})\.[0-9]+|[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,}))$", re.MULTILINE
)
#: As Chinese and Japanese keyboards type them.
_FULL_WIDTH = re.compile("^[\uff0c-\uff0e\uff10-\uff19,.-]+$", re.MULTILINE)
#: `(2.75)` and `2.75-`, as accountants write them. `(030)` is more likely an area code.
_AMOUNT = rf"(?!0[0-9])[0-9](?:[0-9.,{_SPACES}]*[0-9])?"
_NEGATIVE = re.compile(rf"^(?:\({_AMOUNT}\)|{_AMOUNT}-)$", re.MULTILINE)
_FROM_POINT = str.maketrans("\u2212", "-", f",{_SPACES}")
_FROM_COMMA = str.maketrans("\u2212,", "-.", f".{_SPACES}")


class Numbers:
    """The numbers of one file."""

    def __init__(self, mark: DecimalMark | None, *, may_group_with_points: bool) -> None:
        """Spreadsheets save with semicolons just where 1.234 would be over a thousand."""
        self._mark = mark
        self._may_group_with_points = may_group_with_points
        self._columns_with_fractions: set[str] = set()
        #: Whether the file has had a number such as 1,234.5, which can be read in only one way.
        self._groups_with_commas = False

    def plain(self, name: str, column: Column, lines: Sequence[int]) -> Column:
        """The column with text such as `1.234,5` or `1 234.5` as `1234.5`."""
        text = "\n".join([cell for cell in column if type(cell) is str])
        respelled = {cell: f"-{cell.strip('()-')}" for cell in _NEGATIVE.findall(text)}
        if not text.isascii():
            respelled |= {cell: normalize("NFKC", cell) for cell in _FULL_WIDTH.findall(text)}
        if respelled:
            cells = [respelled.get(cell, cell) if type(cell) is str else cell for cell in column]
            if cells != column:
                return self.plain(name, cells, lines)
        if self._may_group_with_points and _SURELY_A_FRACTION.search(text):
            self._columns_with_fractions.add(name)
        if not (unusual := set(_UNUSUAL.findall(text))):
            return column
        if any("." in cell and _WITH_POINT.fullmatch(cell) for cell in unusual):
            self._groups_with_commas = True
        return [
            self._plain(name, cell, line) if type(cell) is str and cell in unusual else cell
            for cell, line in zip(column, lines, strict=True)
        ]

    def _plain(self, name: str, cell: str, line: int) -> str:
        mark = self._mark
        if _WITH_POINT.fullmatch(cell) and mark != "comma":
            if mark is None and not self._groups_with_commas:
                raise _question(cell, line)
            return cell.translate(_FROM_POINT)
        if _WITH_COMMA.fullmatch(cell):
            if mark == "comma":
                return cell.translate(_FROM_COMMA)
            if mark is None and ("," in cell or ("." in cell and self._is_in_doubt(name))):
                raise _question(cell, line)
        return cell.translate(_FROM_POINT) if _SPACED.fullmatch(cell) else cell

    def _is_in_doubt(self, name: str) -> bool:
        return self._may_group_with_points and name not in self._columns_with_fractions


def _question(cell: str, line: int) -> InvalidInput:
    """It stops the import, since the answer also decides what other rows mean."""
    return InvalidInput(
        f"Line {line} has the number {cell[:60]!r}. Pass --decimal-mark comma if 1,5 "
        "is one and a half in this file, or --decimal-mark point if 1.5 is."
    )
