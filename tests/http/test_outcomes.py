"""What is recorded and replayed, whatever goes wrong: behind every guard."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import flask
import httpx
import pytest
from django.http import HttpResponse
from starlette.responses import Response

from onceward import RERUN, Onceward, StoreUnavailable, current, derive_key
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest
from onceward._http.body import Body
from onceward._http.fingerprint import fingerprint
from onceward._http.head import Head
from tests.http.checks import assert_refused, assert_replays, replayed
from tests.http.guards import under_leases
from tests.support.processes import eventually

CSV = b"a,b\n0,x\n1,x\n2,x\n3,x\n4,x\n"


@pytest.fixture
def background():
    with ThreadPoolExecutor(12) as pool:
        yield pool.submit


def hang_up(client, host):
    address = client.getsockname()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    eventually(lambda: not host.is_connected_to(address))


def stored(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())


@pytest.mark.parametrize("path", ["/empty", "/zipped", *(f"/pay?status={s}" for s in (303, 402))])
def test_any_reply_is_replayed(api, path):
    first = api.post(path)
    assert_replays(api.post(path), first)
    assert api.shop.runs == 1


@pytest.mark.parametrize("path", ["/pay?status=409", "/pay?status=500", "/crash"])
@under_leases
def test_a_failure_is_replayed_and_not_worth_retrying(api, path):
    first, retry = api.post(path), api.post(path)
    if path == "/crash" and not api.sees_error_page:
        assert first.status_code == 500
        assert_refused(retry, 500, "internal_error")
    else:
        assert_replays(retry, first)
        assert retry.headers["x-should-retry"] == "false" == first.headers["x-should-retry"]
    assert b"secret" not in retry.content
    assert_refused(api.post("/pay"), 409, "idempotency_key_reused")
    assert api.shop.runs == 1


def test_a_replay_keeps_every_header_but_cookies(api, tmp_path):
    def lasting(reply):
        own = {b"date", b"set-cookie", b"idempotent-replayed"}
        return sorted((n.lower(), v) for n, v in reply.headers.raw if n.lower() not in own)

    first = api.post("/created")
    api.http.cookies.clear()
    retry = api.post("/created")
    assert_replays(retry, first)
    assert [len(reply.headers.get_list("set-cookie")) for reply in (first, retry)] == [2, 0]
    assert lasting(retry) == lasting(first)
    assert (retry.headers["location"], retry.headers["etag"]) == ("/pay/1", '"v1"')
    assert b"secret-cookie" not in stored(tmp_path)


@pytest.mark.parametrize("path", ["/pay?status=429", "/release"])
def test_where_nothing_ran_the_key_is_released(api, path):
    if (api.name, path) == ("proxy", "/release"):
        pytest.skip("The service is another process")
    replies = [api.post(path), api.post(path)]
    assert not any(replayed(reply) or "x-should-retry" in reply.headers for reply in replies)
    assert api.post("/pay").json()["run"] == 3


def test_after_a_refusal_only_a_corrected_request_runs(api):
    for runs, status in enumerate((307, 308, 400, 401, 403, 405, 413, 415, 422), 1):
        first = api.post(f"/pay?status={status}")
        assert_replays(api.post(f"/pay?status={status}"), first)
        assert (first.status_code, api.shop.runs) == (status, runs)
    assert api.post("/pay?status=422", headers={"authorization": "new"}).json()["run"] == 10


@under_leases
def test_a_stream_reaches_the_first_client_live(api):
    address = api.host.address + "/stream"
    with api.http.stream("POST", address, headers={"idempotency-key": "k"}) as first:
        chunks = first.iter_raw()
        assert next(chunks) == CSV[:4]
        api.shop.gate.set()
        assert b"".join(chunks) == CSV[4:]
    retry = api.post("/stream")
    assert (retry.content, replayed(retry), api.shop.runs) == (CSV, True, 1)


@under_leases
def test_a_broken_stream_is_never_replayed_as_whole(api):
    with pytest.raises(httpx.TransportError):
        api.post("/broken")
    # The proxy cannot tell a service that failed from a network that did.
    expected = (409, "outcome_unknown") if api.name == "proxy" else (500, "internal_error")
    assert_refused(api.post("/broken"), *expected)
    assert api.shop.runs == 1


@pytest.mark.parametrize("path", ["/big", "/big?streamed=1"])
def test_a_reply_too_large_to_keep_still_runs_once(api, path):
    if api.is_transaction and "streamed" in path:
        pytest.skip("A transaction cannot stream")
    assert api.post(path).content == b"x" * 2**21
    assert_refused(api.post(path), 409, "result_not_stored")
    assert api.shop.runs == 1


def test_replies_can_be_kept_out_of_the_store(api, tmp_path):
    api.configure(store_result=False)
    secret = api.post().json()["sha"]
    assert_refused(api.post(), 409, "result_not_stored")
    assert secret.encode() not in stored(tmp_path)


def test_a_key_is_forgotten_after_its_retention(api, clock):
    first = api.post()
    clock.advance(24 * 3600 - 60)
    assert_replays(api.post(), first)
    clock.advance(61)
    assert api.post().json()["run"] == 2


@pytest.mark.parametrize("path", ["/slow", "/stream"])
def test_a_client_that_hangs_up_does_not_lose_the_outcome(api, path):
    if api.is_transaction and path == "/stream":
        pytest.skip("A transaction cannot stream")
    client = api.connect(path)
    assert api.shop.entered.wait(30)
    if path == "/stream":
        client.recv(1000)
    hang_up(client, api.host)
    api.shop.gate.set()
    retry = api.post(path)
    assert (retry.is_success, replayed(retry), api.shop.runs) == (True, True, 1)
    assert path == "/slow" or retry.content == CSV


def test_duplicates_wait_for_the_first_and_a_mismatch_does_not(api, background):
    calls = [background(api.post, "/slow", json=5) for _ in range(10)]
    assert api.shop.entered.wait(30)
    assert_refused(api.post("/slow", json=6), 409, "idempotency_key_reused")
    api.shop.gate.set()
    replies = [call.result() for call in calls]
    assert [reply.json()["run"] for reply in replies] == [1] * 10
    assert sum(map(replayed, replies)) == 9


def test_a_duplicate_that_waits_in_vain_is_told_to_retry(api, background):
    api.configure(wait=0.05)
    first = background(api.post, "/slow")
    assert api.shop.entered.wait(30)
    assert_refused(api.post("/slow"), 409, "request_in_progress", retry=True)
    api.shop.gate.set()
    assert first.result().status_code == 201


@under_leases
def test_a_handler_that_blocks_past_its_lease_keeps_its_key(api, once, background):
    api.configure(lease=1.5, on_crash="rerun")
    first = background(api.post, "/hog")
    assert api.shop.entered.wait(30)
    # Straight at the store, since the api's event loop is blocked.
    assert (
        run_blocking(internals(once).engine.begin(key_request("/hog"), KeyPolicy())).status == 201
    )
    assert (first.result().status_code, api.shop.runs) == (201, 1)


@under_leases
def test_a_hung_handler_surfaces_and_may_still_record(api, background):
    api.configure(lease=0.15, deadline=0.1)
    first = background(api.post, "/slow")
    assert api.shop.entered.wait(30)
    assert_refused(api.post("/slow"), 409, "outcome_unknown")
    api.shop.gate.set()
    first = first.result()
    assert_replays(api.post("/slow"), first)


def key_request(path):
    digest = fingerprint(Head("POST", path, b"", []), Body(0))
    return KeyRequest(("credentials", "", "k"), digest, b"", True)


@pytest.fixture
def lost_attempt(once):
    attempt = run_blocking(internals(once).engine.begin(key_request("/pay"), KeyPolicy()))
    attempt.abandon()
    return attempt


@pytest.mark.usefixtures("lost_attempt")
@under_leases
def test_after_a_crash_nothing_runs_unless_asked(api):
    assert_refused(api.post(), 409, "outcome_unknown")
    api.configure(on_crash="rerun")
    assert api.post().json()["run"] == 1


@under_leases
def test_on_crash_may_answer_with_a_response_of_its_framework(api, lost_attempt, tmp_path):
    def ask_the_bank(request):
        kinds = {"flask": flask.Response, "django": HttpResponse, "fastapi": Response}
        response = kinds[api.framework](f"{request.method} {current().derive_key('b')}")
        response.set_cookie("session", "secret-cookie")
        return response

    api.configure(on_crash=ask_the_bank)
    assert api.post().text == f"POST {derive_key(lost_attempt.seed, 'b')}"
    api.configure()
    assert api.post().text == f"POST {derive_key(lost_attempt.seed, 'b')}"
    assert api.shop.runs == 0
    assert b"secret-cookie" not in stored(tmp_path)


@pytest.mark.usefixtures("lost_attempt")
@under_leases
def test_on_crash_reruns_only_when_it_says_so(api):
    for undecided in (lambda request: None, lambda request: 1 / 0):
        api.configure(on_crash=undecided)
        assert_refused(api.post(), 409, "outcome_unknown")
    api.configure(on_crash=lambda request: RERUN)
    assert [api.post().json()["run"] for _ in "12"] == [1, 1]


@under_leases
def test_handlers_see_their_key_even_while_streaming(api):
    if api.name == "proxy":
        pytest.skip("The service is another process")
    assert api.post("/whoami").json()[0] == "k"
    (key, one), (_, other) = (api.post("/whoami", key=None).json() for _ in "12")
    assert key is None
    assert one != other


@under_leases
def test_with_a_store_that_cannot_be_opened_nothing_runs(api, tmp_path):
    (tmp_path / "file").touch()
    api.configure(once=Onceward(f"sqlite:///{tmp_path}/file/keys.db"))
    reply = api.post()
    assert reply.status_code >= 500
    assert str(tmp_path) not in reply.text
    assert api.post(key=None).json()["run"] == 1


@under_leases
def test_an_outcome_outlives_an_outage(api, once, background, monkeypatch):
    def down(*arguments):
        raise StoreUnavailable("db.internal is down")

    call = background(api.post, "/slow")
    assert api.shop.entered.wait(30)
    with monkeypatch.context() as patch:
        patch.setattr(internals(once).store.backend, "run", down)
        api.shop.gate.set()
        first = call.result()
        refusal = api.post(key="other")
    assert_refused(refusal, 503, "store_unavailable", retry=True)
    assert "db.internal" not in refusal.text
    assert_replays(api.post("/slow"), first)
    assert eventually(lambda: api.post(key="other").json()["run"] == 2)
