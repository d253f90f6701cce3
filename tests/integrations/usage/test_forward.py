"""`onceward events forward`, against a vendor that stalls, fails and refuses."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from onceward import ConfigurationError
from onceward._integrations.files.forwarding import Forwarder
from tests.integrations.usage.events import NOON, event, ids
from tests.support.processes import eventually, python


class Ingest(BaseHTTPRequestHandler):
    def do_POST(self):
        vendor = self.server
        batch = json.loads(self.rfile.read(int(self.headers["content-length"])))
        vendor.requests.append((self.path, self.headers["authorization"], batch))
        status = vendor.answer(batch)
        if status == 200:
            vendor.received += batch
        body = b'{"message": "No, thank you."}'
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def vendor():
    with ThreadingHTTPServer(("127.0.0.1", 0), Ingest) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.received, server.answer = [], [], lambda batch: 200
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def forward(once, address, token=None):
    forwarder = Forwarder(once, address, token, None, lambda message: None)
    with closing(forwarder.remote):
        forwarder.run(follow=False)
    return forwarder.counts.sent, forwarder.counts.refused


def test_events_go_out_as_sent_in_hundreds_through_failures(once, vendor):
    sent = [event(n, n=n) for n in range(250)]
    once.customers.create("Acme", ingest_aliases=["acme"])
    once.events.ingest(sent)
    statuses = iter([503, 200, 429, 200, 200])
    vendor.answer = lambda batch: next(statuses)

    assert forward(once, vendor.address, "secret") == (250, 0)
    assert forward(once, vendor.address, "secret") == (0, 0)

    assert vendor.received == sent
    assert [len(batch) for *_, batch in vendor.requests] == [100, 100, 100, 100, 50]
    assert vendor.requests[0][:2] == ("/v1/ingest", "Bearer secret")


def test_a_refused_event_becomes_a_dead_letter_and_the_rest_go_on(url, once, vendor, events_cli):
    sent = [event(n, **({"bad": True} if n in (7, 149) else {})) for n in range(150)]
    once.events.ingest(sent)
    vendor.answer = lambda batch: 400 if any("properties" in one for one in batch) else 200

    result = events_cli(
        *("forward", "--to", f"{vendor.address}/in?key=secret", "--no-follow", "--store", url),
        env={"ONCEWARD_TOKEN": "our own"},
    )

    assert (result.exit_code, result.stdout) == (3, "148 sent, 2 refused.\n")
    assert vendor.received == [one for one in sent if "properties" not in one]
    assert {request[:2] for request in vendor.requests} == {("/in?key=secret", None)}
    letters = once.events.dead_letters()
    assert [json.loads(letter.body) for letter in letters] == [sent[149], sent[7]]
    assert letters[0].reason.endswith("answered 400: No, thank you.")
    assert "secret" not in f"{letters} {result.stderr}"


@pytest.mark.parametrize("status", [301, 401, 403, 404])
def test_a_wrong_url_or_token_stops_it_and_loses_nothing(local, vendor, status):
    local.events.ingest([event("a")])
    vendor.answer = lambda batch: status
    with pytest.raises(ConfigurationError, match="--token"):
        forward(local, vendor.address)
    vendor.answer = lambda batch: 200
    assert forward(local, vendor.address) == (1, 0)


def test_it_resumes_after_a_kill_and_follows_the_feed(url, once, vendor):
    once.events.ingest([event(n) for n in range(300)])
    killed = threading.Event()
    vendor.answer = lambda batch: 200 if len(vendor.requests) != 2 else killed.wait(90) and 500
    command = ("-m", "onceward", "events", "forward", "--to", vendor.address, "--store", url)

    with python(*command):
        eventually(lambda: len(vendor.requests) == 2, 90)
    killed.set()
    with python(*command) as second:
        eventually(lambda: len(vendor.received) == 300, 90)
        once.events.ingest([event(300)])
        eventually(lambda: once.events.consumers()[0].behind == 0)
        second.popen.terminate()
        assert second.popen.wait(30) == 0

    assert [one["transaction_id"] for one in vendor.received] == list(map(str, range(301)))


def test_a_loosely_written_time_goes_out_as_strict_rfc_3339(local, vendor):
    local.events.ingest([event("a", at=f"{NOON.date()} 12:00:00+0100")])
    forward(local, vendor.address)
    assert vendor.received[0]["timestamp"] == f"{NOON.date()}T12:00:00+01:00"


def test_each_destination_gets_every_event(local, vendor, tenant):
    local.events.ingest([event("a"), event("b")])
    assert forward(local, vendor.address) == (2, 0)
    assert forward(local, tenant.server.address, tenant.token) == (2, 0)
    assert ids(tenant.once.events.feed()) == ["a", "b"]
