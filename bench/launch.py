"""Starts a server on a store, and ends it afterwards."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from bench.stage import Store, start
from bench.wrk import Server
from tests.support import processes

Launch = Callable[[Store], AbstractContextManager[Server]]


@contextmanager
def app(subject: str, store: Store, *, is_peer: bool = False, **spec: Any) -> Iterator[Server]:
    """One process that serves a subject's application."""
    port = processes.free_port()
    spec |= {"subject": subject, "url": store.url, "port": port}
    with start("serve", spec, is_peer=is_peer) as process, _showing_output(process):
        process.wait_for_port(port)
        yield Server(f"http://127.0.0.1:{port}", [process.popen.pid], store.pid)


@contextmanager
def our_server(store: Store, **environment: str) -> Iterator[Server]:
    with processes.serve(store.url, env=environment) as process, _showing_output(process):
        yield Server(process.address, [process.popen.pid], store.pid)


@contextmanager
def our_proxy(store: Store) -> Iterator[Server]:
    """Before the bare application."""
    port = processes.free_port()
    with app("apps:starlette", store) as upstream:
        options = "--upstream", upstream.address, "--store", store.url, "--port", port
        process = processes.python("-m", "onceward", "proxy", *options)
        with process, _showing_output(process):
            process.wait_for_port(port)
            yield Server(f"http://127.0.0.1:{port}", [process.popen.pid, *upstream.pids], store.pid)


@contextmanager
def _showing_output(process: processes.Process) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(process.output[-2000:])
        raise
