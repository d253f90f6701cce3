"""Guards without a transaction meet their frameworks' own commits, and forms that were read."""

from contextlib import ExitStack, closing, suppress
from functools import partial

import flask
import pytest
from django.db import connections
from django.http import HttpResponse
from fastapi import Depends, FastAPI

import onceward.django
import onceward.flask
from onceward import Onceward
from onceward.fastapi import Idempotency
from tests.http.checks import assert_refused, assert_replays
from tests.http.routes import ledger
from tests.http.routes.wsgi_sites import serve_django
from tests.support.django import add_database

KEY = {"idempotency-key": "k"}


@pytest.fixture
def stack(hosts):
    with ExitStack() as stack:
        yield stack
        hosts["wsgi"].until_idle()


@pytest.fixture
def serve(hosts, http):
    def serve(app):
        host = hosts["asgi" if isinstance(app, FastAPI) else "wsgi"]
        host.app = app
        return lambda headers=KEY, **body: http.post(
            f"{host.address}/ledger", headers=headers, **body
        )

    return serve


def test_a_commit_that_fails_under_atomic_requests_is_not_replayed(postgres_url, serve, stack):
    with closing(ledger.connect(postgres_url)) as connection, connection:
        connection.execute("CREATE TABLE ledger (amount int UNIQUE INITIALLY DEFERRED)")
    alias = add_database(postgres_url, stack, ATOMIC_REQUESTS=True)

    @onceward.django.idempotent
    def view(request):
        connections[alias].cursor().execute("INSERT INTO ledger VALUES (1)")
        return HttpResponse(status=201)

    once = stack.enter_context(Onceward(postgres_url))
    post = serve(serve_django(stack, view, ONCEWARD={"once": once}))
    first = post()
    assert_replays(post(), first)
    statuses = [post({"idempotency-key": "clash"}).status_code for _ in "12"]
    assert (first.status_code, statuses) == (201, [500, 500])


def test_atomic_requests_on_the_stores_own_file_asks_for_a_transaction(
    once, sqlite_url, serve, stack, caplog
):
    add_database(sqlite_url, stack, ATOMIC_REQUESTS=True)
    view = onceward.django.idempotent(lambda request: HttpResponse())
    assert serve(serve_django(stack, view, ONCEWARD={"once": once}))().status_code == 500
    assert "Use @idempotent(transaction=True)" in caplog.text


def fail(*arguments):
    raise ConnectionError


@pytest.mark.parametrize("hook", ["after_request", "teardown_request", "teardown_appcontext"])
def test_a_commit_that_fails_in_flasks_clean_up_is_not_replayed(once, hook):
    app = flask.Flask(__name__)
    app.post("/ledger")(onceward.flask.idempotent(once)(lambda: "paid"))
    commits = iter([fail])
    getattr(app, hook)(lambda given: next(commits, lambda given: given)(given))
    post = partial(app.test_client().post, "/ledger", headers=KEY)
    with suppress(ConnectionError):  # From a teardown function, it goes on to the server.
        assert post().status_code == 500
    assert post().json["code"] == ("internal_error" if "after" in hook else "outcome_unknown")


def test_a_commit_that_fails_in_a_fastapi_dependency_is_not_replayed(once, serve):
    def get_session():
        yield
        fail()

    (idempotent := Idempotency(once)).install(app := FastAPI())
    app.post("/ledger", dependencies=[Depends(get_session), Depends(idempotent())])(lambda: "paid")
    post = serve(app)
    assert [post().status_code for _ in "12"] == [500, 500]


def reads_the_form(get_response):
    """As a CSRF check does."""
    return lambda request: (request.POST, get_response(request))[1]


@pytest.mark.parametrize("files", [None, {"file": ("a.txt", b"hello")}])
@pytest.mark.parametrize("framework", ["flask", "django"])
def test_a_form_that_was_read_before_the_guard_is_still_compared(
    once, serve, stack, framework, files
):
    def echo(fields, uploads):
        return fields["cents"] + "".join(upload.read().decode() for upload in uploads.values())

    if framework == "flask":
        app, request = flask.Flask(__name__), flask.request
        app.before_request(lambda: request.form.get("csrf"))
        guard = onceward.flask.idempotent(once)
        app.post("/ledger")(guard(lambda: echo(request.form, request.files)))
    else:
        view = onceward.django.idempotent(lambda r: HttpResponse(echo(r.POST, r.FILES)))
        middleware = [f"{__name__}.reads_the_form"]
        app = serve_django(stack, view, ONCEWARD={"once": once}, MIDDLEWARE=middleware)
    post = serve(app)
    first = post(data={"cents": "5"}, files=files)
    assert first.text == ("5hello" if files else "5")
    assert_replays(post(data={"cents": "5"}, files=files), first)
    assert_refused(post(data={"cents": "6"}, files=files), 409, "idempotency_key_reused")
    other = {"file": ("a.txt", b"hellp")}
    assert_refused(post(data={"cents": "5"}, files=other), 409, "idempotency_key_reused")
