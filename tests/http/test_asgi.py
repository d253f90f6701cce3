"""What is particular to ASGI, Starlette and FastAPI."""

import asyncio
from contextlib import suppress

import httpx
import pytest
from fastapi import BackgroundTasks, FastAPI, Request
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.responses import FileResponse, JSONResponse

from onceward import RERUN, ConfigurationError
from onceward.asgi import IdempotencyMiddleware
from tests.http.checks import assert_refused, assert_replays
from tests.support.processes import free_port, python

pytestmark = pytest.mark.anyio


@pytest.fixture
def api():
    api = FastAPI()
    api.runs = []

    @api.post("/pay")
    async def pay(request: Request, tasks: BackgroundTasks, fail: str = ""):
        api.runs.append(await request.body())
        if fail == "now":
            raise RuntimeError
        if fail == "later":
            tasks.add_task(lambda: 1 / 0)
        if fail == "hang":
            await asyncio.Event().wait()
        return len(api.runs)

    api.post("/hooks")(lambda: None)
    api.get("/pay")(lambda: None)
    return api


@pytest.fixture(params=["added", "wrapped"])
def guard(request, api, once):
    def guard(**options):
        if request.param == "wrapped":
            return IdempotencyMiddleware(api, once=once, **options)
        api.add_middleware(IdempotencyMiddleware, once=once, **options)
        return api

    return guard


async def call(app, path="/pay", method="POST", root_path="", content=b"", **headers):
    transport = httpx.ASGITransport(app, raise_app_exceptions=False, root_path=root_path)
    request = httpx.Request(
        method, f"http://shop{path}", headers={"idempotency-key": "k", **headers}, content=content
    )
    async with httpx.AsyncClient(transport=transport) as client:
        return await client.send(request)


async def call_raw(app, send, **scope):
    async def receive():
        return {"type": "http.request"}

    headers = [(b"Idempotency-Key", b"k")]
    await app(
        {"type": "http", "method": "POST", "path": "/pay", "headers": headers, **scope},
        receive,
        send,
    )


@pytest.mark.parametrize(("fail", "status"), [("now", 500), ("later", 200)])
async def test_an_exception_before_or_after_the_reply(guard, api, fail, status):
    app = guard()
    first = await call(app, f"/pay?fail={fail}")
    assert_replays(await call(app, f"/pay?fail={fail}"), first)
    assert (first.status_code, len(api.runs)) == (status, 1)


@pytest.mark.parametrize("status", [200, 204])
async def test_the_outcome_is_stored_before_the_client_can_see_it(once, status):
    async def inner(scope, receive, send):
        headers = [(b"content-length", b"2")] if status == 200 else []
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": b"ok", "more_body": True})
        await send({"type": "http.response.body"})

    async def retry_at_once(message):
        seen.append((await call(app)).status_code)

    app, seen = IdempotencyMiddleware(inner, once=once, wait=0), []
    await call_raw(app, retry_at_once)
    assert seen == [status] * 3


async def test_a_reply_short_of_its_length_is_a_failure(once):
    app = IdempotencyMiddleware(JSONResponse(1, headers={"content-length": "9"}), once=once)
    await call(app)
    assert_refused(await call(app), 500, "internal_error")


async def test_a_server_that_raises_for_a_lost_client_or_sends_files_itself(once, tmp_path):
    async def gone(message):
        raise ConnectionResetError

    (file := tmp_path / "receipt").write_bytes(b"x" * 200_000)
    app = IdempotencyMiddleware(FileResponse(file), once=once)
    await call_raw(
        app, gone, extensions={"http.response.pathsend": {}}, asgi={"spec_version": "2.4"}
    )
    file.unlink()
    assert (await call(app)).content == b"x" * 200_000


async def test_cancelled_work_turns_unknown_and_a_callback_may_read_its_body(api, once):
    async def ask_the_bank(request):
        return RERUN if await request.json() == 5 else None

    app = IdempotencyMiddleware(api, once=once)
    first = asyncio.create_task(call(app, "/pay?fail=hang", content=b"5"))
    while not api.runs:
        await asyncio.sleep(0.01)
    first.cancel()
    with suppress(asyncio.CancelledError):
        await first
    assert_refused(await call(app, "/pay?fail=hang", content=b"5"), 409, "outcome_unknown")

    async def echo(scope, receive, send):
        await JSONResponse(await Request(scope, receive).json())(scope, receive, send)

    app = IdempotencyMiddleware(echo, once=once, on_crash=ask_the_bank)
    assert (await call(app, "/pay?fail=hang", content=b"5")).json() == 5


async def test_inside_authentication_and_other_middleware(api, once):
    class Tokens(AuthenticationBackend):
        async def authenticate(self, connection):
            return AuthCredentials(), SimpleUser(connection.headers["authorization"][:3])

    async def passing(request, call_next):
        return await call_next(request)

    async def caller(request):
        return request.user.username

    api.middleware("http")(passing)
    api.add_middleware(IdempotencyMiddleware, once=once, caller=caller)
    api.add_middleware(AuthenticationMiddleware, backend=Tokens())
    api.middleware("http")(passing)
    first = await call(api, authorization="ann-1", content=b"5")
    assert_replays(await call(api, authorization="ann-2", content=b"5"), first)
    await call(api, authorization="bob-1", content=b"6")
    assert api.runs == [b"5", b"6"]


@pytest.mark.parametrize("listed", ["/pay", "/api/pay"])
async def test_paths_are_matched_below_the_root_path(guard, listed):
    app = guard(include=[listed])
    first = await call(app, "/api/pay", root_path="/api")
    assert_replays(await call(app, "/api/pay", root_path="/api"), first)


async def test_the_header_shows_in_openapi(guard):
    app = guard(exclude=["/hooks"], required=True)
    await call(app, "/openapi.json", "GET")
    paths = (await call(app, "/openapi.json", "GET")).json()["paths"]
    shown = [
        (method, path, parameter["required"])
        for path, operations in paths.items()
        for method, operation in operations.items()
        for parameter in operation.get("parameters", ())
        if parameter["name"] == "Idempotency-Key"
    ]
    assert shown == [("post", "/pay", True)]


@pytest.mark.parametrize(
    "option",
    [{"include": "/pay"}, {"caller": "X-User"}, {"max_body_bytes": "1M"}, {"ttl": 5}, {"once": ""}],
)
def test_a_bad_option_is_named(api, once, option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        IdempotencyMiddleware(api, **{"once": once, **option})


def test_under_trio_start_up_says_why_it_cannot_work(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from fastapi import FastAPI\n"
        "from onceward import Onceward, asgi\n"
        "app = FastAPI()\n"
        "app.add_middleware(asgi.IdempotencyMiddleware, once=Onceward('sqlite:///keys.db'))\n"
    )
    words = f"-m hypercorn -k trio -w 0 -b 127.0.0.1:{free_port()} shop:app".split()
    with python(*words, cwd=tmp_path) as server:
        assert server.popen.wait(60) != 0
        assert "--worker-class asyncio" in server.output
