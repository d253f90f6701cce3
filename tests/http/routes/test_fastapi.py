"""What is particular to FastAPI's guards: dependencies, their scopes, and the OpenAPI page."""

import inspect
from datetime import timedelta
from typing import Annotated, Any

import pytest
from fastapi import APIRouter, Depends, FastAPI, Form, HTTPException, UploadFile
from sqlalchemy import orm

from onceward import ConfigurationError, Onceward, asgi
from onceward.fastapi import Idempotency
from tests.http.checks import assert_refused, assert_replays
from tests.http.routes import ledger
from tests.http.routes.fastapi_sites import engine_for
from tests.support.processes import eventually

with_scopes = pytest.mark.skipif(
    "scope" not in inspect.signature(Depends).parameters, reason="This FastAPI has no scope="
)


class Api:
    def __init__(self, url, once, host, http):
        ledger.create_table(url)
        self.url, self.engine = url, engine_for(url)
        self.app = host.app = FastAPI()
        self.idempotent = Idempotency(once)
        self.idempotent.install(self.app)
        self._address, self._http = host.address, http

    def get_session(self):
        with orm.Session(self.engine) as session:
            yield session

    def guard(self, **depends):
        return Annotated[Any, Depends(self.idempotent(transaction=self.get_session), **depends)]

    def post(self, path="/", **request):
        return self._http.post(self._address + path, headers={"idempotency-key": "k"}, **request)

    @property
    def amounts(self):
        return list(ledger.rows(self.url))


@pytest.fixture
def api(sqlite_url, once, hosts, http):
    yield (api := Api(sqlite_url, once, hosts["asgi"], http))
    api.engine.dispose()


def pay(session, amount=1):
    session.add(ledger.Entry(amount=amount, receipt=""))
    session.commit()


def assert_fails(api, cause, caplog):
    assert (api.post().status_code, api.amounts) == (500, [])
    eventually(lambda: cause in caplog.text)


@with_scopes
def test_a_guard_with_the_scope_of_its_function_still_commits(api):
    @api.app.post("/")
    def route(session: api.guard(scope="function")):
        pay(session)

    first = api.post()
    assert_replays(api.post(), first)
    assert (first.status_code, api.amounts) == (200, [1])


@pytest.mark.parametrize(
    "apart", [{"use_cache": False}, pytest.param({"scope": "function"}, marks=with_scopes)]
)
def test_a_second_session_from_the_same_dependency_is_refused(api, apart, caplog):
    def repository(session: Annotated[Any, Depends(api.get_session, **apart)]):
        return session

    @api.app.post("/")
    def route(session: api.guard(), other: Annotated[Any, Depends(repository)]):
        pay(other)

    assert_fails(api, "That is a second session", caplog)


def test_a_guard_on_a_router_covers_sessions_that_its_routes_take_as_before(api):
    router = APIRouter(dependencies=[Depends(api.idempotent(transaction=api.get_session))])

    @router.post("/pay")
    def route(session: Annotated[Any, Depends(api.get_session)], fail: bool = False):
        pay(session)
        assert not fail

    api.app.include_router(router, prefix="/v1")
    assert (api.post("/v1/pay?fail=1").status_code, api.amounts) == (500, [])
    first = api.post("/v1/pay")
    assert_replays(api.post("/v1/pay"), first)
    assert api.amounts == [1]


def test_an_overridden_session_dependency_is_the_one_that_commits(api):
    def for_tests():
        with orm.Session(api.engine, info={"amount": 7}) as session:
            yield session

    @api.app.post("/")
    def route(session: api.guard()):
        pay(session, session.info["amount"])

    api.app.dependency_overrides[api.get_session] = for_tests
    assert (api.post().status_code, api.amounts) == (200, [7])


def test_forms_and_uploads_are_compared_and_a_request_that_is_not_valid_keeps_no_key(api):
    @api.app.post("/")
    def route(amount: Annotated[int, Form()], file: UploadFile, session: api.guard()):
        pay(session, amount)
        return file.file.read()

    def send(amount, content):
        return api.post(data={"amount": amount}, files={"file": ("a.txt", content)})

    assert send("many", b"a").status_code == 422
    first = send("1", b"a")
    assert_replays(send("1", b"a"), first)
    assert_refused(send("1", b"b"), 409, "idempotency_key_reused")
    assert (first.json(), api.amounts) == ("a", [1])


def test_a_raised_redirect_passes_unless_it_would_hide_a_lost_commit(api, caplog):
    @api.app.post("/")
    def route(session: api.guard(), signed_in: bool = True):
        if signed_in:
            pay(session)
        raise HTTPException(303, headers={"location": "/next"})

    assert api.post("/?signed_in=0").status_code == 303
    assert_fails(api, "return the response instead of raising", caplog)


def test_a_session_that_also_writes_to_a_second_database_fails(api, tmp_path, caplog):
    ledger.create_table(url := f"sqlite:///{tmp_path}/other.db")
    other = engine_for(url)

    @api.app.post("/")
    def route(session: api.guard()):
        session.bind_mapper(ledger.Entry, other)
        pay(session)

    assert_fails(api, "writes to a second database", caplog)
    assert ledger.rows(url) == {}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("database", "not to the store's database"),
        ("autocommit", "commits each statement by itself"),
        ("middleware", "has claimed this request's key already"),
        ("install", "needs idempotent.install(app)"),
    ],
)
def test_what_cannot_work_fails_before_the_handler(api, once, request, mistake, cause, caplog):
    runs = []
    if mistake == "database":
        api.engine = engine_for(request.getfixturevalue("postgres_url"))
    elif mistake == "autocommit":
        api.engine = engine_for(
            url := request.getfixturevalue("postgres_url"), isolation_level="AUTOCOMMIT"
        )
        request.addfinalizer((on_postgres := Onceward(url)).close)
        api.idempotent = Idempotency(on_postgres)
        api.idempotent.install(api.app)
    elif mistake == "middleware":
        api.app.add_middleware(asgi.IdempotencyMiddleware, once=once)
    else:
        api.idempotent = Idempotency(once)

    @api.app.post("/")
    def route(session: api.guard()):
        runs.append(1)

    assert_fails(api, cause, caplog)
    assert runs == []


def test_what_cannot_work_is_refused_as_the_guard_is_made(api, redis_url):
    with Onceward(redis_url) as once, pytest.raises(ConfigurationError, match="cannot share"):
        Idempotency(once)(transaction=api.get_session)
    with pytest.raises(ConfigurationError, match="means nothing with transaction="):
        api.idempotent(transaction=api.get_session, on_crash="rerun")
    with pytest.raises(ConfigurationError, match="takes the dependency"):
        api.idempotent(transaction=orm.sessionmaker(api.engine))
    with pytest.raises(ConfigurationError, match="is for the middleware"):
        api.idempotent(exclude=["/"])


def test_each_routes_options_show_in_openapi(api):
    weekly = api.idempotent(required=True, retention=timedelta(days=7), header="Request-Id")
    api.app.post("/payouts", dependencies=[Depends(weekly)])(lambda: None)
    api.app.get("/payouts", dependencies=[Depends(weekly)])(lambda: None)

    @api.app.post("/payments")
    def route(session: api.guard()): ...

    paths = api.app.openapi()["paths"]
    (payout,), (payment,) = (paths[p]["post"]["parameters"] for p in ("/payouts", "/payments"))
    assert (payout["name"], payout["required"]) == ("Request-Id", True)
    assert (payment["name"], payment["required"]) == ("Idempotency-Key", False)
    assert "remembered for 7 days." in payout["description"]
    assert {"400", "409"} < set(paths["/payments"]["post"]["responses"])
    assert not paths["/payouts"]["get"].get("parameters")
    assert "x-onceward" not in str(api.app.openapi())
