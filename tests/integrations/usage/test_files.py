"""`onceward events import` and `export`, from end to end."""

import csv
import gzip
import json
import random
import subprocess
import sys
from collections import Counter
from decimal import Decimal

import pytest

from onceward import ConfigurationError, InvalidInput
from onceward._base import jsontext
from tests.integrations.usage.events import NOON, event, ids, stamp
from tests.support.processes import eventually, python


def jsonl(events):
    return b"".join(jsontext.encode(one) + b"\n" for one in events)


def as_sent(once):
    fields = ("transaction_id", "customer_id", "event_type", "timestamp", "properties")
    return [jsontext.encode([getattr(one, name) for name in fields]) for one in once.events.feed()]


def test_an_interrupted_import_run_again_gives_exact_totals(url, once, tmp_path, events_cli):
    dice = random.Random(5)
    rows, counts, sums = [], Counter(), Counter()
    for n in range(30_000):
        customer, cents = f"c{dice.randrange(20)}", dice.randrange(10**6)
        if n and dice.random() < 0.1:  # A later copy, with other values, must lose.
            id = dice.choice(rows)["transaction_id"]
        else:
            id = n
            counts[customer] += 1
            sums[customer] += cents
        rows.append(event(id, customer, price=Decimal(cents).scaleb(-2)))
    path = tmp_path / "usage.jsonl"
    path.write_bytes(jsonl(rows))

    command = ("-m", "onceward", "events", "import", "-", "--store", url)
    with python(*command, stdin=subprocess.PIPE) as first, first.popen.stdin as pipe:
        pipe.write(jsonl(rows[:20_000]))
        pipe.flush()
        eventually(lambda: once.events.read(limit=1), 90)
        first.kill()
    second = json.loads(events_cli("import", path, "--store", url, "--json").stdout)

    assert 0 < second["accepted"] < counts.total()
    assert second["accepted"] + second["duplicates"] == len(rows)
    totals = once.events.usage(sum="price", by="customer").unmatched
    assert {t.customer_id: (t.count, t.sum * 100) for t in totals} == {
        customer: (counts[customer], sums[customer]) for customer in counts
    }


@pytest.fixture
def mixed(tmp_path):
    old = stamp(days=-40)
    path = tmp_path / "mixed.jsonl.gz"
    rows = [event("a"), event("old", at=old), event("a"), {}, event("b"), event("c", at="\x1b")]
    path.write_bytes(gzip.compress(jsonl(rows + [event(n, at=old) for n in range(2000)])))
    return path


def check_mixed(result, once):
    assert (result.exit_code, result.stdout) == (3, "2 accepted, 1 duplicate, 2,003 refused.\n")
    _, old, empty, escape, *rest = result.stderr.splitlines()
    assert old.startswith(f"line 2: The timestamp {stamp(days=-40)} is more than 34 days before")
    assert empty.startswith("line 4: The row has no field transaction_id")
    assert escape.startswith(r"line 6: The timestamp '\x1b'")
    assert (len(rest), "--backfill" in rest[-1]) == (2001, True)
    assert ids(once.events.feed()) == ["a", "b"]


def test_refused_rows_are_reported_and_the_others_go_in(url, once, mixed, events_cli):
    check_mixed(events_cli("import", mixed, "--store", url), once)


def test_a_server_gives_the_same_report(tenant, mixed, events_cli):
    command = ("import", mixed, "--to", tenant.server.address)
    with pytest.raises(ConfigurationError, match=r"401.*--token"):
        events_cli(*command)
    check_mixed(events_cli(*command, env={"ONCEWARD_TOKEN": tenant.token}), tenant.once)


def test_a_file_of_old_but_known_events_is_all_duplicates(url, once, clock, tmp_path, events_cli):
    path = tmp_path / "usage.jsonl"
    path.write_bytes(jsonl([event("a", at=stamp(days=-30))]))
    events_cli("import", path, "--store", url)
    clock.advance(10 * 86400)
    again = events_cli("import", path, "--store", url)
    assert (again.exit_code, again.stdout) == (0, "0 accepted, 1 duplicate, 0 refused.\n")


def test_a_backfill_loads_old_events_and_doubles_none(url, once, clock, tmp_path, events_cli):
    once.events.ingest([event("held", n=1)])
    clock.advance(60 * 86400)
    once.sweep()
    path = tmp_path / "usage.jsonl"
    events_cli("export", "--store", url, "-o", path)
    path.write_bytes(path.read_bytes() + jsonl([event("missed", n=2)]))

    assert events_cli("import", path, "--store", url).exit_code == 3
    for expected in ("1 accepted, 1 duplicate", "0 accepted, 2 duplicate"):
        assert expected in events_cli("import", path, "--store", url, "--backfill").stdout
    assert once.events.usage(sum="n", by=()).unmatched[0].sum == 3
    with pytest.raises(InvalidInput, match="needs the store itself"):
        events_cli("import", path, "--to", "http://127.0.0.1:1", "--backfill")


HOSTILE = [
    *("=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "\n=1", " =1", "\uff1d1", "\0", "\ufeff=1"),
    *("'", "'=1", "''x", "'x", "007", "1E+15", " a ", 'a"b', "a,b;c", "a\r\nb", "😀\u2028"),
    *("event_type", "a;=1;b", 'a;"=1";b', "a;'=1", "a\t @1", "\\;"),
]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.csv.gz"])
def test_an_export_imports_again_with_exact_values(url, once, tmp_path, events_cli, name):
    values = {"n": Decimal("0.10"), "big": 2**80, "text": "1,5", "deep": {"a": [None, True]}}
    once.customers.create("Acme", ingest_aliases=["007"])
    once.events.ingest(
        [event(text, text, text, **values, **{text: text}) for text in HOSTILE]
        + [event("bare", at=stamp().replace("T", " ")), event("empty") | {"properties": {}}]
    )
    path = tmp_path / name

    events_cli("export", "--store", url, "-o", path)
    result = events_cli("import", path, "--store", url, "--org", "copy")

    assert result.exit_code == 0, result.stderr
    assert as_sent(once.org("copy")) == as_sent(once)
    assert list(tmp_path.glob("*.partial")) == []


def test_a_parquet_export_imports_again_with_exact_values(url, once, tmp_path, events_cli):
    values = {"n": Decimal("0.10"), "big": 2**80, "deep": {"a": [None, True]}}
    once.events.ingest([event(text, text, text, **values) for text in HOSTILE] + [event("bare")])
    path = tmp_path / "out.parquet"

    events_cli("export", "--store", url, "-o", path)
    result = events_cli("import", path, "--store", url, "--org", "copy")

    assert (path.read_bytes()[:4], result.exit_code) == (b"PAR1", 0)
    assert as_sent(once.org("copy")) == as_sent(once)


@pytest.mark.parametrize("name", ["out.xlsx", "OUT.XLS", "out.csv.zst", "out.tsv.gz"])
def test_a_name_that_promises_another_format_is_refused(sqlite_url, tmp_path, events_cli, name):
    with pytest.raises(InvalidInput, match="cannot be written as"):
        events_cli("export", "--store", sqlite_url, "-o", tmp_path / name)
    assert not (tmp_path / name).exists()


def test_a_dry_run_shows_the_events_and_stores_none(tmp_path, events_cli):
    path, store = tmp_path / "usage.csv", tmp_path / "store.db"
    path.write_text(f"id,customer_id,timestamp,gb\n7,acme,{stamp()},1 000\n")
    options = "--map", "transaction_id=id", "--map", "event_type='api_call'", "--dry-run"
    result = events_cli("import", path, "--store", f"sqlite:///{store}", *options)
    assert (json.loads(result.stdout), store.exists()) == (event(7, gb="1000"), False)


@pytest.mark.parametrize("expected_delimiter", ",;\t")
def test_no_csv_cell_can_run_as_a_formula(
    sqlite_url, local, tmp_path, events_cli, expected_delimiter
):
    local.events.ingest([event(text, text, text, note=text) for text in HOSTILE])
    events_cli("export", "--store", sqlite_url, "--format", "csv", "-o", tmp_path / "out")
    with open(tmp_path / "out", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter=expected_delimiter))
    assert len(rows) > len(HOSTILE)
    assert {cell.lstrip()[:1] for row in rows for cell in row}.isdisjoint("=+-@\uff1d")
    if expected_delimiter == ",":
        assert {len(row) for row in rows} == {6}
        assert {cell[:1] for row in rows for cell in row}.isdisjoint("\t\r\n\0\ufeff")


def test_an_export_is_the_events_as_sent_with_their_customers(sqlite_url, local, events_cli):
    acme = local.customers.create("Acme", ingest_aliases=["acme"])
    sent = [event("a", n=1), event("b", "stranger"), event("c", acme.id, at=stamp(days=-1))]
    local.events.ingest(sent)

    def exported(*options):
        lines = events_cli("export", "--store", sqlite_url, *options).stdout.splitlines()
        return [json.loads(line) for line in lines]

    owners = [acme.id, None, acme.id]
    a, b, c = (one | {"matched_customer_id": id} for one, id in zip(sent, owners, strict=True))
    assert exported() == [a, b, c]
    assert exported("--customer", "acme") == [a, c]
    assert exported("--since", NOON.date()) == [a, b]
    assert exported("--until", stamp(), "--customer", acme.id) == [c]
    with pytest.raises(InvalidInput, match="Cannot write"):
        exported("-o", "no/such/folder/out.jsonl")


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_an_export_pipes_into_an_import(sqlite_url, local, format):
    local.events.ingest([event(n) for n in range(10_000)])
    command = [sys.executable, "-m", "onceward", "events"]
    export = [*command, "export", "--format", format, "--store", sqlite_url]
    with subprocess.Popen(export, stdout=subprocess.PIPE) as source:
        into_copy = [*command, "import", "-", "--store", sqlite_url, "--org", "copy"]
        subprocess.run(into_copy, stdin=source.stdout, check=True)
    assert as_sent(local.org("copy")) == as_sent(local)
