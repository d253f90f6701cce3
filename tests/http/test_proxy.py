"""What is particular to the proxy, against an upstream that shows every byte."""

import gzip
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from queue import Queue

import pytest

from onceward import Onceward
from onceward._apps.proxy.app import create_app
from onceward._apps.proxy.settings import Settings
from tests.apps.limits.support import tuned
from tests.http.checks import assert_refused, assert_replays
from tests.support.processes import accepts, eventually, free_port, python

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
KEY = {"idempotency-key": "k"}


class Service(socketserver.ThreadingTCPServer):
    """Notes the head of each request, and lets `answer` read the rest and reply."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.heads = []
        self.connections = []
        self.answer = lambda connection, stream: connection.sendall(OK)

    def finish_request(self, connection, address):
        self.connections.append(connection)
        with connection.makefile("rb") as stream:
            while lines := list(iter(lambda: stream.readline().rstrip(b"\r\n"), b"")):
                self.heads.append(lines)
                self.answer(connection, stream)


@pytest.fixture
def service():
    with Service() as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        yield service
        service.shutdown()


@pytest.fixture
def proxy(hosts, once, service):
    def configure(port=service.server_address[1], prefix="", **settings):
        upstream = f"http://127.0.0.1:{port}{prefix}"
        host.app = create_app(once, Settings(url="", upstream=upstream, **settings))

    host = hosts["asgi"]
    host.configure = configure
    configure()
    return host


def connect(proxy, request):
    client = socket.create_connection(("127.0.0.1", proxy.port), timeout=30)
    client.sendall(request)
    return client


def read_until(client, end):
    seen = b""
    while end not in seen:
        chunk = client.recv(65536)
        assert chunk, seen
        seen += chunk
    return seen


@pytest.mark.parametrize("key", [b"Idempotency-Key: k", b"X-No-Key: k"])
def test_requests_and_replies_pass_unchanged(proxy, service, http, monkeypatch, key):
    monkeypatch.setenv("ALL_PROXY", f"http://127.0.0.1:{free_port()}")
    zipped = gzip.compress(b"hello")
    reply = (
        b"HTTP/1.1 302 Found\r\nlocation: /elsewhere\r\nset-cookie: a=1\r\nset-cookie: b=2\r\n"
        b"date: Mon, 04 Jan 2027 10:00:00 GMT\r\n"
        b"content-encoding: gzip\r\ncontent-length: %d\r\n\r\n%b" % (len(zipped), zipped)
    )
    service.answer = lambda connection, stream: connection.sendall(reply)
    proxy.configure()
    line = b"POST //a/../b%2Fc%ff;x?z=%7e&a=+&a HTTP/1.1"
    lasting = [b"host: shop", b"x-many: 1", b"x-many: caf\xe9", key.lower()]
    hops = [b"connection: x-hop", b"x-hop: 1", b"keep-alive: 5"]
    with connect(proxy, b"\r\n".join([line, *lasting, *hops, b"", b""])) as client:
        assert read_until(client, zipped) == reply
    assert service.heads == [[line, *lasting, b"via: 1.1 onceward", b"x-forwarded-for: 127.0.0.1"]]
    http.get(proxy.address)
    assert not any(header.startswith(b"cookie") for header in service.heads[1])


def test_the_upstream_may_have_a_prefix_and_its_own_host(proxy, service, http):
    proxy.configure(prefix="/v2/", keep_host=False)
    http.get(f"{proxy.address}/pay")
    host = b"host: 127.0.0.1:%d" % service.server_address[1]
    assert service.heads[0][:2] == [b"GET /v2/pay HTTP/1.1", host]


def test_the_proxy_adds_itself_to_the_way_that_a_request_came(proxy, service):
    with connect(proxy, b"GET / HTTP/1.0\r\nvia: 1.1 edge\r\n\r\n") as client:
        read_until(client, b"ok")
    ways = [line for line in service.heads[0] if line.startswith(b"via")]
    assert ways == [b"via: 1.1 edge", b"via: 1.0 onceward"]


def test_every_reply_has_one_date(proxy, http):
    undated, replayed, refused = (
        http.post(proxy.address, headers=KEY, content=body) for body in (b"1", b"1", b"2")
    )
    assert refused.status_code == 409
    for reply in (undated, replayed, refused):
        [date] = reply.headers.get_list("date")
        assert parsedate_to_datetime(date).tzname() == "UTC"


def test_a_stopping_proxy_waits_as_long_as_the_upstream_may_take(service, sqlite_url, http):
    def answer(connection, stream):
        stopping.signal(signal.SIGTERM)
        eventually(lambda: not accepts(stopping.port))
        time.sleep(1)  # Well past the time that any other request would get.
        connection.sendall(OK)

    service.answer = answer
    setup = "from onceward._apps.runtime import listening; listening.DRAIN_SECONDS = 0.01"
    upstream = f"http://127.0.0.1:{service.server_address[1]}"
    with tuned(setup, "proxy", "--store", sqlite_url, "--upstream", upstream) as stopping:
        assert http.post(stopping.address, headers=KEY).text == "ok"
        stopping.popen.wait(60)
    with Onceward(sqlite_url) as once:
        assert once.keys.get("k").state == "done"


def test_head_has_a_length_and_no_body(proxy, service, http):
    service.answer = lambda connection, stream: connection.sendall(OK[:-2])
    assert [http.head(proxy.address).headers["content-length"] for _ in "12"] == ["2", "2"]


def test_other_requests_stream_both_ways_until_the_client_leaves(proxy, service):
    seen = Queue()

    def answer(connection, stream):
        seen.put(stream.read(3))
        seen.put(stream.read(3))
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nfirst event")
        seen.put(stream.read())

    service.answer = answer
    with connect(proxy, b"PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 6\r\n\r\none") as client:
        assert seen.get(timeout=30) == b"one"
        client.sendall(b"two")
        assert seen.get(timeout=30) == b"two"
        read_until(client, b"first event")
    assert seen.get(timeout=30) == b""


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n"
FRAMINGS = {
    "chunks": CHUNKED + b"\r\n",
    "a trailer": CHUNKED + b"x-trailer: 1\r\n\r\n",
    "hints first": b"HTTP/1.1 103 Early Hints\r\nx-trailer: 1\r\n\r\n" + OK,
    "bare line feeds": OK.replace(b"\r", b""),
    "until it closes": b"HTTP/1.0 200 OK\r\n\r\nok",
    "a second reply": OK + OK.replace(b"ok", b"no"),
}


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("piece", [1, 1000])
def test_every_framing_of_a_reply_is_understood(proxy, service, http, framing, piece):
    def answer(connection, stream):
        sent = FRAMINGS[framing]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            for at in range(0, len(sent), piece):
                connection.sendall(sent[at : at + piece])
            connection.shutdown(socket.SHUT_WR)

    service.answer = answer
    first = http.post(proxy.address, headers=KEY)
    assert (first.text, "x-trailer" in first.headers) == ("ok", False)
    assert_replays(http.post(proxy.address, headers=KEY), first)


def test_a_service_may_refuse_an_upload_before_it_ends(proxy, service, http):
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno"
    done = threading.Event()
    service.answer = lambda connection, stream: (connection.sendall(refusal), done.wait(60))
    assert http.post(proxy.address, headers=KEY, content=b"\n" * 2**25).text == "no"
    done.set()


def test_a_keyed_put_is_never_resent_on_a_fresh_connection(proxy, service, http):
    http.get(proxy.address)
    service.answer = lambda connection, stream: connection.shutdown(socket.SHUT_RDWR)
    assert_refused(http.put(proxy.address, headers=KEY), 502, "outcome_unknown")
    assert len(service.heads) == 2


def test_a_browser_can_read_that_the_service_is_gone(proxy, service, http):
    origin = "https://shop.example"
    granted = OK.replace(b"OK", b"OK\r\nAccess-Control-Allow-Origin: " + origin.encode())
    service.answer = lambda connection, stream: connection.sendall(granted)
    http.options(proxy.address, headers={"origin": origin})
    service.answer = lambda connection, stream: connection.shutdown(socket.SHUT_RDWR)
    for asking, allowed in [(origin, origin), ("https://stranger.example", None)]:
        reply = http.post(proxy.address, headers={"origin": asking})
        assert (reply.status_code, reply.headers.get("access-control-allow-origin")) == (
            502,
            allowed,
        )


def test_a_refused_connection_releases_the_key(proxy, http):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy.configure(closed.getsockname()[1])
        reply = http.post(proxy.address, headers=KEY)
    assert_refused(reply, 502, "upstream_unreachable", retry=True)
    proxy.configure()
    assert http.post(proxy.address, headers=KEY).text == "ok"


@pytest.mark.parametrize(("sent", "status"), [(None, 504), (b"", 502), (OK[:-2], 502), (b"?", 502)])
def test_a_timeout_or_cut_makes_the_key_unknown(proxy, service, http, sent, status):
    def answer(connection, stream):
        if sent is not None:
            connection.sendall(sent)
            connection.shutdown(socket.SHUT_RDWR)

    service.answer = answer
    proxy.configure(timeout_seconds=0.5 if sent is None else 30)
    assert_refused(http.post(proxy.address, headers=KEY), status, "outcome_unknown")
    assert_refused(http.post(proxy.address, headers=KEY), 409, "outcome_unknown")
    assert len(service.heads) == 1


def test_connections_are_reused_but_not_once_the_upstream_closed_them(proxy, service, http):
    for _ in range(5):
        http.get(proxy.address)
    assert len(service.connections) < 5
    service.connections[-1].shutdown(socket.SHUT_RDWR)
    assert http.post(proxy.address, headers=KEY).text == "ok"


@pytest.mark.parametrize("header", ["X-Account", "X-Api-Key"])
def test_a_header_can_name_the_caller(proxy, service, http, tmp_path, header):
    proxy.configure(caller_header=header)
    first = http.post(proxy.address, headers={**KEY, header: "ann-123"})
    http.post(proxy.address, headers={**KEY, header: "bob-456"})
    assert_replays(http.post(proxy.address, headers={**KEY, header: "ann-123"}), first)
    assert len(service.heads) == 2
    readable = any(b"ann-123" in file.read_bytes() for file in tmp_path.iterdir())
    assert readable == (header == "X-Account")


def test_flags_fit_it_to_other_clients(service, http, sqlite_url):
    def send(method="DELETE", **headers):
        return http.request(method, f"http://127.0.0.1:{port}", headers={"x-id": "k", **headers})

    port = free_port()
    flags = f"""--upstream http://127.0.0.1:{service.server_address[1]} --store {sqlite_url}
        --port {port} --header X-Other --header X-Id --method delete --retry-on 503
        --compare-header Ledger --ignore-cookie ab --error-format problem"""
    with python("-m", "onceward", "proxy", *flags.split()) as process:
        process.wait_for_port(port)
        answer = service.answer
        service.answer = lambda connection, stream: connection.sendall(OK.replace(b"200", b"503"))
        assert send().status_code == 503
        service.answer = answer
        first = send(cookie="ab=1")
        assert_replays(send(cookie="ab=2"), first)
        assert "another host or account" in send(ledger="2").json()["detail"]
        assert (send("POST").text, len(service.heads)) == ("ok", 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--upstream 127.0.0.1:1", "--upstream takes a URL"),
        ("--upstream http://127.0.0.1:1 --include pay", "list of paths"),
    ],
)
def test_a_bad_option_is_named_before_serving(tmp_path, options, cause):
    command = [sys.executable, "-m", "onceward", "proxy", *options.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert cause in done.stderr


def test_an_idle_connection_is_closed_though_no_request_follows(proxy, service, http):
    assert http.get(proxy.address).text == "ok"
    eventually(lambda: service.connections[0].fileno() == -1)
