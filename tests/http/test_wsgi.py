"""What is particular to WSGI."""

import gc
import subprocess
import sys

import pytest
from werkzeug.test import Client, create_environ

from onceward.wsgi import IdempotencyMiddleware


def post(app, path="/pay", **options):
    with Client(app).post(path, headers={"Idempotency-Key": "k"}, **options) as reply:
        reply.get_data()
    return reply


def writes(environ, start_response):
    start_response("200 OK", [])(b"a")
    return [b"b"]


def starts_late(environ, start_response):
    start_response("200 OK", [])
    yield b""
    yield b"ab"


def starts_again(environ, start_response):
    start_response("200 OK", [("Content-Length", "1")])
    start_response("500 Oops", [], (ValueError, ValueError(), None))
    return [b"ab"]


def raises(environ, start_response):
    start_response("200 OK", [])
    raise RuntimeError
    yield


@pytest.mark.parametrize(
    ("inner", "status"), [(writes, 200), (starts_late, 200), (starts_again, 500), (raises, 500)]
)
def test_every_way_to_answer_is_replayed(once, inner, status):
    app = IdempotencyMiddleware(inner, once=once)
    first, retry = post(app), post(app)
    assert (first.status_code, retry.status_code) == (status, status)
    assert (retry.data, retry.headers["idempotent-replayed"]) == (first.data, "true")
    assert inner is raises or first.data == b"ab"


def test_a_worker_told_to_exit_leaves_the_key_unknown(once):
    app = IdempotencyMiddleware(lambda *call: sys.exit(), once=once)
    with pytest.raises(SystemExit):
        post(app)
    assert post(app).json["code"] == "outcome_unknown"


def test_a_reply_dropped_unread_leaves_the_key_unknown(once):
    app = IdempotencyMiddleware(starts_late, once=once)
    app(create_environ("/pay", method="POST", headers={"Idempotency-Key": "k"}), lambda *call: len)
    gc.collect()
    assert post(app).json["code"] == "outcome_unknown"


def test_the_applications_iterable_is_closed_once(once):
    class Chunks(list):
        def close(self):
            self.append("closed")

    def inner(environ, start_response):
        start_response("200 OK", [])
        return chunks

    chunks = Chunks([b"ab"])
    post(IdempotencyMiddleware(inner, once=once))
    assert chunks == [b"ab", "closed"]


def test_the_caller_sees_the_request_below_a_script_name(once):
    def caller(request):
        seen.append((request.method, request.path, request.headers["IDEMPOTENCY-key"]))
        assert request.body == b"5"
        return request.environ["SERVER_NAME"]

    def echo(environ, start_response):
        start_response("200 OK", [])
        return [environ["wsgi.input"].read(1)]

    app, seen = IdempotencyMiddleware(echo, once=once, caller=caller, include=["/é"]), []
    assert post(app, "/é", base_url="http://shop/eu", data=b"5").data == b"5"
    assert post(app, "/é", base_url="http://shop/us", data=b"5").status_code == 409
    assert seen == [("POST", "/eu/é", "k"), ("POST", "/us/é", "k")]


def test_it_loads_no_async_machinery():
    check = "import sys, onceward.wsgi; assert not {'asyncio', 'starlette'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
