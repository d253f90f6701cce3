"""Events from CSV."""

import csv
import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

from onceward._core.events.batch import MAX_BATCH
from onceward._integrations.files.numbers import DecimalMark, Numbers
from onceward._integrations.files.rows import Parsed, Refusal
from onceward._integrations.files.sheet import Header, events_below, likeliest_header
from onceward._integrations.files.source import MAX_ROW_CHARS, Source

_DELIMITERS = ",;\t|"


def read_csv(
    source: Source, sources: Mapping[str, str], mark: DecimalMark | None
) -> Iterator[Parsed]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    delimiter, header = _find_header(source.head, sources)
    numbers = Numbers(mark, may_group_with_points=delimiter in ";\t")
    blocks = source.blocks(whole_lines=True)
    text = chain.from_iterable(io.StringIO(block, newline="") for block in blocks)
    reader = csv.reader(
        islice(text, header.line, None),
        delimiter=delimiter,
        skipinitialspace=all(cell.startswith(" ") for cell in header.cells[1:] if cell),
        strict=True,
    )
    first = header.line + 1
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
        parsed = events_below(header, rows, lines, numbers)
        parsed.refusals.extend(refusals)
        yield parsed


def _find_header(head: str, sources: Mapping[str, str]) -> tuple[str, Header]:
    """The delimiter is the one that gives a header."""
    headers = {each: likeliest_header(_rows_of(head, each), sources) for each in _DELIMITERS}
    delimiter = min(headers, key=lambda each: headers[each].rank)
    headers[delimiter].layout.check_header()
    return delimiter, headers[delimiter]


def _rows_of(head: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter)
    with suppress(csv.Error):
        for row in reader:
            yield reader.line_num, row
