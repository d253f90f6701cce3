"""A guarded call that reuses the client's key text never gives one caller another's result."""

import sqlite3
from contextlib import closing

import pytest
from flask import Flask, request

from onceward import Conflict, Onceward, current
from onceward.wsgi import IdempotencyMiddleware


def user(request):
    return request.headers["authorization"]


@pytest.fixture
def pay(sqlite_url):
    def pay(who, path):
        headers = {"idempotency-key": "1", "authorization": who}
        return app.test_client().post(path, headers=headers).text

    with Onceward(sqlite_url) as once:
        app = Flask(__name__)
        app.register_error_handler(Conflict, lambda error: ("refused", 409))
        app.wsgi_app = IdempotencyMiddleware(app.wsgi_app, once=once, caller=user)
        charge = once.idempotent("charge", key=str)(lambda key: request.headers["authorization"])

        @app.post("/atomic")
        def atomic():
            with closing(sqlite3.connect(once.location)) as db, db:  # noqa: SIM117
                with once.atomic(db, "pay", key=current().key) as attempt:
                    if not attempt.replayed:
                        attempt.result = request.headers["authorization"]
            return attempt.result

        @app.post("/function/<pattern>")
        def function(pattern):
            return charge(pattern.replace("KEY", current().key))

        yield pay


@pytest.mark.parametrize("path", ["/atomic", "/function/KEY", "/function/pay-KEY"])
def test_a_second_caller_with_the_same_key_is_refused(pay, path):
    assert [pay("ann", path), pay("bob", path), pay("ann", path)] == ["ann", "refused", "ann"]


def test_callers_still_share_a_key_that_the_application_chose(pay):
    assert [pay(who, "/function/order-123") for who in ("ann", "bob")] == ["ann", "ann"]
