"""Here every full store is also reached through a pooler, and on Citus where that is installed."""

import pytest

from tests.conftest import FULL_STORES, KEY_STORES
from tests.support import citus

CITUS = ["citus"] if citus.is_installed() else []


@pytest.fixture(params=[*FULL_STORES, "pgbouncer", *CITUS])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=[*KEY_STORES, *CITUS])
def keys_url(request):
    return request.getfixturevalue(f"{request.param}_url")
