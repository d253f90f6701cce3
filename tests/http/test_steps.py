"""A request's steps resume, and its key says what it was: through every guard."""

import httpx
import pytest

from onceward import StoreUnavailable, current
from onceward._core.instance import internals
from onceward._core.keys.commands import CLAIM, FINISH
from tests.http.checks import assert_refused, assert_replays, replayed
from tests.http.guards import MIDDLEWARES, ROUTES
from tests.http.shop import JSON, Locked
from tests.support.processes import eventually, free_port, python

in_process = pytest.mark.parametrize(
    "api", [name for name in MIDDLEWARES + ROUTES if name != "proxy"], indirect=True
)


@pytest.fixture
def effects(api, once):
    """Gives the shop a checkout whose mail fails once."""
    effects = []

    @once.step("charge")
    def charge(cents: int) -> str:
        effects.append("charge")
        return f"receipt for {cents}"

    @once.step("mail", retry_on=(Locked,))
    def mail(receipt: str) -> None:
        effects.append("mail" if "no mail" in effects else "no mail")
        if "mail" not in effects:
            raise Locked

    def checkout(query, body):
        current().note(order="o1")
        mail(receipt := charge(5))
        return 201, JSON, b'"%b"' % receipt.encode()

    api.shop.checkout = checkout
    return effects


@in_process
def test_a_retry_goes_on_after_a_step_that_did_nothing(api, effects):
    api.configure(on_crash="resume")
    failed = api.post("/checkout")
    assert (failed.status_code, failed.headers.get("x-should-retry")) == (500, None)
    resumed = api.post("/checkout")
    assert resumed.json() == "receipt for 5"
    assert_replays(api.post("/checkout"), resumed)
    assert effects == ["charge", "no mail", "mail"]


@in_process
def test_work_that_is_half_done_belongs_to_its_request(api, effects):
    api.configure(on_crash="resume", caller=lambda request: request.headers.get("x-login"))
    api.post("/checkout")
    assert_refused(api.post("/checkout", json=1), 409, "idempotency_key_reused")
    signed_in = api.post("/checkout", headers={"x-login": "ann"})
    assert_refused(signed_in, 409, "idempotency_key_foreign")
    assert effects == ["charge", "no mail"]


@in_process
def test_without_resume_the_failure_is_replayed(api, effects):
    first, retry = api.post("/checkout"), api.post("/checkout")
    assert (first.status_code, retry.status_code, replayed(retry)) == (500, 500, True)
    assert (retry.headers["x-should-retry"], effects) == ("false", ["charge", "no mail"])


@in_process
def test_a_failure_that_is_not_stored_does_not_tell_the_client_to_give_up(
    api, once, effects, monkeypatch
):
    async def miss_what_follows_the_charge(command, *rest):
        if effects and not api.shop.gate.is_set() and command in (CLAIM, FINISH):
            raise StoreUnavailable("The store is down.")
        return await submit(command, *rest)

    submit = internals(once).store.submit
    monkeypatch.setattr(internals(once).store, "submit", miss_what_follows_the_charge)
    api.configure(on_crash="resume")
    failed = api.post("/checkout")
    assert (failed.status_code, failed.headers.get("x-should-retry")) == (500, None)
    assert "same answer" not in failed.text
    api.shop.gate.set()
    assert eventually(lambda: api.post("/checkout").status_code == 201)
    assert effects == ["charge", "no mail", "mail"]


@pytest.mark.parametrize("header", ["x-request-id", "traceparent"])
def test_a_key_says_what_its_request_was(api, once, header, tmp_path):
    api.post("/pay/é?card=4242-secret", method="PATCH", headers={header: "req-1"})
    key = once.keys.get("k")
    assert (key.operation, key.request_id) == ("PATCH /pay/é", "req-1")
    assert not any(b"4242-secret" in file.read_bytes() for file in tmp_path.iterdir())


SHOP = """
import os, pathlib, fastapi, flask
from onceward import Onceward, asgi, wsgi

once = Onceward()

@once.step("effect")
def effect(name: str) -> None:
    with open("effects", "a") as file:
        print(name, file=file)

def checkout():
    effect("charge")
    if not os.path.exists("killed"):
        pathlib.Path("killed").touch()
        os.kill(os.getpid(), 9)
    effect("mail")
    return "done"

uvicorn, gunicorn = fastapi.FastAPI(), flask.Flask(__name__)
uvicorn.post("/")(checkout), gunicorn.post("/")(checkout)
uvicorn.add_middleware(asgi.IdempotencyMiddleware, once=once, on_crash="resume")
gunicorn.wsgi_app = wsgi.IdempotencyMiddleware(gunicorn.wsgi_app, once=once, on_crash="resume")
"""


@pytest.mark.parametrize("command", ["uvicorn --port {}", "gunicorn --bind 127.0.0.1:{}"])
def test_a_request_killed_between_its_steps_resumes(command, sqlite_url, clock, http, tmp_path):
    def post():
        port = free_port()
        words = command.format(port).split()
        env = {"ONCEWARD_URL": sqlite_url, "HOME": str(tmp_path)}
        with python("-m", *words, f"shop:{words[0]}", env=env, cwd=tmp_path) as server:
            server.wait_for_port(port)
            return http.post(f"http://127.0.0.1:{port}", headers={"idempotency-key": "k"})

    (tmp_path / "shop.py").write_text(SHOP)
    with pytest.raises(httpx.TransportError):
        post()
    clock.advance(31)
    assert "done" in post().text
    assert (tmp_path / "effects").read_text().split() == ["charge", "mail"]
