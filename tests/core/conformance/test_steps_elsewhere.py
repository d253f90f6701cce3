"""Steps in requests, jobs and transactions."""

import sqlite3
import threading
from contextlib import closing, suppress

import httpx
import psycopg
import pytest
from fastapi import FastAPI
from flask import Flask

from onceward import ConfigurationError, InProgress, StoreUnavailable, asgi, current, wsgi
from onceward._core.instance import internals
from tests.core.functions.children import Effects, crash, die
from tests.support.processes import eventually

KEY = {"idempotency-key": "k"}


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects")


def two_steps(once, effects, faults):
    @once.step("charge")
    def charge() -> str:
        effects.add("charge")
        return current().derive_key()

    @once.step("mail", retry_on=ConnectionRefusedError)
    def mail(payment: str) -> str:
        if faults:
            raise faults.pop()
        effects.add("mail")
        return "sent"

    return charge, mail


@pytest.mark.anyio
async def test_a_request_resumes_after_a_steps_passing_error(keys_once, effects):
    app = FastAPI()
    app.add_middleware(asgi.IdempotencyMiddleware, once=keys_once, on_crash="resume")
    charge, mail = two_steps(keys_once, effects, [ConnectionRefusedError()])
    app.post("/")(lambda: mail(charge()))
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    async with httpx.AsyncClient(transport=transport, base_url="http://shop") as client:
        failed, resumed, replayed = [await client.post("/", headers=KEY) for _ in range(3)]
        assert failed.status_code == 500
        assert resumed.json() == replayed.json() == "sent"
        assert effects.all == ["charge", "mail"]
        assert (await client.post("/")).json() == "sent"  # With no key, steps simply run.
    assert effects.all == ["charge", "mail"] * 2


@pytest.mark.parametrize(
    ("refusal", "status"), [(InProgress, 409), (InProgress, 500), (StoreUnavailable, 503)]
)
def test_a_request_resumes_after_a_step_could_not_start(
    keys_once, effects, monkeypatch, refusal, status
):
    async def refuse_mail(attempt, claim):
        if attempt.request.label[1] == "mail":
            monkeypatch.undo()
            raise refusal("Retry.")
        return await try_claim(attempt, claim)

    app = Flask(__name__)
    app.wsgi_app = wsgi.IdempotencyMiddleware(app.wsgi_app, once=keys_once, on_crash="resume")
    charge, mail = two_steps(keys_once, effects, [])
    app.add_url_rule("/", "pay", lambda: mail(charge()), methods=["POST"])
    app.register_error_handler(refusal, lambda error: ("Retry.", status))
    try_claim = internals(keys_once).engine._try_claim
    monkeypatch.setattr(internals(keys_once).engine, "_try_claim", refuse_mail)
    failed, resumed = [app.test_client().post("/", headers=KEY, buffered=True) for _ in "12"]
    assert (failed.status_code, failed.headers.get("x-should-retry")) == (status, None)
    assert (resumed.text, effects.all) == ("sent", ["charge", "mail"])


def test_a_request_that_died_in_a_held_step_is_refused_by_name(keys_once, keys_clock, effects):
    app = Flask(__name__)
    app.wsgi_app = wsgi.IdempotencyMiddleware(app.wsgi_app, once=keys_once, on_crash="resume")
    charge, _ = two_steps(keys_once, effects, [])
    mail = keys_once.step("mail")(lambda: die())
    app.add_url_rule("/", "pay", lambda: (charge(), mail())[1], methods=["POST"])

    def post():
        return app.test_client().post("/", headers=KEY)

    crash(post)
    keys_clock.advance(31)
    refusal = post()
    assert (refusal.status_code, refusal.json["code"]) == (409, "outcome_unknown")
    keys_once.keys.resolve("k", "sent", step="mail", why="It arrived.")
    assert (post().text, effects.all) == ("sent", ["charge"])


def test_a_refusal_after_a_step_is_not_open_to_a_corrected_request(keys_once, effects):
    app = Flask(__name__)
    app.wsgi_app = wsgi.IdempotencyMiddleware(app.wsgi_app, once=keys_once)
    charge, _ = two_steps(keys_once, effects, [])
    app.add_url_rule("/", "pay", lambda: (charge(), 400), methods=["POST"])
    assert app.test_client().post("/", headers=KEY, data="a").status_code == 400
    corrected = app.test_client().post("/", headers=KEY, data="b")
    assert (corrected.json["code"], effects.all) == ("idempotency_key_reused", ["charge"])


@pytest.mark.parametrize("kind", ["blocking", "async"])
def test_a_job_with_retries_resumes_after_an_error(once, clock, effects, kind):
    longest_id = "j" * 256
    repository = once.jobs.repository("shop")
    charge, mail = two_steps(once, effects, [ConnectionRefusedError()])

    def handle(payload):
        current().note(order=payload["order"])
        return {"mail": mail(charge())}

    async def handle_async(payload):
        return handle(payload)

    repository.job("checkout", retries=2)(handle if kind == "blocking" else handle_async)
    repository.submit("checkout", longest_id, {"order": "o1"})
    with repository.worker(lease=3600):
        eventually(lambda: clock.advance(1) or repository.get(longest_id).ended)
    assert (repository.get(longest_id).status, effects.all) == ("completed", ["charge", "mail"])
    [key] = once.keys.search("o1")
    assert (key.key, key.scope, key.state) == (longest_id, "job:shop", "done")
    repository.erase(longest_id, why="They asked.")
    assert [step.outcome.body for step in once.keys.get(longest_id).steps] == [None, None]


@pytest.mark.parametrize("place", ["between the steps", "after the handler"])
def test_a_job_whose_worker_was_killed_resumes(once, clock, effects, place, monkeypatch):
    repository = once.jobs.repository("shop")
    charge, mail = two_steps(once, effects, [])

    @repository.job("checkout", retries=1)
    def handle(payload):
        payment = charge()
        if place == "between the steps" and not current().recovering:
            die()
        mail(payment)

    def work_and_die():
        monkeypatch.setattr("onceward._core.jobs.runners.returned", lambda job, value: die())
        with repository.worker(lease=0.5):
            threading.Event().wait(60)

    repository.submit("checkout", "j1", {})
    crash(work_and_die)
    clock.advance(5)
    with repository.worker(lease=3600):
        eventually(lambda: clock.advance(1) or repository.get("j1").ended)
    assert (repository.get("j1").status, effects.all) == ("completed", ["charge", "mail"])


def test_a_job_without_steps_gets_no_key(once):
    repository = once.jobs.repository("shop")
    repository.job("plain")(lambda payload: {"key": current().derive_key()})
    repository.submit("plain", "j1", {})
    with repository.worker():
        assert repository.wait("j1").status == "completed"
    assert once.keys.list() == []


def test_a_transaction_is_a_step_that_needs_nobody(once, url, clock):
    def connect():
        is_sqlite = url.startswith("sqlite")
        return closing(sqlite3.connect(once.location) if is_sqlite else psycopg.connect(url))

    @once.idempotent("order", key=str, on_crash="resume")
    def order(key: str) -> None:
        for item in (1, 2):
            with connect() as db:
                with once.atomic(db, "item", params=item) as step:
                    if not step.replayed:
                        db.execute(f"INSERT INTO items VALUES ({item})")
                        step.note(**{f"item{item}": item})
                        faults.get(item, tuple)()
                db.commit()

    with connect() as db:
        db.execute("CREATE TABLE items (item integer)")
        db.commit()
    faults = {2: die}
    crash(order, "k")
    clock.advance(31)
    faults = {2: lambda: 1 / 0}
    with suppress(ZeroDivisionError):
        order("k")
    faults = {}
    order("k")
    with connect() as db:
        assert db.execute("SELECT item FROM items ORDER BY 1").fetchall() == [(1,), (2,)]
        with pytest.raises(ConfigurationError, match="rollback"), once.atomic(db, "a", key="k"):
            once.step("mail")(lambda: None)()
    key = once.keys.get("k")
    assert [step.name for step in key.steps] == ["item", "item#2"]
    assert key.notes == {"item1": "1", "item2": "2"}


def test_steps_that_have_expired_do_not_return_when_the_key_is_used_again(
    keys_once, keys_clock, effects
):
    faults = []
    charge, mail = two_steps(keys_once, effects, [])

    @keys_once.idempotent("checkout", key=str, on_crash="resume")
    def checkout(key):
        payment = charge()
        if faults:
            raise faults.pop()
        mail(payment)

    checkout("k")
    keys_clock.advance(86_401)
    faults.append(ValueError())
    with pytest.raises(ValueError, match=r"^$"):
        checkout("k")
    keys_once.keys.release("k", why="The bug is mended.")
    checkout("k")
    assert effects.all == ["charge", "mail"] * 2


def test_a_key_with_no_steps_or_notes_costs_two_calls_to_the_store(keys_once):
    def counted(mode, work):
        calls.append(threading.current_thread())
        return run(mode, work)

    checkout = keys_once.idempotent("checkout", key=str, on_crash="resume")(lambda key: None)
    checkout("first")  # A process checks its encryption keys once.
    backend, calls = internals(keys_once).store.backend, []
    run, backend.run = backend.run, counted
    checkout("k")
    assert calls.count(threading.current_thread()) == 2
