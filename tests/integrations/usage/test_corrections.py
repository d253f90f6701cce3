"""Conflicts, voiding, `as_of` and erasure over HTTP and from the command line."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from onceward._apps.cli import app
from tests.integrations.usage.events import event, stamp
from tests.support.processes import eventually


@pytest.fixture
def command(tenant, events_cli):
    where = ("--store", tenant.server.url, "--org", tenant.once.org_name)
    return lambda *words, **options: events_cli(*words, *where, **options)


def test_every_way_in_counts_conflicts(tenant, command, events_cli, tmp_path):
    tenant.http.post("/v1/ingest", json=[event("t", n=0)])
    track = {"messageId": "t", "event": "api_call", "timestamp": stamp(), "properties": {"n": 3}}
    replies = [
        tenant.http.post("/v1/ingest", json=[event("t", n=1)]).json(),
        tenant.http.post("/v1/events/import", json=[event("t", n=2)]).json(),
        tenant.http.post("/v1/track", json=track | {"context": {"groupId": "acme"}}).json(),
    ]
    (file := tmp_path / "events.jsonl").write_text(json.dumps(event("t", n=4)))
    server = ("--store", tenant.server.address, "--token", tenant.token)
    replies.append(json.loads(events_cli("import", file, "--json", *server).stdout))

    assert [(reply["duplicates"], reply["conflicts"]) for reply in replies] == [(1, 1)] * 4
    assert "onceward events conflicts" in command("import", file).stderr
    page = tenant.http.get("/v1/events/conflicts?limit=3").json()
    rest = tenant.http.get("/v1/events/conflicts", params={"after": page["next"]}).json()
    listed = page["conflicts"] + rest["conflicts"]
    assert [one["ignored"]["properties"]["n"] for one in listed] == [4, 3, 2, 1]
    assert json.loads(command("conflicts", "--json").stdout) == listed
    assert command("conflicts", "t").stdout.splitlines()[1].split()[2:] == [
        "t",
        '{"properties":{"n":0}}',
        '{"properties":{"n":4}}',
    ]
    metrics = tenant.http.get("/metrics").text
    assert f'mechanism="events",org="{tenant.once.org_name}",outcome="conflict"' in metrics
    assert "onceward events conflicts" in tenant_status(tenant)


def tenant_status(tenant):
    where = ["--store", tenant.server.url, "--org", tenant.once.org_name]
    return CliRunner().invoke(app, ["status", *where]).stdout


def test_voiding_and_the_earlier_figure(tenant, command):
    tenant.once.events.ingest([event(id, n=n) for id, n in zip("abcd", (1, 2, 4, 8), strict=True)])
    tenant.once.events.save_cursor("forward:vendor", "2")
    close = datetime.now(UTC)
    eventually(lambda: datetime.now(UTC) > close + timedelta(milliseconds=2))

    body = {"transaction_ids": ["a"], "why": "sent twice"}
    replies = [
        tenant.http.post("/v1/events/void", json=body, headers={"Idempotency-Key": "k"}).json()
        for _ in range(2)
    ]
    printed = command("void", "-", "--why", "a test", input="b\r\nc\r\n").stdout

    read = {"forward:vendor": ["a"]}
    assert replies == [{"voided": 1, "already_voided": 0, "already_read": read}] * 2
    assert "2 voided" in printed
    assert "forward:vendor has already passed on 1 of them (b)" in printed
    assert tenant.once.changes.list("a")[0].who == "test"
    assert tenant.http.get("/v1/events/usage?sum=n").json()["unmatched"][0]["sum"] == "8"
    then = tenant.http.get("/v1/events/usage", params={"sum": "n", "as_of": close.isoformat()})
    assert then.json()["unmatched"][0]["sum"] == "15"
    by_command = command("usage", "--sum", "n", "--as-of", close.isoformat(), "--json")
    assert json.loads(by_command.stdout) == then.json()
    unknown = tenant.http.post("/v1/events/void", json=body | {"transaction_ids": ["typo"]})
    assert unknown.status_code == 404


def test_erasing_by_command(tenant, command):
    tenant.once.events.ingest([event("a"), event("b", "other")])
    tenant.http.post("/v1/track", json={"messageId": "m", "context": {"groupId": "acme"}})
    printed = command("erase", "acme", "--why", "asked").stdout
    assert printed == "Erased: events 1, conflicts 0, dead letters 1.\n"
    assert [one["customer_id"] for one in tenant.http.get("/v1/events").json()["events"]] == [
        "other"
    ]
