"""Keeps text in a spreadsheet's cells from running as a formula."""

import re
from collections.abc import Sequence

#: What starts a formula, at full width too. The apostrophe is here so that escaping can be undone.
_RISKY_STARTS = frozenset("=+-@'\uff1d\uff0b\uff0d\uff20")
#: A spreadsheet that expects semicolons or tabs ignores our quotes, and starts a cell after these.
_BREAKS = ";\t\r\n"
_RISKY_NEXT = f'(?=[ "]*[{re.escape("".join(sorted(_RISKY_STARTS)))}])'
_INNER_START = re.compile(f"(?<=[{_BREAKS}]){_RISKY_NEXT}")
_INNER_ESCAPE = re.compile(f"(?<=[{_BREAKS}])'{_RISKY_NEXT}")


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
