"""Here every full store is also reached through a pooler."""

import pytest

from tests.conftest import FULL_STORES


@pytest.fixture(params=[*FULL_STORES, "pgbouncer"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")
