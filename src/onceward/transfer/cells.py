"""Text in a spreadsheet's cells: formulas kept from running, and numbers in local spellings."""

import re
from collections.abc import Sequence
from typing import Literal

from onceward.errors import InvalidInput

DecimalMark = Literal["point", "comma"]

#: What starts a formula, at full width too. The apostrophe is here so that escaping can be undone.
_RISKY_STARTS = frozenset("=+-@'\uff1d\uff0b\uff0d\uff20")
#: A spreadsheet that expects semicolons or tabs ignores our quotes, and starts a cell after these.
_BREAKS = ";\t\r\n"
_RISKY_NEXT = f'(?=[ "]*[{re.escape("".join(sorted(_RISKY_STARTS)))}])'
_INNER_START = re.compile(f"(?<=[{_BREAKS}]){_RISKY_NEXT}")
_INNER_ESCAPE = re.compile(f"(?<=[{_BREAKS}])'{_RISKY_NEXT}")

_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}(?:[{}][0-9]{{3}})+"
_SPACES = " \u00a0\u202f'\u2019"
_POINT_NUMBER = re.compile(_GROUPED.format(f",{_SPACES}") + r"(?:\.[0-9]+)?")
_COMMA_NUMBER = re.compile(
    rf"(?:{_GROUPED.format(f'.{_SPACES}')}|[+-]?[0-9]+)(?:,[0-9]+(?:[eE][+-]?[0-9]+)?)?"
)
_TO_PLAIN = {
    "point": (_POINT_NUMBER, str.maketrans("", "", f",{_SPACES}")),
    "comma": (_COMMA_NUMBER, str.maketrans(",", ".", f".{_SPACES}")),
}


def escaped(column: list[str]) -> list[str]:
    """An apostrophe makes a spreadsheet take the cell as text."""
    text = "".join(column)
    if any(mark in text for mark in _BREAKS):
        column = [_INNER_START.sub("'", cell) for cell in column]
    if risky := set(filter(_is_risky, {cell[:1] for cell in column})):
        return [f"'{cell}" if cell[:1] in risky else cell for cell in column]
    return column


def unescaped(column: Sequence[str]) -> Sequence[str]:
    if "'" not in "".join(column):
        return column
    cells = (cell[1:] if cell[:1] == "'" and _is_risky(cell[1:2]) else cell for cell in column)
    return [_INNER_ESCAPE.sub("", cell) for cell in cells]


def _is_risky(start: str) -> bool:
    # Some spreadsheets skip blanks and control characters before they look for a formula.
    return start in _RISKY_STARTS or start == " " or not start.isprintable()


def with_plain_numbers(
    column: Sequence[str], lines: Sequence[int], mark: DecimalMark | None
) -> Sequence[str]:
    """Rewrite `1.234,5` or `1,234.5` as `1234.5`, which totals can add up."""
    if mark:
        pattern, table = _TO_PLAIN[mark]
        return [cell.translate(table) if pattern.fullmatch(cell) else cell for cell in column]
    if "," in "".join(column):
        for cell, line in zip(column, lines, strict=True):
            if "," in cell and (_COMMA_NUMBER.fullmatch(cell) or _POINT_NUMBER.fullmatch(cell)):
                # The import stops, since the answer also changes what 1.234 means in other rows.
                raise InvalidInput(
                    f"Line {line} has the number {cell[:60]!r}. Pass --decimal-mark comma if 1,5 "
                    "is one and a half in this file, or --decimal-mark point if 1.5 is."
                )
    return column
