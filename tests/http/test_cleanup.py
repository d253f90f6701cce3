"""A reply is final only once the application has returned, since it may commit after replying."""

import asyncio
from contextlib import suppress
from threading import Event
from typing import Annotated

import fastapi
import flask
import httpx
import pytest
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI
from fastapi.responses import JSONResponse, StreamingResponse
from packaging.version import Version
from werkzeug.test import Client

from onceward import asgi, current, wsgi
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys.details import decode_details
from onceward._core.keys.request import id_prefix
from onceward._http.adapters import asgi_arrival
from tests.http.checks import assert_refused, assert_replays
from tests.http.shop import Locked
from tests.support.processes import eventually, free_port, python

KEY = {"idempotency-key": "k"}

cleans_up_after_the_reply = pytest.mark.skipif(
    Version(fastapi.__version__) < Version("0.118"), reason="It ends dependencies before the reply"
)


def kept_reply(once):
    def read(tx):
        return tx.keys.find("default", id_prefix("default", "k"), 1)

    return decode_details(run_blocking(internals(once).store.read(read))[0].details).reply


class Bank:
    """A FastAPI application with the usual session dependency."""

    def __init__(self):
        self.runs, self.error, self.gate = 0, None, Event()
        self.gate.set()
        self.app = app = FastAPI()

        def session():
            yield
            self.commit()

        @app.post("/pay", status_code=201)
        def pay(db: Annotated[None, Depends(session)], stream: bool = False):
            self.runs += 1
            return StreamingResponse(iter([b"a", b"b"])) if stream else self.runs

        @app.post("/mail")
        async def mail(tasks: BackgroundTasks):
            tasks.add_task(self.commit)

        router = APIRouter()
        router.post("/pay")(lambda: None)
        app.include_router(router, prefix="/v2", dependencies=[Depends(session)])

    def commit(self):
        assert self.gate.wait(60)
        if self.error:
            raise self.error


@pytest.fixture
def bank():
    bank = Bank()
    yield bank
    bank.gate.set()


@pytest.fixture(params=["added", "wrapped", "around a middleware"])
def serve(request, bank, hosts, once, http):
    def serve(**options):
        if request.param == "around a middleware":
            bank.app.middleware("http")(lambda request, call_next: call_next(request))
        if request.param == "wrapped":
            hosts["asgi"].app = asgi.IdempotencyMiddleware(bank.app, once=once, **options)
        else:
            bank.app.add_middleware(asgi.IdempotencyMiddleware, once=once, **options)
            hosts["asgi"].app = bank.app
        return lambda path="/pay": http.post(hosts["asgi"].address + path, headers=KEY)

    return serve


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(asgi_arrival, "HOLD_SECONDS", 600)


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize("path", ["/pay", "/v2/pay"])
def test_nobody_gets_a_success_whose_commit_failed(bank, serve, path):
    post, bank.error = serve(), RuntimeError()
    first = post(path)
    assert first.status_code == 500
    assert_replays(post(path), first)


@pytest.mark.usefixtures("patient")
@cleans_up_after_the_reply
def test_a_stream_whose_commit_failed_does_not_end(bank, serve):
    post, bank.error = serve(), RuntimeError()
    with pytest.raises(httpx.TransportError):
        post("/pay?stream=1")
    assert_refused(post("/pay?stream=1"), 500, "internal_error")


@pytest.mark.usefixtures("patient")
def test_a_commit_that_may_be_retried_frees_the_key(bank, serve):
    post, bank.error = serve(retry_on=[Locked]), Locked()
    assert post().status_code == 500
    bank.error = None
    assert post().json() == 2


@pytest.mark.parametrize("error", [None, RuntimeError(), Locked()], ids=repr)
@cleans_up_after_the_reply
def test_slow_clean_up_lets_the_reply_go_and_keeps_the_key_running(
    bank, serve, once, monkeypatch, error
):
    monkeypatch.setattr(asgi_arrival, "HOLD_SECONDS", 0.01)
    post, bank.error = serve(wait=0, retry_on=[Locked]), error
    bank.gate.clear()
    first = post()
    assert (first.status_code, kept_reply(once).body) == (201, first.content)
    assert_refused(post(), 409, "request_in_progress", retry=True)
    bank.gate.set()
    eventually(lambda: once.keys.get("k").state != "running")
    if error:
        assert_refused(post(), 409, "outcome_unknown")
    else:
        assert_replays(post(), first)


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize("serve", ["added", "wrapped"], indirect=True)
def test_fastapis_private_exit_stack_shows_when_no_clean_up_is_pending(bank, serve):
    post = serve(wait=0)
    bank.gate.clear()
    first = post("/mail")
    assert_replays(post("/mail"), first)


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize("serve", ["added", "wrapped"], indirect=True)
def test_an_inner_middleware_may_commit_too(bank, serve):
    def transaction(app):
        async def commit_after(scope, receive, send):
            await app(scope, receive, send)
            raise RuntimeError

        return commit_after

    bank.app.add_middleware(transaction)
    assert_refused(serve()("/mail"), 500, "internal_error")


@pytest.mark.parametrize(
    ("serve", "handled"), [("wrapped", Exception), ("added", Locked)], indirect=["serve"]
)
def test_an_exception_handler_can_free_the_key(bank, serve, handled):
    @bank.app.post("/locked")
    def locked():
        bank.runs += 1
        raise Locked

    @bank.app.exception_handler(handled)
    def later(request, error):
        current().release()
        return JSONResponse("later", 503)

    post = serve()
    assert ([post("/locked").json() for _ in "12"], bank.runs) == (["later", "later"], 2)


@pytest.mark.anyio
async def test_a_blocking_handler_that_outlasts_a_timeout_is_recorded(bank, once):
    router = APIRouter()

    @router.post("/slow")
    def slow():
        loop.call_soon_threadsafe(deadline.reschedule, 0)
        bank.commit()
        return "paid"

    bank.gate.clear()
    bank.app.include_router(router)
    bank.app.add_middleware(asgi.IdempotencyMiddleware, once=once)
    loop, transport = asyncio.get_running_loop(), httpx.ASGITransport(bank.app)
    async with httpx.AsyncClient(transport=transport, headers=KEY) as client:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as deadline:
                await client.post("http://shop/slow")
        bank.gate.set()
        assert (await client.post("http://shop/slow")).json() == "paid"


KILLED_IN_COMMIT = """
import os, fastapi, onceward.asgi

def session():
    yield
    os.kill(os.getpid(), 9)

app = fastapi.FastAPI()
app.post("/pay", dependencies=[fastapi.Depends(session)])(lambda: "paid")
app.add_middleware(onceward.asgi.IdempotencyMiddleware, once=onceward.Onceward())
"""


@pytest.mark.parametrize("serve", ["added"], indirect=True)
def test_a_kill_in_the_commit_leaves_the_key_unknown(serve, sqlite_url, clock, http, tmp_path):
    (tmp_path / "shop.py").write_text(KILLED_IN_COMMIT)
    port, env = free_port(), {"ONCEWARD_URL": sqlite_url}
    with python("-m", "uvicorn", "--port", port, "shop:app", env=env, cwd=tmp_path) as server:
        server.wait_for_port(port)
        with suppress(httpx.TransportError):
            http.post(f"http://127.0.0.1:{port}/pay", headers=KEY)
        assert server.popen.wait(60) == -9
    clock.advance(31)
    assert_refused(serve()(), 409, "outcome_unknown")


def fail():
    raise RuntimeError


def commits_after_its_last_chunk(environ, start_response):
    start_response("201 Created", [("Content-Length", "2")])
    yield b"ok"
    fail()


def commits_after_writing(environ, start_response):
    start_response("201 Created", [("Content-Length", "2")])(b"ok")
    fail()


def commits_in_teardown(environ, start_response):
    site = flask.Flask(__name__)
    site.post("/")(lambda: "ok")
    site.teardown_appcontext(lambda error: fail())
    return site(environ, start_response)


@pytest.mark.parametrize(
    "inner", [commits_after_its_last_chunk, commits_after_writing, commits_in_teardown]
)
def test_nobody_gets_a_wsgi_success_whose_commit_failed(once, inner):
    client = Client(wsgi.IdempotencyMiddleware(inner, once=once))
    assert [client.post(headers=KEY, buffered=True).status_code for _ in "12"] == [500, 500]


@pytest.mark.parametrize(
    ("on_close", "states"),
    [(None, ["done", "done"]), (int, ["running", "done"]), (fail, ["running", "unknown"])],
)
def test_werkzeugs_private_callbacks_show_whether_closing_is_work(once, on_close, states):
    response = flask.Response("ok")
    if on_close:
        response.call_on_close(on_close)
    first = Client(wsgi.IdempotencyMiddleware(response, once=once)).post(headers=KEY)
    assert (first.text, once.keys.get("k").state) == ("ok", states[0])
    with suppress(RuntimeError):
        first.close()
    eventually(lambda: once.keys.get("k").state == states[1])
    assert on_close is None or kept_reply(once).body == b"ok"
