"""A fresh store for each test. `url` gives every full store, and `keys_url` every store of keys."""

import pytest

from onceward import Onceward
from onceward.testing import Clock
from tests.support.citus import Citus
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import Postgres
from tests.support.redis import Redis, RedisCluster

FULL_STORES = ["sqlite", "postgres"]
KEY_STORES = [*FULL_STORES, "pgbouncer", "redis", "redis_cluster"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres():
    # Only a power cut could tell, and dropping a database is slow once it is on the disk.
    with Postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres) as pooler:
        yield pooler


@pytest.fixture(scope="session")
def citus():
    with Citus("fsync=off") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def redis_cluster():
    with RedisCluster() as cluster:
        yield cluster


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/onceward.db"


@pytest.fixture
def postgres_url(postgres):
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def pgbouncer_url(postgres, pgbouncer):
    url = pgbouncer.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def citus_url(citus):
    citus.empty()
    citus.distribute()
    return citus.url


@pytest.fixture
def redis_url(redis):
    return redis.new_store()


@pytest.fixture
def redis_cluster_url(redis_cluster):
    return redis_cluster.new_store()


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
