"""Parquet files and workbooks, as the programs that people use write them."""

import gzip
import io
import math
import re
import sys
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onceward import ConfigurationError, InvalidInput
from tests.integrations.usage.events import event
from tests.integrations.usage.reading import AT, read

HEADER = ["Transaction ID", "Customer ID", "Event Type", "Timestamp", "GB"]
MOMENT = datetime(2027, 1, 2, 9, 30, tzinfo=UTC)
LOCAL = MOMENT.replace(tzinfo=None)


def parquet(**columns):
    fields = {name: [value] for name, value in event("a", at=AT).items()}
    file = io.BytesIO()
    pq.write_table(pa.table(fields | columns), file)
    return file.getvalue()


def workbook(prepare=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    prepare(book)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def test_parquet_columns_keep_their_exact_values():
    content = parquet(
        transaction_id=[2**62 + 1],
        event_type=pa.array(["api_call"]).dictionary_encode(),
        timestamp=pa.array([1798882200_000000_001], pa.timestamp("ns", "Asia/Tokyo")),
        single=pa.array([0.1], pa.float32()),
        price=[Decimal("12345678901234567890.10")],
        missing=[float("nan")],
        day=[date(2027, 1, 2)],
        properties=pa.array([[("n", 0)]], pa.map_(pa.string(), pa.int8())),
        __index_level_0__=[5],
    )
    exact = {"single": Decimal("0.1"), "price": Decimal("12345678901234567890.10")}
    expected = [event(2**62 + 1, at=AT, n=0, day="2027-01-02", **exact)]
    assert read(content)[0] == read(gzip.compress(content))[0] == expected


def test_a_parquet_file_from_duckdb(tmp_path):
    duckdb.connect().execute(f"""
        COPY (
            SELECT n AS id, uuid '00000000-0000-4000-8000-000000000001' AS customer_id,
                'api_call' AS event_type, timestamp '2027-01-02 09:30' AS "timestamp",
                {{'gb': 1.5, 'tags': ['a']}} AS properties
            FROM range(5000) AS rows (n)
        ) TO '{tmp_path}/usage.parquet'
    """).close()
    content = (tmp_path / "usage.parquet").read_bytes()
    events, rows, _ = read(content, map=["transaction_id=id"], timezone="UTC")
    customer = "00000000-0000-4000-8000-000000000001"
    assert events == [event(n, customer, at=AT, gb=1.5, tags=["a"]) for n in range(5000)]
    assert rows == list(range(1, 5001))
    assert "--timezone" in read(content, map=["transaction_id=id"])[2][1]


@pytest.mark.parametrize("type", [pa.binary(), pa.large_binary(), pa.binary(4), pa.string_view()])
def test_text_that_is_not_marked_as_text_is_read_as_text(type):
    content = parquet(customer_id=pa.array([b"acme"], type))
    assert read(content)[0] == [event("a", at=AT)]


def test_nested_values_are_as_exact_as_columns():
    fields = {"gb": pa.float32(), "at": pa.timestamp("ns", "UTC"), "tags": pa.list_(pa.binary())}
    values = {"gb": 0.1, "at": 1798882200_000000_001, "tags": [b"a"]}
    [one] = read(parquet(properties=pa.array([values], pa.struct(fields))))[0]
    assert one["properties"] == {"gb": Decimal("0.1"), "at": AT, "tags": ["a"]}


def test_a_warehouses_capitals_mean_what_they_do_in_csv():
    file = io.BytesIO()
    cells = [["a"], ["acme"], ["api_call"], [AT], [2]]
    pq.write_table(pa.table(cells, [name.upper() for name in HEADER]), file)
    assert read(file.getvalue())[0] == [event("a", at=AT, gb=2)]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (math.inf, "holds an infinity"),
        ({"n": [math.inf]}, "holds an infinity"),
        (b"\xff", ".*UTF8"),
    ],
)
def test_a_value_that_json_cannot_hold_is_not_taken_for_another(value, cause):
    with pytest.raises(InvalidInput, match=f"'gb' {cause}"):
        read(parquet(gb=[value]))


def test_a_workbook_gives_what_its_cells_show():
    def prepare(book):
        book["usage"]["A5"].number_format = "000"
        book["usage"]["E7"].number_format = "0.00"

    rows = [
        ["Usage in January"],
        [],
        HEADER,
        ["a", "acme", "api_call", LOCAL, 0.1 + 0.2],
        [7, 42, "api_call", AT, "1 234.5"],
        [],
        ["b", " acme ", "api_call", 1798882200],
        ["c", "acme", "api_call", AT, 1.234],
    ]
    events, lines, refusals = read(workbook(prepare, notes=[["x"]], usage=rows), timezone="UTC")
    assert events == [
        event("a", at=AT, gb=Decimal("0.3")),
        event("007", "42", at=AT, gb="1234.5"),
        event("b", at=AT),
        event("c", at=AT, gb=Decimal("1.234")),
    ]
    assert (lines, refusals) == ([4, 5, 7, 8], {})


def test_cells_whose_value_is_lost_are_refused():
    rows = [[id, "acme", "api_call", AT, gb] for id, gb in [(10**17, 1), (1, "#N/A"), (2, "=1+1")]]
    events, _, refusals = read(workbook(usage=[HEADER, *rows]))
    causes = {2: "may have been rounded", 3: "E3 holds the error #N/A", 4: "E4 has no saved value"}
    assert (events, refusals.keys()) == ([], causes.keys())
    assert all(cause in refusals[row] for row, cause in causes.items())


@pytest.mark.parametrize("computed", [True, False])
def test_a_zero_is_a_formulas_value_only_if_the_workbook_was_computed(computed):
    def prepare(book):
        book.calculation.fullCalcOnLoad = None if computed else True

    rows = [[id, "acme", "api_call", AT, gb] for id, gb in [("a", 0), ("b", "=1-1")]]
    file = io.BytesIO()
    saved = zipfile.ZipFile(io.BytesIO(workbook(prepare, usage=[HEADER, *rows])))
    with saved, zipfile.ZipFile(file, "w") as copy:
        for name in saved.namelist():
            copy.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", saved.read(name)))
    events, _, refusals = read(file.getvalue())
    assert events == [event(id, at=AT, gb=0) for id in "ab"[: 1 + computed]]
    assert ("E3 has no saved value" in refusals.get(3, "")) != computed


def test_no_sheet_of_events_is_passed_over_unnoticed():
    sheets = {name: [HEADER, [name, "acme", "api_call", AT]] for name in ("may", "june")}
    with pytest.raises(InvalidInput, match=r"may, june all hold events.*--sheet"):
        read(workbook(**sheets))
    with pytest.raises(InvalidInput, match="no sheet 'july'"):
        read(workbook(**sheets), sheet="july")
    assert read(workbook(**sheets), sheet="june")[0] == [event("june", at=AT)]


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    content = parquet()
    for name in [name for name in sys.modules if name.endswith(".parquet_files")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ConfigurationError, match=r"onceward\[parquet\]"):
        read(content)
