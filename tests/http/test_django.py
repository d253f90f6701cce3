"""What is particular to Django, in a whole project under gunicorn and uvicorn."""

import socket
from uuid import uuid4

import pytest

from tests.http.checks import assert_refused, assert_replays, replayed
from tests.http.deployed import ROOT
from tests.support.processes import eventually, free_port, python

SERVERS = {
    "gunicorn": "--bind 127.0.0.1:{} tests.http.django_site:wsgi",
    "uvicorn": "--port {} tests.http.django_site:asgi",
}


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("site")
    words = SERVERS[request.param].format(port).split()
    env = {"PYTHONPATH": str(ROOT), "HOME": str(folder)}
    with python("-m", request.param, *words, env=env, cwd=folder) as server:
        server.address, server.folder = f"http://127.0.0.1:{port}", folder
        yield server.wait_for_port(port)


@pytest.fixture
def site(server, http):
    http.base_url = server.address
    http.headers["idempotency-key"] = uuid4().hex
    return http


def sign_in(site, name):
    site.cookies.clear()
    return {"x-csrftoken": site.get(f"/sign-in/{name}").text}


def test_the_signed_in_user_is_the_caller_across_sessions(site):
    ann = site.post("/pay", headers=sign_in(site, "ann"))
    bob = site.post("/pay", headers=sign_in(site, "bob"))
    assert ann.json()["row"] != bob.json()["row"]
    assert_replays(site.post("/pay", headers=sign_in(site, "ann")), ann)


@pytest.mark.parametrize("session", [False, True])
def test_a_token_that_only_the_view_checks_binds_the_key(site, session):
    if session:
        sign_in(site, "shared")
    first = site.post("/api/pay", headers={"authorization": "Token ann"})
    stranger = site.post("/api/pay", headers={"authorization": "Token bob"})
    assert_refused(stranger, 409, "idempotency_key_foreign")
    assert_replays(site.post("/api/pay", headers={"authorization": "Token ann"}), first)


def test_a_csrf_failure_does_not_use_up_the_key(site):
    token = sign_in(site, "ann")
    assert site.post("/pay").status_code == 403
    corrected = site.post("/pay", headers=token)
    assert (corrected.status_code, replayed(corrected)) == (200, False)


def test_an_upload_past_djangos_memory_limit_with_its_csrf_field(site):
    form = {"csrfmiddlewaretoken": sign_in(site, "ann")["x-csrftoken"]}
    first, retry = (site.post("/pay", data=form, files={"f": b"x" * 3_000_000}) for _ in "12")
    assert (first.json()["form"], first.json()["files"]) == (form, [3_000_000])
    assert_replays(retry, first)


def test_a_form_that_earlier_middleware_has_read(site):
    assert site.post("/api/pay?peek=POST", data={"a": "1"}).json()["form"] == {"a": "1"}
    assert_refused(site.post("/api/pay?peek=POST", data={"a": "2"}), 409, "idempotency_key_reused")


def test_an_upload_that_earlier_middleware_has_consumed_is_refused(site, server):
    assert_refused(site.post("/api/pay?peek=POST", files={"f": b"x"}), 500, "misconfigured")
    assert "List Onceward's before it" in server.output


def test_a_rolled_back_request_keeps_its_failure(site):
    rows = site.get("/rows").text
    first = site.post("/api/pay?fail")
    assert_replays(site.post("/api/pay?fail"), first)
    assert (first.status_code, site.get("/rows").text) == (500, rows)


@pytest.mark.parametrize("kind", ["whole", "stream"])
def test_a_client_that_gives_up_on_a_blocking_view(server, site, kind):
    key = site.headers["idempotency-key"]
    with socket.create_connection(("127.0.0.1", site.base_url.port)) as client:
        head = f"POST /slow/{kind} HTTP/1.1\r\nHost: 127.0.0.1\r\nIdempotency-Key: {key}\r\n\r\n"
        client.sendall(head.encode())
        eventually((server.folder / f"{kind}-entered").exists)
    if "uvicorn" in server.popen.args:
        site.get("/rows")  # Its loop has met the hang-up by the time that it answers this.
    (server.folder / f"{kind}-may-end").touch()
    retry = site.post(f"/slow/{kind}")
    assert (retry.text, replayed(retry)) == ("abc", True)


def test_a_file_is_replayed(site):
    first = site.post("/file")
    assert first.content == (ROOT / "tests/http/django_site.py").read_bytes()
    assert_replays(site.post("/file"), first)


async def named_by_header(request):
    return request.headers["x-user"]


@pytest.mark.parametrize("api", ["django", "django-async"], indirect=True)
def test_the_caller_may_be_a_dotted_path_and_async(api):
    api.configure(caller="tests.http.test_django.named_by_header")
    runs = [api.post(headers={"x-user": user}).json()["run"] for user in ("ann", "bob", "ann")]
    assert runs == [1, 2, 1]
