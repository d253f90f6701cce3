"""Starting `onceward serve`, and the routes that need no token."""

import re
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.metronome import http_at
from tests.support.postgres import Postgres
from tests.support.processes import TOKEN, accepts, eventually, require, serve

NO_TOKEN = {"ONCEWARD_TOKEN": ""}


def test_the_first_start_prints_a_curl_line_that_works_twice(url, once):
    require("curl", "curl")
    with serve(url, env=NO_TOKEN) as server:
        [line] = re.findall(r"curl .*", server.output)
        [token] = set(re.findall(r"ow_[\w-]+", server.output))
        first, second = (
            subprocess.run(shlex.split(line), capture_output=True, text=True, check=True).stdout
            for _ in range(2)
        )
    assert first.startswith("HTTP/1.1 200")
    assert first.splitlines()[-1] == second.splitlines()[-1]
    assert ["idempotent-replayed: true" in reply for reply in (first, second)] == [False, True]
    assert len(once.customers.list().items) == 1

    with serve(url, env=NO_TOKEN) as server, http_at(server.address, token) as http:
        assert len(http.get("/v1/customers").json()["data"]) == 1
        assert token not in server.output
    assert len(once.tokens.list()) == 1


def test_a_token_from_the_environment_is_neither_printed_nor_stored(url, once):
    with serve(url) as server, http_at(server.address, TOKEN) as http:
        assert http.post("/v1/customers", json={"name": "A"}).status_code == 200
        assert TOKEN not in server.output
    assert (once.tokens.list(), len(once.customers.list().items)) == ([], 1)


def test_two_workers_share_keys_and_stop_on_sigterm(url, once):
    with serve(url, "--workers", 2) as server, ThreadPoolExecutor(8) as threads:
        http = http_at(server.address, TOKEN)

        def create(number):
            headers = {"Idempotency-Key": f"k{number // 8}", "Connection": "close"}
            return http.post("/v1/customers", json={"name": "A"}, headers=headers).json()["data"]

        with http:
            ids = {customer["id"] for customer in threads.map(create, range(80))}
        children = [require("ps", "procps"), "-ww", "-o", "args=", "--ppid", str(server.popen.pid)]
        assert subprocess.check_output(children, text=True).count("import spawn_main") == 2
        server.popen.send_signal(signal.SIGTERM)
        assert server.popen.wait(60) == 0
        assert not accepts(server.port)
    assert len(ids) == 10
    assert ids == {customer.id for customer in once.customers.list().items}


def test_healthz_follows_the_store():
    with Postgres() as postgres, serve(postgres.new_database()) as server:

        def health():
            return httpx.get(f"{server.address}/healthz", timeout=60)

        assert health().json()["status"] == "ok"
        postgres.stop()
        assert health().status_code == 503
        with http_at(server.address, TOKEN) as http:
            refused = http.post("/v1/customers", json={"name": "A"})
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        postgres.start()
        assert eventually(lambda: health().status_code == 200)


def test_openapi_describes_the_requests(sqlite_url):
    with serve(sqlite_url) as server:
        assert httpx.get(f"{server.address}/healthz").status_code == 200
        reply = httpx.get(f"{server.address}/openapi.json")
    paths, schemas = reply.json()["paths"], reply.json()["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text)) <= schemas.keys()
    operations = [operation for methods in paths.values() for operation in methods.values()]
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    assert all(operation["summary"] for operation in operations)

    create = paths["/v1/contracts/create"]["post"]
    assert [parameter["name"] for parameter in create["parameters"]] == ["Idempotency-Key"]
    assert sorted(schemas["CreateContract"]["required"]) == ["customer_id", "starting_at"]
    assert schemas["AccessItem"]["properties"]["amount"]["type"] == "number"
    assert "ingest_alias" in [p["name"] for p in paths["/v1/customers"]["get"]["parameters"]]
