"""Processes that tests start. Each listens on loopback and is ended by its id."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=30):
    """Poll until `check` gives something true, and give that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.01)
    return result


def require(program, package, path=None):
    """The path of a program. Without it the test skips, or in CI fails."""
    if found := shutil.which(program, path=path) or shutil.which(program):
        return found
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"{program} is missing: apt-get install {package}")


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A child in a process group of its own, with its output kept in a file."""

    def __init__(self, *command, env=None, **options):
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ONCEWARD_")}
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            env=inherited | (env or {}),
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )

    @property
    def output(self):
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def wait_for_port(self, port):
        def ready():
            assert self.popen.poll() is None, self.output
            return accepts(port)

        eventually(ready, 90)
        return self

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def kill(self):
        if self.popen.returncode is None:
            self.signal(signal.SIGKILL)
            self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self._log.close()


def python(*arguments, **options):
    return Process(sys.executable, *arguments, **options)


TOKEN = "test-token"


def serve(url, *arguments, port=None, env=None, **options):
    """`onceward serve`, ready for requests at its `address` with `TOKEN`."""
    port = port or free_port()
    server = python(
        *("-m", "onceward", "serve", "--store", url, "--port", port, *arguments),
        env={"ONCEWARD_TOKEN": TOKEN, **(env or {})},
        **options,
    )
    server.port, server.address = port, f"http://127.0.0.1:{port}"
    try:
        return server.wait_for_port(port)
    except BaseException:
        server.kill()
        raise
