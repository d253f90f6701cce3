"""Tells a file's format, and reads it with the reader for that."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, Literal

from onceward._base.errors import ConfigurationError
from onceward._integrations.files.csv_files import read_csv
from onceward._integrations.files.json_files import read_document, read_lines, wrapper_of
from onceward._integrations.files.layout import parse_map
from onceward._integrations.files.numbers import DecimalMark
from onceward._integrations.files.rows import Parsed, Rows, rows_of
from onceward._integrations.files.source import Source, seekable, unzipped
from onceward._integrations.files.timestamps import DateOrder, Timestamps

Format = Literal["jsonl", "json", "csv", "parquet", "xlsx"]


class Reading:
    """A file's events, in batches."""

    def __init__(
        self,
        file: IO[bytes],
        *,
        format: Format | None = None,
        map: Iterable[str] = (),
        sheet: str | None = None,
        encoding: str = "utf-8",
        timezone: str | None = None,
        date_order: DateOrder | None = None,
        decimal_mark: DecimalMark | None = None,
    ) -> None:
        self._name = str(getattr(file, "name", ""))
        self._sources = parse_map(map)
        self._timestamps = Timestamps(timezone, date_order)
        self._sheet = sheet
        self._mark = decimal_mark
        self._content, binary_format = unzipped(file)
        self._format = binary_format or format
        is_binary = self._format in ("parquet", "xlsx")
        self._text = None if is_binary else Source(self._content, encoding)
        #: What the numbers in refusals count.
        self.unit = "row" if is_binary else "line"

    def __iter__(self) -> Iterator[Rows]:
        batches = self._from_text(self._text) if self._text else self._from_binary()
        return (rows_of(parsed, self._timestamps) for parsed in batches)

    def _from_text(self, source: Source) -> Iterator[Parsed]:
        if not source.head.strip():
            return read_lines(source, self._sources)
        match self._format or self._format_of(source.head.lstrip()):
            case "csv":
                return read_csv(source, self._sources, self._mark)
            case "json":
                return read_document(source, self._sources)
        return read_lines(source, self._sources)

    def _format_of(self, head: str) -> Format:
        suffix = PurePath(self._name.lower().removesuffix(".gz")).suffix
        if suffix in (".csv", ".tsv"):
            return "csv"
        first_line = head.partition("\n")[0].rstrip()
        if head.startswith("[") or first_line == "{" or wrapper_of(head, self._sources):
            return "json"
        if head.startswith("{") or suffix in (".jsonl", ".ndjson"):
            return "jsonl"
        return "json" if suffix == ".json" else "csv"

    def _from_binary(self) -> Iterator[Parsed]:
        with seekable(self._content) as file:
            if self._format == "parquet":
                with needing("parquet"):
                    from onceward._integrations.files.parquet_files import read_parquet
                yield from read_parquet(file, self._sources)
            else:
                with needing("xlsx"):
                    from onceward._integrations.files.xlsx_files import read_workbook
                yield from read_workbook(file, self._sources, self._mark, self._sheet)


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of a module whose library is optional."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"This format needs {error.name}: pip install 'onceward[{extra}]'."
        ) from None
