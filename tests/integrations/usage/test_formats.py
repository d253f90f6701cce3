"""Files as people save them give the same events, or a message that names the cause."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward import InvalidInput
from onceward._integrations.files import cells, source
from tests.integrations.usage.events import event
from tests.integrations.usage.reading import AT, read

HEADER = "transaction_id,customer_id,event_type,timestamp,gb,note\n"
CSV = f"{HEADER}007,0042,api_call,{AT},1.50,café\n008,acme,login,{AT},2,\n"
EVENTS = [
    event("007", "0042", at=AT, gb="1.50", note="café"),
    event("008", "acme", "login", AT, gb="2"),
]
LINES = "".join(f"{json.dumps(one)}\n" for one in EVENTS)


def one_cell(timestamp=AT, gb="1", **options):
    events, _, refusals = read(f'{HEADER}1,acme,api_call,"{timestamp}","{gb}"', **options)
    return events[0] if events else refusals[2]


SAME = {
    "csv": CSV,
    "mark": f"\ufeff{CSV}",
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "spaces": CSV.replace(",", ", "),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last break": CSV.rstrip(),
    "headers": CSV.replace("transaction_id,customer_id", "Transaction ID,CUSTOMER_ID"),
    "capitals": CSV.replace(HEADER, HEADER.upper()),
    "title case": CSV.replace(HEADER, HEADER.title()),
    "empty rows": CSV.replace("\n", "\n\n,,,,,\n  \n"),
    "title": f'sep=,\n"Usage, January",,\n\n{CSV}',
    "header again": CSV.replace("\n008", f"\n{HEADER}008"),
    "space for T": CSV.replace("T09", " 09"),
    "ragged": CSV.replace("café", "café,,").replace("2,\n", "2\n"),
    "gzip": gzip.compress(CSV.encode()),
    "jsonl": LINES,
    "jsonl from Windows": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "jsonl gzip": gzip.compress(LINES.encode()),
    "array": json.dumps(EVENTS),
    "indented array": json.dumps(EVENTS, indent=2),
    "indented objects": "\n".join(json.dumps(one, indent=2) for one in EVENTS),
    "wrapped": json.dumps({"events": EVENTS}),
    "wrapped among fields": json.dumps({"n": [2], "data": EVENTS, "next": {"a": "]}"}}, indent=1),
    "wrapped pages": "\n".join(json.dumps({"events": page}) for page in ([], *zip(EVENTS))),
    "properties as text": json.dumps(
        [one | {"properties": json.dumps(one["properties"])} for one in EVENTS]
    ),
    "dotted columns": CSV.replace("gb,note", "properties.gb,properties.note"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_each_way_to_save_a_file_gives_the_same_events(content):
    events, _, refusals = read(content)
    assert (events, refusals) == (EVENTS, {})


def test_capitals_that_are_not_the_headers_style_stay():
    for header, names in [
        (HEADER.replace("gb", "GB"), ["GB", "note"]),
        (HEADER.title().replace("Gb", "inputGb"), ["inputGb", "note"]),
    ]:
        assert list(read(CSV.replace(HEADER, header))[0][0]["properties"]) == names


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(encoding):
    with pytest.raises(InvalidInput, match="--encoding"):
        read(CSV.encode(encoding))
    assert read(CSV.encode(encoding), encoding=encoding)[0] == EVENTS


@pytest.mark.parametrize(
    ("written", "options", "meant"),
    [
        ("2027-01-02 09:30:00", {"timezone": "UTC"}, AT),
        ("2027-01-02T09:30:00", {"timezone": "Europe/Berlin"}, "2027-01-02T09:30:00+01:00"),
        ("2027-01-02 09:30:00.25+00", {}, "2027-01-02T09:30:00.25+00:00"),
        ("2027/1/2 9:30 UTC", {}, AT),
        ("02.01.2027 09:30", {"timezone": "UTC", "date_order": "dmy"}, AT),
        ("1/2/27 9:30:00 AM", {"timezone": "UTC", "date_order": "mdy"}, AT),
        ("1/31/2027 12:05 am", {"timezone": "UTC"}, "2027-01-31T00:05:00Z"),
        ("2027-01-02", {"timezone": "UTC"}, "2027-01-02T00:00:00Z"),
        ("1798882200", {}, AT),
        ("1798882200000", {}, AT),
        ("1798882200.123", {}, "2027-01-02T09:30:00.123000Z"),
        ("1798882200123456789", {}, "2027-01-02T09:30:00.123456Z"),
    ],
)
def test_times_are_rewritten_as_rfc_3339(written, options, meant):
    assert one_cell(written, **options)["timestamp"] == meant


@pytest.mark.parametrize(
    ("written", "options", "cause"),
    [
        ("2027-01-02 09:30:00", {}, "--timezone"),
        ("01/02/2027 09:30Z", {}, "--date-order"),
        ("31/01/2027 09:30Z", {"date_order": "mdy"}, "not a real date"),
        ("2026-10-25 02:30", {"timezone": "Europe/Berlin"}, "change of the clocks"),
        ("46389.39", {}, "Write it as"),
    ],
)
def test_an_ambiguous_time_is_refused_with_the_way_out(written, options, cause):
    assert cause in one_cell(written, **options)


def test_a_comma_in_a_number_needs_the_decimal_mark():
    with pytest.raises(InvalidInput, match=r"Line 2 has the number '1,234'.*--decimal-mark"):
        one_cell(gb="1,234")
    for written, mark, meant in [
        ("1,234", "point", "1234"),
        ("1,234", "comma", "1.234"),
        ("-1.234,5", "comma", "-1234.5"),
        ("1,2", "point", "1,2"),
        ("1,234.5", None, "1234.5"),
        ("1 234.25", None, "1234.25"),
        ("\u22121'234", None, "-1234"),
        ("1\u202f234,25", "comma", "1234.25"),
        ("1.234", None, "1.234"),
        ("\uff11\uff0e\uff15", None, "1.5"),
        ("(2.75)", None, "-2.75"),
        ("(1,234.50)", None, "-1234.50"),
        ("1.234,5-", "comma", "-1234.5"),
        ("(030)", None, "(030)"),
        ("+49 170 123 456", "comma", "+49 170 123 456"),
        ("192.168.100.200", "comma", "192.168.100.200"),
        ("v1.2, v1.3", "comma", "v1.2, v1.3"),
    ]:
        assert one_cell(gb=written, decimal_mark=mark)["properties"] == {"gb": meant}


@pytest.mark.parametrize("delimiter", ";\t")
def test_a_point_that_may_group_thousands_needs_the_decimal_mark(delimiter):
    def quantities(*written, **options):
        rows = "".join(f"{n},acme,call,{AT},{gb},1.5\n" for n, gb in enumerate(written))
        events = read((HEADER + rows).replace(",", delimiter), **options)[0]
        return [one["properties"]["gb"] for one in events]

    for doubtful in ("1.234", "1.234.567"):
        with pytest.raises(InvalidInput, match=f"Line 3 has the number '{doubtful}'"):
            quantities("7", doubtful)
    assert quantities("1.234", decimal_mark="comma") == ["1234"]
    assert quantities("1.234", decimal_mark="point") == ["1.234"]
    assert quantities("1.234", "0.125") == ["1.234", "0.125"]  # The column shows its mark.


def test_a_file_that_shows_its_decimal_mark_is_not_asked_for_it():
    events, _, _ = read(f'{HEADER}1,acme,call,{AT},"1,100",\n2,acme,call,{AT},"1,234.5","2,200"')
    assert [one["properties"] for one in events] == [
        {"gb": "1100"},
        {"gb": "1234.5", "note": "2200"},
    ]


def test_a_bad_csv_row_is_named_by_its_line_and_the_others_are_read():
    rows = [
        f'a,acme,call,{AT},1,"two\nlines"',
        f",acme,call,{AT},1,",
        f"1.23457E+15,acme,call,{AT},1,",
        f"b,acme,call,{AT},1,unquoted, comma",
        f'c,acme,call,{AT},1,"5" disk',
        f"{'x' * 129},acme,call,{AT},1,",
        f"d,acme,call,{AT},1,",
        f'e,acme,call,{AT},1,"never closed\nf,acme,call,{AT},1,',
    ]
    events, lines, refusals = read("Title\n" + HEADER + "\n".join(rows))

    assert ([one["transaction_id"] for one in events], lines) == (["a", "d"], [3, 10])
    causes = {5: "is empty", 6: "rounded", 7: "7 cells", 8: "quote", 9: "128", 11: "to line 12"}
    assert refusals.keys() == causes.keys()
    assert all(cause in refusals[line] for line, cause in causes.items())


@pytest.mark.parametrize(("start", "between", "end"), [("", "\n", ""), ("[", ",\n", "]")])
def test_a_bad_json_row_is_named_by_its_line_and_the_others_are_read(start, between, end):
    good = json.dumps(EVENTS[0])
    rows = [
        good,
        '{"transaction_id": 7}',
        "null",
        '{"a": 1,}',
        good.replace('"1.50"', "1e999"),
        good,
    ]
    _, lines, refusals = read(start + between.join(rows) + end)

    assert (lines, list(refusals)) == ([1, 6], [2, 3, 4, 5])
    assert "no field customer_id" in refusals[2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.replace("event_type", "kind"), "no column event_type.*--map event_type=kind"),
        (CSV.replace("note", "gb"), "two columns called 'gb'"),
        (gzip.compress(CSV.encode())[:-12], "to its end"),
        (json.dumps(EVENTS)[:-1], "cut short"),
        (json.dumps(EVENTS, indent=1)[:-20], "on line 12 does not end"),
        (b"PK\x03\x04", "unpack it or save it as CSV"),
        (b"PAR1", "cannot be read as Parquet"),
        (b"\xd0\xcf\x11\xe0", r"an \.xls workbook"),
        (json.dumps({"events": EVENTS})[:-1], "cut short"),
        (json.dumps({"events": EVENTS})[:-2], "cut short"),
        ("{" * (source.MAX_ROW_CHARS + source.BLOCK_CHARS + 1), "a line of over"),
    ],
    ids=lambda value: value if len(value) < 30 and isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.text("=-'\" ;\t\na", min_size=1, max_size=6), max_size=3))
def test_escaping_formulas_can_always_be_undone(column):
    assert list(cells.unescaped(cells.escaped(column))) == column


tricky = st.text('{}[],"\\\n\r :a😀', max_size=8)
values = st.recursive(
    tricky, lambda inner: st.lists(inner) | st.dictionaries(tricky, inner), max_leaves=4
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(values, max_size=5), st.integers(1, 300), st.sampled_from([None, 1]))
def test_an_array_is_read_the_same_wherever_its_blocks_end(notes, block_chars, indent):
    events = [event(n, at=AT, note=note) for n, note in enumerate(notes)]
    text = json.dumps(events, indent=indent, ensure_ascii=False)
    whole = read(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_CHARS", block_chars)
        assert read(text) == whole
    assert whole[0] == events


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(tricky, min_size=1, max_size=4), st.integers(30, 300), st.sampled_from([None, 1]))
def test_wrapped_pages_are_read_the_same_wherever_their_blocks_end(notes, block_chars, indent):
    events = [event(n, at=AT, events=[{"note": note}]) for n, note in enumerate(notes)]
    pages = [{"events": [one, one], "next": notes} for one in events]
    text = "\n".join(json.dumps(page, indent=indent) for page in pages)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_CHARS", block_chars)
        found, _, refusals = read(text)
    assert (found[::2], found[1::2], refusals) == (events, events, {})
