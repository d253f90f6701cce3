"""Each host that we claim, started as its own manual says."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from signal import SIGHUP, SIGTERM, Signals

import httpx
from celery import Celery

from tests.support.processes import Process, free_port

ROOT = Path(__file__).parents[3]
APP = "tests.http.servers.shop:app"


@dataclass
class Host:
    command: str
    shop: str
    store: str
    #: SIGHUP replaces the workers in place. After SIGTERM the test starts the host again.
    restart: Signals = SIGHUP
    #: For a host that has no workers of its own.
    copies: int = 1
    #: Whether it lets requests finish before it stops.
    drains: bool = True

    @property
    def program(self):
        return self.command.split()[0]

    @property
    def stopping(self):
        """What it logs once it has begun to stop its workers."""
        return _STOPPING[self.program]


_STOPPING = {
    "uvicorn": "Waiting for connections to close",
    "gunicorn": "Hang up",
    "uwsgi": "gracefully killing workers",
    "granian": "Shutting down",
    "hypercorn": "",
    "daphne": "Killed",
    "celery": "Warm shutdown",
}


_UVICORN = f"uvicorn {APP} --port {{port}} --workers 2"
_GUNICORN = f"gunicorn {APP} --bind 127.0.0.1:{{port}} --workers 2"
_UWSGI = f"uwsgi --module {APP} --http-socket 127.0.0.1:{{port}} --master --processes 4"
_UWSGI += f" --virtualenv {sys.prefix} --need-app"
_GRANIAN = f"granian {APP} --port {{port}} --workers 2"

HOSTS = {
    "uvicorn": Host(_UVICORN, "fastapi", "sqlite", SIGTERM),
    "uvicorn-django": Host(_UVICORN, "django_asgi", "postgres", SIGTERM),
    "gunicorn-sync": Host(_GUNICORN, "flask", "redis"),
    "gunicorn-sync-preload": Host(f"{_GUNICORN} --preload", "django_wsgi", "sqlite"),
    "gunicorn-threads": Host(f"{_GUNICORN} --threads 4", "django_wsgi", "sqlite"),
    "gunicorn-threads-preload": Host(f"{_GUNICORN} --threads 4 --preload", "flask", "postgres"),
    "gunicorn-gevent": Host(f"{_GUNICORN} -k gevent", "flask", "postgres"),
    "gunicorn-gevent-preload": Host(f"{_GUNICORN} -k gevent --preload", "flask", "redis"),
    "uwsgi": Host(f"{_UWSGI} --enable-threads", "flask", "sqlite"),
    "uwsgi-threads": Host(f"{_UWSGI} --threads 2", "django_wsgi", "postgres"),
    "granian-asgi": Host(f"{_GRANIAN} --interface asgi", "fastapi", "postgres", SIGTERM),
    "granian-wsgi": Host(
        f"{_GRANIAN} --interface wsgi --blocking-threads 4", "flask", "sqlite", SIGTERM
    ),
    "hypercorn": Host(
        f"hypercorn {APP} --bind 127.0.0.1:{{port}} --workers 2 --graceful-timeout 30",
        *("fastapi", "redis", SIGTERM),
    ),
    "daphne": Host(
        f"daphne --port {{port}} {APP}", "django_asgi", "sqlite", SIGTERM, copies=2, drains=False
    ),
    "celery": Host(
        f"celery --app {APP} worker --pool prefork --concurrency 2 --without-mingle",
        *("celery", "postgres", SIGTERM),
    ),
}


class Deployment(ExitStack):
    """A host's processes, and a client that gives the serving worker's id and its answer."""

    def __init__(self, host, folder, url, **env):
        super().__init__()
        self._host = host
        self._folder = folder
        self._env = env | {
            "ONCEWARD_URL": url,
            "SHOP": host.shop,
            "PYTHONPATH": f"{ROOT}:{ROOT}/src",
            "HOME": str(folder),
        }
        self.processes = []

    def start(self):
        self.ports = [free_port() for _ in range(self._host.copies)]
        self.processes = [self._spawn(port) for port in self.ports]

    def _spawn(self, port):
        program, *words = self._host.command.format(port=port).split()
        program = Path(sys.executable).with_name(program)
        return self.enter_context(Process(program, *words, env=self._env, cwd=self._folder))

    @property
    def output(self):
        return "\n".join(process.output for process in self.processes)


class WebDeployment(Deployment):
    def start(self):
        super().start()
        for process, port in zip(self.processes, self.ports, strict=True):
            process.wait_for_port(port)
        limits = httpx.Limits(max_keepalive_connections=0)
        client = httpx.Client(trust_env=False, verify=False, timeout=60, limits=limits)
        self._http = self.enter_context(client)

    def charge(self, key, turn=0):
        address = f"http://127.0.0.1:{self.ports[turn % len(self.ports)]}/{key}"
        reply = self._http.post(address, headers={"idempotency-key": key})
        assert reply.status_code < 500, self.output
        answer = reply.json()
        return reply.headers["worker"], answer["receipt" if reply.is_success else "code"]


class CeleryDeployment(Deployment):
    def charge(self, key, turn=0):
        broker, results = self._env["BROKER_URL"], f"file://{self._folder}"
        with Celery(broker=broker, backend=results, set_as_current=False) as client:
            return client.send_task("charge", [key]).get(timeout=60, interval=0.02)
