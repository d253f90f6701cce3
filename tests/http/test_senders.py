"""Whose key it is when tenants, identities and cookies vary: through every guard."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from onceward._base.fingerprint import digest
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys.outcome import Outcome
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import NO_HEADER_CREDENTIALS, KeyRequest
from onceward._http.body import Body
from onceward._http.fingerprint import fingerprint
from onceward._http.head import Head
from tests.http.checks import assert_refused, assert_replays, replayed

TOKEN = {"authorization": "Bearer platform"}
ANN = {"x-login": "ann"}


def by_login(request):
    return request.headers.get("x-login")


@pytest.mark.parametrize("caller", [None, lambda request: "platform"])
def test_one_tenant_never_gets_anothers_reply(api, caller):
    api.configure(caller=caller)
    names = "stripe-account x-tenant-id openai-organization x-org x-goog-user-project host"
    for name in [*names.split(), "x-forwarded-host"]:
        first = api.post(key=name, headers={**TOKEN, name: "north"})
        other = api.post(key=name, headers={**TOKEN, name: "south"})
        assert_refused(other, 409, "idempotency_key_reused")
        assert_replays(api.post(key=name, headers={**TOKEN, name: "north"}), first)
    assert_refused(api.post(key="x-org", headers=TOKEN), 409, "idempotency_key_reused")


def test_a_port_an_address_or_a_passing_header_is_no_tenant(api):
    def headers(host, n):
        passing = ["x-stripe-client-user-agent", "sec-fetch-user", "x-org-request-id", "x-forgery"]
        return {"host": host, **dict.fromkeys(passing, str(n))}

    first = api.post(headers=headers("shop.example:8001", 0))
    for n, host in enumerate(["Shop.Example", "shop.example.:2", "10.0.0.7", "[::1]:3"], 1):
        assert_replays(api.post(headers=headers(host, n)), first)


def test_the_compared_headers_can_be_chosen(api):
    api.configure(compare_headers=["X-Ledger"])
    first = api.post(headers={"x-ledger": "1", "host": "eu", "x-account": "1"})
    assert_replays(api.post(headers={"x-ledger": "1", "host": "us", "x-account": "2"}), first)
    assert_refused(api.post(headers={"x-ledger": "2"}), 409, "idempotency_key_reused")


@pytest.mark.parametrize(("first", "retry"), [(ANN, {}), ({}, ANN)])
def test_an_identity_that_appears_or_vanishes_does_not_run_again(api, first, retry):
    api.configure(caller=by_login)
    reply = api.post(headers=first)
    for _ in "12":
        assert_refused(api.post(headers=retry), 409, "idempotency_key_foreign")
    assert_replays(api.post(headers=first), reply)
    assert api.post(headers=retry, json="another request").json()["run"] == 2


def test_a_visitor_who_is_turned_away_may_sign_in_and_retry(api):
    api.configure(caller=by_login)
    api.post("/pay?status=401")
    assert api.post("/pay?status=401", headers=ANN).json()["run"] == 2


@pytest.mark.parametrize("api", ["asgi", "wsgi"], indirect=True)
def test_identities_that_race_on_any_store_run_once(api, keys_once):
    api.configure(caller=by_login, once=keys_once)
    with ThreadPoolExecutor(4) as pool:
        tries = [(str(key), headers) for key in range(10) for headers in (ANN, {})]
        list(pool.map(lambda each: api.post(key=each[0], headers=each[1]), tries))
    for key, headers in tries:  # Where both stood back, a retry runs.
        api.post(key=key, headers=headers)
    assert api.shop.runs == 10


@pytest.mark.parametrize("sender", [TOKEN, {}])
def test_cookies_of_balancers_and_analytics_are_not_credentials(api, sender):
    api.configure(ignore_cookies=["ab_*"])
    first = api.post(headers={**sender, "cookie": "AWSALB=1; _ga=1; _ga_X=1; ab_test=1"})
    for cookies in ({"cookie": "AWSALB=2; _ga=2; ab_test=2"}, {}):
        assert_replays(api.post(headers=sender | cookies), first)


def test_a_balancers_own_session_is_a_credential(api):
    api.post(headers={"cookie": "AWSELBAuthSessionCookie-0=ann"})
    refusal = api.post(headers={"cookie": "AWSELBAuthSessionCookie-0=bob"})
    assert_refused(refusal, 409, "idempotency_key_foreign")
    assert "new key" not in refusal.text


def test_a_key_stored_with_every_cookie_and_no_tenant_still_replays(api, once):
    asked = fingerprint(Head("POST", "/pay", b"", []), Body(0))
    credentials = NO_HEADER_CREDENTIALS + digest("k", b"_ga=1")
    request = KeyRequest(("credentials", "", "k"), asked, credentials, True)
    attempt = run_blocking(internals(once).engine.begin(request, KeyPolicy()))
    run_blocking(attempt.finish(Outcome(201, [], b"old")))
    retry = api.post(headers={"cookie": "_ga=1", "x-tenant": "north", "host": "north"})
    assert (retry.text, replayed(retry)) == ("old", True)


def test_repeated_lines_are_one_key_and_two_keys_are_refused(api):
    def post(*keys):
        lines = [("Idempotency-Key", key) for key in keys]
        return api.http.post(f"{api.host.address}/pay", headers=lines)

    first = post("k")
    assert_replays(post("k", "k"), first)
    assert_replays(post("k", '"k"'), first)
    for keys in (["k", "other"], ["k,other"]):
        assert_refused(post(*keys), 400, "idempotency_key_invalid")
    assert api.shop.runs == 1
