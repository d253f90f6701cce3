"""The tutorial and the recipes for routes, as they are printed, under real servers."""

import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.http.checks import assert_refused, assert_replays
from tests.support.django import database_settings
from tests.support.processes import free_port, python
from tests.test_docs import ROOT, blocks

ROUTES = ROOT / "docs/routes.md"
FASTAPI, REST_FRAMEWORK, FLASK = blocks(ROUTES, "py")

# What the recipes leave to the reader's own application.
FASTAPI_SHOP = """
import os
from fastapi import Depends, HTTPException, security
from sqlmodel import Field, SQLModel, create_engine

class NewTransfer(SQLModel):
    cents: int

class Transfer(NewTransfer, table=True):
    id: int = Field(default=None, primary_key=True)

def user_id(token=Depends(security.OAuth2PasswordBearer("token"))):
    if token == "revoked":
        raise HTTPException(401)
    return token.partition(".")[0]

url = os.environ["DATABASE_URL"]
SQLModel.metadata.create_all(create_engine(url.replace("postgresql:", "postgresql+psycopg:")))
DATABASE_URL = url.replace("postgresql:", "postgresql+asyncpg:").replace("ite:", "ite+aiosqlite:")
"""
FLASK_SHOP = """
import functools, os, flask, flask_sqlalchemy

app = flask.Flask(__name__)
url = os.environ["DATABASE_URL"]
app.config["SQLALCHEMY_DATABASE_URI"] = url.replace("postgresql:", "postgresql+psycopg:")
db = flask_sqlalchemy.SQLAlchemy(app)

class Payment(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    cents = db.Column(db.Integer)

with app.app_context():
    db.create_all()

def login_required(view):
    @functools.wraps(view)
    def checked():
        flask.g.user_id = flask.request.authorization.token.partition(".")[0]
        return flask.abort(401) if flask.g.user_id == "revoked" else view()

    return checked
"""


@pytest.fixture
def serve(tmp_path):
    """Runs a module in the test's folder, and gives the address that it serves."""

    def serve(*words, **env):
        port = free_port()
        words = [word.format(port=port) for word in words]
        stack.enter_context(python("-m", *words, cwd=tmp_path, env=env)).wait_for_port(port)
        return f"127.0.0.1:{port}"

    with ExitStack() as stack:
        yield serve


def test_the_tutorial(serve, tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    program, commands = tmp_path / "shop.py", 0
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            program.write_text(text)
        elif language == "diff":
            old, new = (re.sub(rf"(?m)^(\{sign}.*\n|.)", "", text) for sign in "+-")
            program.write_text(program.read_text().replace(old, new))
        elif language == "sh":
            *variables, server, app = text.split()
            env = dict(variable.split("=") for variable in variables)
            address = serve(server, app, "--port={port}", **env)
        else:
            for command, shown in re.findall(r"\$ (.*)\n(.*)", text):
                command = command.replace("127.0.0.1:8000", address).replace(
                    "-sS", "-sS --noproxy '*'"
                )
                assert subprocess.getoutput(command).strip() == shown
                commands += 1
    assert commands == page.count("$ curl")


def test_the_first_example_and_the_guard_without_a_transaction(serve, tmp_path, http):
    (tmp_path / "app.py").write_text("\n".join(blocks(ROUTES, "python")))
    address = "http://" + serve("uvicorn", "app:app", "--port={port}")
    for path, answer in [("payments", {"id": 1}), ("payouts", {"sent": 5})]:
        headers = {"idempotency-key": path}
        first, retry = (http.post(f"{address}/{path}?cents=5", headers=headers) for _ in "12")
        assert_replays(retry, first)
        assert first.json() == answer
    assert_refused(http.post(f"{address}/payouts?cents=5"), 400, "idempotency_key_missing")


def assert_each_user_pays_once(http, address, scheme):
    def pay(token):
        headers = {"idempotency-key": "k", "authorization": f"{scheme} {token}"}
        return http.post(f"http://{address}", json={"cents": 5}, headers=headers)

    first = pay("ann.1")
    assert (first.status_code, first.json()["id"]) == (201, 1)
    assert_replays(pay("ann.1"), first)
    assert pay("revoked").status_code == 401
    assert pay("bob.1").json()["id"] == 2


def test_the_fastapi_recipe(url, serve, tmp_path, http):
    (tmp_path / "shop.py").write_text(FASTAPI_SHOP)
    (tmp_path / "app.py").write_text(FASTAPI)
    address = serve("uvicorn", "app:app", "--port={port}", DATABASE_URL=url)
    assert_each_user_pays_once(http, f"{address}/transfers", "Bearer")


def test_the_flask_recipe(url, serve, tmp_path, http):
    (tmp_path / "shop.py").write_text(FLASK_SHOP)
    (tmp_path / "app.py").write_text(FLASK)
    address = serve("gunicorn", "app:app", "--bind=127.0.0.1:{port}", DATABASE_URL=url)
    assert_each_user_pays_once(http, f"{address}/payments", "Bearer")


SETTINGS = """
INSTALLED_APPS += ["rest_framework", "rest_framework.authtoken", "payments"]
DATABASES["default"] |= {{"ATOMIC_REQUESTS": True, "TEST": {{"NAME": {test_name!r}}}, **{database}}}
"""
MODELS = """
from django.db import models

class Payment(models.Model):
    cents = models.IntegerField()
"""
URLS = """
from payments.views import PaymentViewSet
from rest_framework.routers import SimpleRouter

router = SimpleRouter()
router.register("payments", PaymentViewSet)
urlpatterns = router.urls
"""
TESTS = """
from django.contrib.auth.models import User
from rest_framework.test import APITestCase
from payments.models import Payment

class Payments(APITestCase):
    def pay_twice(self, cents):
        self.client.force_authenticate(User.objects.create(username="ann", id=1))
        for _ in range(2):
            self.client.post("/payments/", {"cents": cents}, HTTP_IDEMPOTENCY_KEY="k")
        self.assertEqual([payment.cents for payment in Payment.objects.all()], [cents])

    def test_one(self):
        self.pay_twice(1)

    def test_another_with_the_same_key(self):
        self.pay_twice(2)
"""
TOKENS = """
from django.contrib.auth.models import User
from rest_framework.authtoken.models import Token

for name in ("ann", "bob"):
    Token.objects.create(key=f"{name}.1", user=User.objects.create(username=name))
"""


def test_the_rest_framework_recipe_and_its_projects_own_tests(url, serve, tmp_path, http):
    def run(*words):
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    run("-m", "django", "startproject", "shop", ".")
    (tmp_path / "payments").mkdir()
    files = {"__init__": "", "models": MODELS, "views": REST_FRAMEWORK, "tests": TESTS}
    for name, text in files.items():
        (tmp_path / f"payments/{name}.py").write_text(text)
    (tmp_path / "shop/urls.py").write_text(URLS)
    with (tmp_path / "shop/settings.py").open("a") as settings:
        settings.write(
            SETTINGS.format(database=database_settings(url), test_name=f"test_{free_port()}")
        )
    run("manage.py", "test")
    run("manage.py", "migrate", "--run-syncdb")
    run("manage.py", "shell", "--command", TOKENS)
    address = serve("gunicorn", "shop.wsgi", "--bind=127.0.0.1:{port}")
    assert_each_user_pays_once(http, f"{address}/payments/", "Token")
