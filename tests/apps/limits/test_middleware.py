"""The middleware and the proxy never refuse a body for its JSON, and stay under the memory cap."""

import gzip
from contextlib import ExitStack
from pathlib import Path

import pytest

from onceward import Onceward, asgi
from tests.apps.limits.support import (
    MIB,
    ONE_COSTLY_BODY_CAP_MB,
    PATIENT,
    array_of,
    ask,
    at_once,
    memory_mb,
    post,
    statuses,
    tuned,
)
from tests.support.processes import free_port, python


async def bare(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    headers = [(b"content-length", b"0")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body"})


def guarded():
    return asgi.IdempotencyMiddleware(bare, once=Onceward())


def uvicorn(url, *application):
    port = free_port()
    arguments = (
        "-c",
        f"{PATIENT}; import uvicorn; uvicorn.main()",
        "--app-dir=.",
        "--lifespan=off",
        f"--port={port}",
        *application,
    )
    server = python(*arguments, env={"ONCEWARD_URL": url}, cwd=Path(__file__).parents[3])
    server.port = port
    return server


@pytest.fixture(scope="module", params=["middleware", "proxy"])
def api(request, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('store')}/onceward.db"
    here = "tests.apps.limits.test_middleware"
    application = [f"{here}:bare"] if request.param == "proxy" else ["--factory", f"{here}:guarded"]
    with ExitStack() as stack:
        api = stack.enter_context(uvicorn(url, *application))
        api.wait_for_port(api.port)
        if request.param == "proxy":
            upstream = f"http://127.0.0.1:{api.port}"
            api = stack.enter_context(
                tuned(PATIENT, "proxy", "--store", url, "--upstream", upstream)
            )
        yield api


@pytest.fixture(autouse=True)
def _under_the_cap(api):
    yield
    print(f"peak: {memory_mb(api):.0f} MB")
    assert memory_mb(api) < ONE_COSTLY_BODY_CAP_MB


@pytest.mark.parametrize(
    "body",
    [array_of(b"{}", 5_000_000), b"[" * 8 * MIB, b"[1e999999999999999999999]", b"9" * 8 * MIB],
    ids=["dense", "deep", "exponent", "digits"],
)
def test_json_that_is_too_costly_to_parse_still_runs_once(api, body, request):
    key = f"Idempotency-Key: {request.node.callspec.id}"
    first, again, other = (ask(api, post("/", sent, key)) for sent in (body, body, body + b"1"))
    assert (first.status, again.status, other.status) == (200, 200, 409)
    assert "idempotent-replayed" in again.headers


def test_costly_bodies_at_once(api):
    body = array_of(b"1.5", 990_000)
    requests = [post("/", body, f"Idempotency-Key: costly-{n}") for n in range(4)]
    assert statuses(at_once(api, requests)) == {200}


def test_gzip_bombs_at_once(api):
    bomb = gzip.compress(b" " * 40 * MIB)
    requests = [post("/", bomb, "Idempotency-Key: bomb", "Content-Encoding: gzip")] * 20
    assert statuses(at_once(api, requests)) == {413}


def test_many_uploads_at_once(api):
    body = b'"%b"' % (b"x" * 1_000_000)
    requests = [post("/", body, "Idempotency-Key: upload")] * 400
    assert statuses(at_once(api, requests)) - {503} == {200}
