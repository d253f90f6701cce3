"""The options that fit a guard to the clients that exist: through every guard."""

import inspect
import json

import pytest
from django.core.exceptions import PermissionDenied
from fastapi import HTTPException
from werkzeug.exceptions import Forbidden

from onceward import InvalidInput
from tests.http.checks import assert_refused, assert_replays, replayed
from tests.http.guards import under_leases
from tests.http.shop import Locked

SHOP, ADMIN = "https://shop.example", "https://admin.example"


def field(name):
    """A function of the request, for whichever framework calls it."""

    async def from_starlette(request):
        return (await request.json())[name]

    def read(request):
        if hasattr(request, "get_data"):
            return json.loads(request.get_data())[name]
        if inspect.ismethod(request.body):
            return from_starlette(request)
        return json.loads(request.body)[name]

    return read


def in_process(api):
    if api.name == "proxy":
        pytest.skip("The service is another process")


def test_the_key_may_come_in_other_headers(api):
    api.configure(header=["X-Idempotency-Key", "PayPal-Request-Id"], required=True)
    first = api.post(key=None, headers={"x-idempotency-key": "k"})
    assert_replays(api.post(key=None, headers={"paypal-request-id": "k"}), first)
    refusal = api.post()
    assert_refused(refusal, 400, "idempotency_key_missing")
    assert "X-Idempotency-Key" in refusal.text


def test_the_methods_can_be_chosen(api):
    api.configure(methods=["delete"])
    assert [replayed(api.post(method=m)) for m in ["POST", "DELETE"] * 2] == [0, 0, 0, 1]


def test_the_key_and_what_a_retry_repeats_may_be_in_the_body(api):
    api.configure(key=field("id"), fingerprint=field("cents"))
    first = api.post(key=None, json={"id": 7, "cents": 5, "try": 1})
    assert_replays(api.post("/pay?try=2", json={"id": 7, "cents": 5, "try": 2}), first)
    assert_refused(api.post(json={"id": 7, "cents": 6}), 409, "idempotency_key_reused")
    assert_refused(api.post("/other", json={"id": 7, "cents": 5}), 409, "idempotency_key_reused")
    assert api.shop.runs == 1


def test_a_body_without_its_key_is_refused_or_runs_unguarded(api):
    api.configure(key=field("id"))
    for content in (b"{", b"{}", b'{"id": ""}'):
        assert_refused(api.post(content=content), 400, "idempotency_key_invalid")
    first, second = (api.post(json={"id": None}).json() for _ in "12")
    api.configure()
    assert first["sha"] == second["sha"] == api.post(json={"id": None}).json()["sha"]
    assert (first["run"], second["run"]) == (1, 2)


def test_a_callback_may_refuse_in_its_frameworks_own_way(api, once):
    def forged(request):
        kinds = {"flask": Forbidden, "django": PermissionDenied, "fastapi": HTTPException(403)}
        raise kinds[api.framework]

    api.configure(key=forged)
    assert (api.post().status_code, api.shop.runs, once.keys.list()) == (403, 0, [])


def test_a_refused_forgery_does_not_use_up_a_webhooks_id(api):
    def deliver(status, signature):
        headers = {"webhook-id": "evt_1", "webhook-signature": signature}
        return api.post(f"/pay?status={status}", key=None, headers=headers)

    api.configure(header="webhook-id", fingerprint=lambda request: None)
    assert [deliver(400, "forged").json()["run"] for _ in "12"] == [1, 1]
    assert deliver(400, "other").json()["run"] == 2
    first = deliver(200, "real")
    assert_replays(deliver(200, "real"), first)
    again = deliver(200, "signed anew, or forged")
    assert (again.status_code, again.content, replayed(again)) == (200, b"", True)


def test_a_webhook_that_key_verifies_is_safe_from_forgeries_and_runs_after_a_failure(api):
    def verified_id(request):
        if request.headers["signature"] == "forged":
            raise InvalidInput("The signature is wrong.")
        return field("id")(request)

    def deliver(signature, status=200):
        event, headers = {"id": "evt_1", "signed": signature}, {"signature": signature}
        return api.post(f"/pay?status={status}", key=None, json=event, headers=headers)

    named = {"caller": lambda request: "provider", "fingerprint": lambda request: None}
    api.configure(key=verified_id, retry_on=503, **named)
    assert_refused(deliver("forged"), 400, "invalid_request")
    assert deliver("1", 503).status_code == 503
    first = deliver("2")
    assert_replays(deliver("3"), first)
    assert_refused(deliver("forged"), 400, "invalid_request")
    assert (first.status_code, api.shop.runs) == (200, 2)


@pytest.mark.parametrize("status", [503, 409])
def test_a_reply_that_asks_for_a_retry_frees_the_key(api, status):
    replies = [api.post(f"/busy?status={status}") for _ in "12"]
    assert [reply.headers["x-should-retry"] for reply in replies] == ["true", "true"]
    assert api.shop.runs == 2


def test_a_success_never_frees_the_key(api):
    first = api.post("/busy?status=200")
    assert_replays(api.post("/busy?status=200"), first)


@under_leases
def test_a_listed_status_frees_the_key(api):
    api.configure(retry_on=[503])
    replies = [api.post(f"/pay?status={status}") for status in (503, 503, 500, 500)]
    assert [reply.json()["run"] for reply in replies] == [1, 2, 3, 3]
    assert "x-should-retry" not in replies[0].headers


@under_leases
def test_a_listed_exception_frees_the_key(api):
    in_process(api)
    api.configure(retry_on=Locked)
    replies = [api.post(path) for path in ("/locked", "/locked", "/crash", "/crash")]
    marks = [None, None, "false" if api.sees_error_page else None, "false"]
    assert [reply.headers.get("x-should-retry") for reply in replies] == marks
    assert ({reply.status_code for reply in replies}, api.shop.runs) == ({500}, 3)


def test_errors_can_be_problem_details(api):
    api.configure(error_format="problem", mismatch_status=422)
    api.post(json=1)
    refusal = api.post(json=2)
    assert refusal.headers["content-type"] == "application/problem+json"
    problem = refusal.json()
    assert "different request" in problem.pop("detail")
    assert problem.pop("title").startswith("Unprocessable")
    assert problem == {"type": "about:blank", "status": 422, "code": "idempotency_key_reused"}


def test_two_guards_on_one_path_claim_once(api):
    api.configure(twice=True)
    first = api.post(json=5)
    assert first.status_code == 201
    assert_replays(api.post(json=5), first)


def test_a_browser_can_read_refusals_and_replays_from_any_allowed_origin(api):
    def granted(reply):
        names = "access-control-allow-origin", "access-control-allow-credentials"
        return [reply.headers.get_list(name) for name in names]

    api.configure(origins=[SHOP, ADMIN])
    first = api.post(headers={"origin": SHOP})
    for origin in (SHOP, ADMIN):
        retry, refusal = (api.post(p, headers={"origin": origin}) for p in ("/pay", "/other"))
        assert_replays(retry, first)
        assert_refused(refusal, 409, "idempotency_key_reused")
        assert granted(retry) == granted(refusal) == [[origin], ["true"]]
    assert "x-should-retry" in refusal.headers["access-control-expose-headers"]
    for path in ("/pay", "/other"):
        assert granted(api.post(path, headers={"origin": "https://stranger.example"}))[0] == []
    assert api.shop.runs == 1


def test_asking_about_an_origin_runs_no_handler(api):
    api.post()
    reply = api.post(headers={"origin": SHOP})
    assert (replayed(reply), "access-control-allow-origin" in reply.headers) == (True, False)
    assert api.shop.runs == 1


@under_leases
def test_a_browser_can_read_a_crash(api):
    in_process(api)
    api.configure(origins=[SHOP])
    for _ in "12":
        reply = api.post("/crash", headers={"origin": SHOP})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (500, SHOP)
