"""What is particular to a single Redis server: URLs, durability, restarts and a full memory."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest
from redis.connection import AbstractConnection
from redis.exceptions import OutOfMemoryError

from onceward import ConfigurationError, Onceward, StoreUnavailable
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys.outcome import Outcome
from onceward._store.contract import Mode
from onceward._store.redis import replicas
from onceward._store.tables.activity import Tally
from onceward.testing import Clock
from tests.support.counting import begin, ran, runs
from tests.support.processes import free_port, require
from tests.support.redis import Redis

KEYS = [f"key-{n}" for n in range(20)]


@pytest.fixture
def server():
    """One that a test may break."""
    with Redis() as server:
        yield server


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("redis://:hunter2@127.0.0.1:port", "percent-encoded"),
        ("redis://:hunter2#x@127.0.0.1", "percent-encoded"),
        ("redis://hunter2:1/x@127.0.0.1", "percent-encoded"),
        ("redis://:1?hunter2@127.0.0.1", "percent-encoded"),
        ("redis://127.0.0.1/zero", "6379/0"),
        ("redis://127.0.0.1?durability=none", "strict or relaxed"),
        ("redis://127.0.0.1?durabilty=relaxed", "no option 'durabilty'"),
        ("redis://127.0.0.1?ssl_ca_certs=ca.pem", "no option 'ssl_ca_certs'"),
        ("rediss://127.0.0.1?ssl_cert_reqs=no", "required or none"),
        ("redis://127.0.0.1?prefix={a}", "letters"),
        ("redis://127.0.0.1?socket_timeout=0", "above 0"),
    ],
)
def test_a_bad_url_says_what_to_write(url, advice):
    with pytest.raises(ConfigurationError, match=advice) as refusal:
        Onceward(url)
    assert "hunter2" not in str(refusal.value)


def test_a_server_that_is_down_is_reported_without_its_password():
    port = free_port()
    once = Onceward(f"redis://user:hunter2@127.0.0.1:{port}/3")
    assert internals(once).store.backend.location == f"redis://127.0.0.1:{port}/3"
    with pytest.raises(StoreUnavailable, match=f"127.0.0.1:{port}") as failure:
        runs(once, KEYS)
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("appendonly", "no"),
        ("appendfsync", "everysec"),
        ("no-appendfsync-on-rewrite", "yes"),
        ("maxmemory-policy", "allkeys-lru"),
        ("maxmemory-policy", "volatile-lru"),
    ],
)
def test_a_server_that_may_forget_is_refused_unless_relaxed(server, name, value):
    server.client.config_set(name, value)
    with Onceward(server.url) as once, pytest.raises(ConfigurationError) as refusal:
        runs(once, KEYS)
    assert f"Set {name} " in str(refusal.value)
    assert f"(now {value})" in str(refusal.value)
    assert server.client.dbsize() == 0
    with Onceward(f"{server.url}?durability=relaxed") as once:
        assert runs(once, KEYS * 2) == len(KEYS)


def test_a_server_without_config_is_refused_with_the_way_out():
    with Redis("--rename-command", "CONFIG", "") as server:
        with Onceward(server.url) as once, pytest.raises(ConfigurationError) as refusal:
            runs(once, KEYS)
        assert "CONFIG GET" in str(refusal.value)
        assert "?durability=relaxed" in str(refusal.value)


def test_the_documented_acl_is_enough(server):
    rules = "on >p@ss/word ~onceward:* +@all -@dangerous"
    server.command("ACL", "SETUSER", "app", *rules.split())
    url = f"redis://app:p%40ss%2Fword@127.0.0.1:{server.port}/2"
    with Onceward(url) as once:
        with pytest.raises(ConfigurationError, match=r"\+config\|get"):
            runs(once, KEYS)
        server.command("ACL", "SETUSER", "app", "+config|get")
        with pytest.raises(ConfigurationError, match=r"\+info"):
            runs(once, KEYS)
        server.command("ACL", "SETUSER", "app", "+info")
        assert runs(once, KEYS * 2) == len(KEYS)
    with Onceward(url.replace("word", "wrong")) as once:
        with pytest.raises(StoreUnavailable, match="user and password") as failure:
            runs(once, KEYS)
        assert "wrong" not in str(failure.value)


def test_tls_checks_the_certificate(tmp_path):
    certificate, key, port = tmp_path / "certificate.pem", tmp_path / "key.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [require("openssl", "openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    files = "--tls-cert-file", certificate, "--tls-key-file", key
    with Redis("--tls-port", port, "--tls-auth-clients", "no", *files):
        with Onceward(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}") as once:
            assert runs(once, KEYS * 2) == len(KEYS)
        for unproven in (f"127.0.0.1:{port}", f"localhost:{port}?ssl_ca_certs={certificate}"):
            with (
                Onceward(f"rediss://{unproven}") as once,
                pytest.raises(StoreUnavailable, match="certificate"),
            ):
                runs(once, KEYS)
        for unchecked in ("none", "CERT_NONE"):
            with Onceward(f"rediss://127.0.0.1:{port}?ssl_cert_reqs={unchecked}") as once:
                assert runs(once, KEYS) == 0


@pytest.mark.parametrize(("stamp", "advice"), [("3 1", "newer release"), ("1 16", "Cluster")])
def test_a_store_in_another_format_is_refused(server, stamp, advice):
    server.client.set("onceward:{format}:version", stamp)
    with Onceward(server.url) as once, pytest.raises(ConfigurationError, match=advice):
        runs(once, KEYS)


@pytest.mark.parametrize(
    "use",
    [
        lambda once: once.events.read(),
        lambda once: once.events.ingest(
            [
                {
                    "transaction_id": "t",
                    "customer_id": "c",
                    "event_type": "call",
                    "timestamp": Clock(once).now(),
                }
            ]
        ),
        lambda once: once.customers.create("Acme"),
        lambda once: once.resources.create("credit", {}, uniqueness_key="u"),
    ],
)
def test_other_mechanisms_are_refused(redis_url, use):
    with Onceward(redis_url) as once, pytest.raises(ConfigurationError, match="keys only"):
        use(once)


def test_keys_survive_a_crash_and_callers_do_not_notice_the_old_connections(server):
    with Onceward(server.url) as once:
        assert runs(once, KEYS) == len(KEYS)
        running = run_blocking(begin(once, "running"))
        server.stop()
        server.start()
        run_blocking(running.finish(Outcome(200, [], b"running")))
        assert runs(once, [*KEYS, "running"]) == 0
        server.stop()
        with pytest.raises(StoreUnavailable):
            runs(once, ["new"])
        server.start()
        assert runs(once, ["new", "new"]) == 1


def test_a_count_sent_on_a_stale_connection_is_added_once(server):
    def activity(work):
        return internals(once).store.backend.run(Mode.ALONE, lambda tx: work(tx.activity))

    with Onceward(server.url) as once:
        for _ in range(3):
            activity(lambda table: table.add([Tally("acme", "day", "new", 2**60 + 1, None)]))
            server.command("CLIENT", "KILL", "TYPE", "normal")
        counted = activity(lambda table: table.tallies("acme", ["day"]))
    assert counted == [("day", "new", 3 * (2**60 + 1))]


def test_a_silent_server_is_given_up_on(server):
    with Onceward(f"{server.url}?socket_timeout=1") as once:
        runs(once, KEYS)
        server.process.signal(signal.SIGSTOP)
        try:
            with pytest.raises(StoreUnavailable, match="Timeout"):
                runs(once, ["new"])
        finally:
            server.process.signal(signal.SIGCONT)
        assert runs(once, KEYS) == 0


def test_a_full_server_refuses_new_keys_but_records_and_replays(server):
    with Onceward(server.url) as once:
        runs(once, KEYS)
        running = run_blocking(begin(once, "running"))
        server.client.config_set("maxmemory", 1)
        with pytest.raises(OutOfMemoryError):
            server.client.set("anything", "else")
        with pytest.raises(StoreUnavailable, match="maxmemory"):
            runs(once, ["new"])
        run_blocking(running.finish(Outcome(200, [], b"running")))
        assert runs(once, [*KEYS, "running"]) == 0


def test_nothing_expires_by_itself_and_a_sweep_leaves_nothing_behind(server):
    def names():
        return {name for name in server.client.keys() if b"tallies" not in name}  # noqa: SIM118

    with Onceward(server.url) as once:
        clock = Clock(once)
        clock.freeze()
        empty = names()
        runs(once, KEYS)
        run_blocking(run_blocking(begin(once, "failed")).finish(Outcome(500, [], b"")))
        running = run_blocking(begin(once, "running"))
        assert {server.client.ttl(name) for name in names()} == {-1}
        running.release()
        run_blocking(running.finish(Outcome(200, [], b"")))
        clock.advance(24 * 3600)
        once.sweep()
        assert names() == empty


def test_a_step_is_one_round_trip_for_one_caller_or_many(redis_url, monkeypatch):
    async def together():
        return await asyncio.gather(*(begin(once, key) for key in KEYS))

    sent, send = [], AbstractConnection.send_packed_command

    def noting(connection, packets, **options):
        sent.append(b"".join(packets))
        send(connection, packets, **options)

    with Onceward(redis_url) as once:
        monkeypatch.setattr(once._housekeeper, "start", lambda: None)
        monkeypatch.setattr(replicas, "_FRESH_SECONDS", 3600)
        runs(once, ["warm-up"])
        monkeypatch.setattr(AbstractConnection, "send_packed_command", noting)
        runs(once, ["alone"])
        attempts = asyncio.run(together())
        assert [packet.count(b"EVALSHA") for packet in sent] == [1, 1, 1]
        for attempt in attempts:
            run_blocking(attempt.finish(Outcome(200, [], b"")))


@pytest.mark.anyio
async def test_a_group_larger_than_one_script_call_is_served_whole(redis_url):
    with Onceward(redis_url) as once:
        keys = [str(n % 1500) for n in range(2000)]
        assert sum(await asyncio.gather(*(ran(once, key) for key in keys))) == 1500


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("store", ["redis_url", "redis_cluster_url"])
def test_forked_children_and_their_parent_run_each_key_once(request, store):
    with Onceward(request.getfixturevalue(store)) as once:
        runs(once, ["before"])
        children = []
        for _ in range(4):
            if not (child := os.fork()):
                count = 255
                try:
                    count = runs(once, KEYS)
                    once.close()
                finally:
                    os._exit(count)
            children.append(child)
        counts = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        assert sum(counts) == len(KEYS)
        assert runs(once, ["before", *KEYS, "after"]) == 1


def test_a_signal_that_raises_while_a_command_is_packed_does_not_crash_the_process():
    program = """
import signal
from onceward._store.redis.node import pack

signal.signal(signal.SIGALRM, signal.default_int_handler)
words = list(range(50_000))
for number in range(1, 40):
    try:
        signal.setitimer(signal.ITIMER_REAL, number / 1000)
        while True:
            pack(words)
    except KeyboardInterrupt:
        pass
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0
