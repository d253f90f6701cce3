import pytest

from onceward import Onceward


@pytest.fixture
def once(sqlite_url):
    """What is tested here is the same on every store."""
    with Onceward(sqlite_url) as once:
        yield once
