"""The application that every host runs. Each charge adds a line to a file."""

import os
import time
from pathlib import Path

from onceward import Onceward, OutcomeUnknown, asgi, wsgi

LEASE_SECONDS = 60

once = Onceward()
once.sweep()  # So that a preloading host forks a store that has connections and threads.


def charge(key):
    with open("charges", "a") as charges:
        charges.write(f"{key}\n")
    time.sleep(0.02)
    while key.startswith("held") and not Path(key).exists():
        time.sleep(0.02)
    return {"receipt": os.urandom(8).hex()}


def naming_its_worker_asgi(app):
    """Outside the middleware, so that a replay too shows which process served it."""

    async def outermost(scope, receive, send):
        async def send_named(message):
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"worker", b"%d" % os.getpid())]
            await send(message)

        await app(scope, receive, send_named)

    return outermost


def naming_its_worker_wsgi(app):
    def outermost(environ, start_response):
        def start_named(status, headers, *error):
            return start_response(status, [*headers, ("worker", str(os.getpid()))], *error)

        return app(environ, start_named)

    return outermost


def fastapi():
    from fastapi import FastAPI

    app = FastAPI()
    app.post("/{key}")(charge)
    app.add_middleware(asgi.IdempotencyMiddleware, once=once, lease=LEASE_SECONDS)
    return naming_its_worker_asgi(app)


def flask():
    from flask import Flask

    app = Flask(__name__)
    app.post("/<key>")(charge)
    app.wsgi_app = wsgi.IdempotencyMiddleware(app.wsgi_app, once=once, lease=LEASE_SECONDS)
    return naming_its_worker_wsgi(app)


def django_wsgi():
    from django.core.wsgi import get_wsgi_application

    _configure_django()
    return naming_its_worker_wsgi(get_wsgi_application())


def django_asgi():
    from django.core.asgi import get_asgi_application

    _configure_django()
    return naming_its_worker_asgi(get_asgi_application())


def _configure_django():
    from django.conf import settings
    from django.http import JsonResponse
    from django.urls import path

    urls = [path("<key>", lambda request, key: JsonResponse(charge(key)))]
    settings.configure(
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=type("Urls", (), {"urlpatterns": urls}),
        MIDDLEWARE=["onceward.django.IdempotencyMiddleware"],
        ONCEWARD={"once": once, "lease": LEASE_SECONDS},
    )


def celery():
    from celery import Celery

    app = Celery(broker=os.environ["BROKER_URL"], backend=f"file://{Path.cwd()}")
    guarded = once.idempotent("charge", key=lambda key: key, lease=LEASE_SECONDS)(charge)

    @app.task(name="charge")
    def task(key):
        try:
            return os.getpid(), guarded(key)["receipt"]
        except OutcomeUnknown as error:
            return os.getpid(), error.code

    return app


app = globals()[os.environ["SHOP"]]()
