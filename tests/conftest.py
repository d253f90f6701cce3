"""A fresh store for each test. `url` gives every full store, and `keys_url` every store of keys."""

import pytest

from onceward import Onceward
from onceward.testing import Clock
from tests.support.postgres import Postgres

FULL_STORES = ["sqlite", "postgres"]
KEY_STORES = [*FULL_STORES]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/onceward.db"


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=FULL_STORES)
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=KEY_STORES)
def keys_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def once(url):
    with Onceward(url) as once:
        yield once


@pytest.fixture
def keys_once(keys_url):
    with Onceward(keys_url) as once:
        yield once


@pytest.fixture
def clock(once):
    return Clock(once)


@pytest.fixture
def keys_clock(keys_once):
    return Clock(keys_once)
