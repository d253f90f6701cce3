import resource

import pytest

from tests.apps.limits.support import MEMORY_CAP_MB, PATIENT, ask, head, memory_mb, tuned


@pytest.fixture(autouse=True, scope="session")
def _room_for_many_sockets():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))


@pytest.fixture
def server(sqlite_url):
    """A server that must end the test healthy, having kept under the memory cap."""
    with tuned(PATIENT, "serve", "--store", sqlite_url) as server:
        server.memory_cap_mb = MEMORY_CAP_MB
        yield server
        assert ask(server, [head("/healthz")]).status == 200
        assert "Traceback" not in server.output, server.output
        print(f"peak: {memory_mb(server):.0f} MB")
        assert memory_mb(server) < server.memory_cap_mb
