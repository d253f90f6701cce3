"""Which requests are guarded, which are the same, and whose they are: behind every guard."""

import gzip
import hashlib
import random
import socket

import pytest

from onceward._http import body as bodies
from tests.http.checks import assert_refused, assert_replays, replayed
from tests.http.guards import middlewares_only


def typed(content_type, content, **headers):
    return {"content": content, "headers": {"content-type": content_type, **headers}}


def json(text):
    return typed("application/json", text)


def form(text):
    return typed("application/x-www-form-urlencoded", text)


def zipped(text, mtime=0):
    content = gzip.compress(text, mtime=mtime)
    return typed("application/json", content, **{"content-encoding": "gzip"})


def upload(boundary, content="hello", filename="a.txt", kind="text/plain"):
    return typed(
        f"multipart/form-data; boundary={boundary}",
        f'--{boundary}\r\nContent-Disposition: form-data; name="f"; filename="{filename}"\r\n'
        f"Content-Type: {kind}\r\n\r\n{content}\r\n--{boundary}--\r\n",
    )


DEEP = "[" * 100_000 + "]" * 100_000

#: A first request, those that repeat it, and those that conflict with it.
SPELLINGS = {
    "members": (
        json('{"a":1,"n":{"x":1,"y":[2,3]}}'),
        [json('{ "n": {"y":[2,3], "x":1}, "\\u0061":1 }')],
        [json('{"a":1,"n":{"x":1,"y":[3,2]}}'), json('{"a":"1","n":{"x":1,"y":[2,3]}}')],
    ),
    "numbers": (json("[10]"), [json("[10.0]"), json("[1e1]")], [json("[10.000000000000000001]")]),
    "past 2^53": (json("[9007199254740992]"), [], [json("[9007199254740993]")]),
    "huge exponent": (json("[1e999999999]"), [json("[10e999999998]")], [json("[2e999999999]")]),
    "huger exponent": (json(f"[1e{'9' * 40}]"), [], [json(f"[2e{'9' * 40}]")]),
    "long integer": (json("9" * 100_000), [], [json("9" * 99_999 + "8")]),
    "deep": (json(DEEP), [], [json(f"[{DEEP}]")]),
    "not JSON": (json(b'{"a":\xff'), [], [json(b'{"a":\xfe')]),
    "lone surrogate": (json('"\\ud800"'), [], [json('"\\ud801"')]),
    "form": (form("a=1&b=x+y&b=2"), [form("b=x%20y&b=2&a=1")], [form("a=1&b=2&b=x+y")]),
    "query": ({"path": "/pay?a=1&b=2"}, [{"path": "/pay?b=%32&a=1"}], [{"path": "/pay?a=1"}]),
    "target": (
        {"path": "/teams"},
        [],
        [{"path": "/invoices"}, {"path": "/teams", "method": "PATCH"}],
    ),
    "multipart": (
        upload("AAA"),
        [upload("BBB")],
        [upload("AAA", "hellp"), upload("AAA", filename="b.txt"), upload("AAA", kind="text/csv")],
    ),
    "gzip": (zipped(b"[1]"), [zipped(b"[1]", 5), json("[1.0]")], [zipped(b"[2]")]),
    "bytes": (typed("text/plain", "[1]"), [], [typed("text/plain", "[1] ")]),
    "other headers": ({}, [{"headers": {"user-agent": "b", "x-request-id": "2"}}], []),
    "key with parameters": ({"key": '"k"'}, [{"key": '"k";p=1'}, {"key": '"k"; a;b="x,;"'}], []),
    "key in a list": ({"key": "k"}, [{"key": "k,k"}, {"key": 'k, "k";p=?1'}], []),
    "key with a comma": ({"key": '"a,b"'}, [{"key": '"a,b", "a,b"'}], []),
    "quoted key": ({"key": 'a"é'}, [{"key": '"a\\"é"'}], []),
}


@pytest.mark.parametrize("case", SPELLINGS)
def test_a_request_is_known_by_what_it_asks(api, case):
    request, same, different = SPELLINGS[case]
    first = api.post(**request)
    assert first.status_code == 201
    for other in different:
        assert_refused(api.post(**other), 409, "idempotency_key_reused")
    for other in [request, *same]:
        assert_replays(api.post(**other), first)
    assert api.shop.runs == 1


def test_a_mismatch_can_have_the_drafts_status(api):
    api.configure(mismatch_status=422)
    api.post(json=1)
    assert_refused(api.post(json=2), 422, "idempotency_key_reused")


def test_only_writes_with_a_key_are_guarded(api):
    for request in [{"key": None}, {"method": "GET"}] * 2:
        assert not replayed(api.post(**request))
    for method in ("PATCH", "PUT", "DELETE"):
        assert [replayed(api.post(method=method, key=method)) for _ in "12"] == [False, True]
    assert not replayed(api.post(method="PATCH", key="patch"))
    assert api.shop.runs == 8


def test_a_key_can_be_required(api):
    api.configure(required=True)
    assert_refused(api.post(key=None), 400, "idempotency_key_missing")
    for method in ("GET", "PUT", "DELETE"):
        assert api.post(key=None, method=method).status_code == 201


def test_a_key_has_1_to_255_characters(api):
    for key in ("", '""', "x" * 256):
        assert_refused(api.post(key=key), 400, "idempotency_key_invalid")
    assert api.post(key="x" * 255).status_code == 201
    assert api.shop.runs == 1


@pytest.mark.parametrize("any_shop", ["*", "{shop}", "<slug:shop>"])
@middlewares_only
def test_paths_can_be_included_and_left_out(api, any_shop):
    include = ["/pay", f"/shops/{any_shop}/orders/"]
    api.configure(include=include, exclude=["/pay/hooks"], required=True)
    guarded = ["/pay", "/pay/", "/pay/1", "/shops/é/orders", "/pay/hooks2"]
    free = ["/payouts", "/pay/hooks", "/pay/hooks/bank", "/shops/1/2/orders"]
    assert [p for p in guarded + free if api.post(p, key=None).status_code == 400] == guarded


def test_each_caller_has_its_own_keys(api):
    api.configure(caller=lambda request: request.headers.get("X-User"))
    ann = api.post(headers={"x-user": "ann", "authorization": "Bearer 1"})
    bob = api.post(headers={"x-user": "bob", "authorization": "Bearer 2"})
    assert (ann.json()["run"], bob.json()["run"]) == (1, 2)
    assert_replays(api.post(headers={"x-user": "ann", "authorization": "Bearer new"}), ann)


def test_a_caller_with_no_stable_form_stops_the_request(api):
    api.configure(caller=lambda request: object())
    assert (api.post().status_code, api.shop.runs) == (500, 0)


@pytest.mark.parametrize("header", ["authorization", "x-api-key", "cookie"])
def test_with_no_caller_a_key_belongs_to_its_credentials(api, header, tmp_path):
    first = api.post(headers={header: "id=ann-secret"})
    for stranger in ({header: "id=bob"}, {}):
        assert_refused(api.post(headers=stranger), 409, "idempotency_key_foreign")
    assert_replays(api.post(headers={header: "id=ann-secret"}), first)
    assert not any(b"ann-secret" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_cookie_gained_since_is_no_matter(api):
    first = api.post(headers={"cookie": "id=ann"})
    assert_replays(api.post(headers={"cookie": "theme=dark; id=ann"}), first)


def test_a_large_upload_reaches_the_handler_whole(api):
    content = random.Random(1).randbytes(3 * bodies.IN_MEMORY_BYTES)
    first = api.post(content=content)
    assert first.json()["sha"] == hashlib.sha256(content).hexdigest()
    assert_replays(api.post(content=content), first)
    assert_refused(api.post(content=content[:-1] + b"!"), 409, "idempotency_key_reused")


def test_a_chunked_upload_is_the_same_request(api):
    if api.framework == "django" and "async" not in api.name:
        pytest.skip("Under WSGI, Django itself reads no chunked body")
    first = api.post(content=iter([b"ab", b"cd"]))
    assert first.json()["sha"] == hashlib.sha256(b"abcd").hexdigest()
    assert_replays(api.post(content=b"abcd"), first)
    api.configure(max_body_bytes=3)
    assert_refused(api.post(content=iter([b"ab", b"cd"])), 413, "too_large")


def test_oversized_and_overcompressed_bodies_leave_the_key_unused(api):
    assert_refused(api.post(**zipped(b" " * 20_000_000)), 413, "too_large")
    api.configure(max_body_bytes=1000)
    assert_refused(api.post(content=b"x" * 1001), 413, "too_large")
    assert api.post(content=b"x" * 1000).json()["run"] == 1


def test_a_stalled_upload_holds_no_key(api, monkeypatch):
    monkeypatch.setattr(bodies, "STALL_SECONDS", 0.5)
    with api.connect("/pay", length=10, sent=b"half") as client:
        if "django-async" not in api.name:  # There Django reads the body before any middleware.
            assert b" 408 " in client.recv(1000)
        assert api.post(content=b"whole body").json()["run"] == 1


def test_an_upload_cut_short_does_not_run(api):
    with api.connect("/pay", length=10, sent=b"half") as client:
        client.shutdown(socket.SHUT_WR)
        assert b" 201 " not in client.recv(1000)
    assert api.post(content=b"whole body").json()["run"] == 1
